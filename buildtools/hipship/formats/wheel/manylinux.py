"""Points the SDK's compilers at an old glibc, so that its wheels run on any recent Linux."""

import shlex
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hipship.compiler.ccache import LAUNCHER
from hipship.compiler.environment import cmake_script, rocm_environment
from hipship.formats.base import BuildContext
from hipship.python_env.sysroot import ensure_sysroot
from hipship.rocm.installation import MULTIARCH
from hipship.runtime.base import Mount, Runtime
from hipship.sdk.base import Sdk
from hipship.sdk.probe import compile_kernel

# Compressing GPU code, where the SDK's compiler can.

_OPTION = "--offload-compress"


def compression_flags(build: BuildContext) -> list[str]:
    is_wanted = build.recipe.config.wheel.compress
    if not is_wanted or compile_kernel(build.sdk, build.archs[0], _OPTION):
        return []
    # CMake also links with these flags, and a project may turn the warning into an error.
    return ["--start-no-unused-arguments", _OPTION, "--end-no-unused-arguments"]


# Points the SDK's clang at an old glibc, so that its wheels run on any recent Linux.

PLATFORM = "manylinux_2_28_x86_64"
_SYSROOT = "/opt/hipship/sysroot"
_TRIPLE = "x86_64-conda-linux-gnu"
_ROCM_LIBRARIES = "rocm-libraries"

_TOOLCHAIN_MANYLINUX = """\
set(CMAKE_C_COMPILER "{flags.cc}")
set(CMAKE_CXX_COMPILER "{flags.cxx}")
set(CMAKE_HIP_COMPILER "{flags.cxx}")
set(CMAKE_LIBRARY_ARCHITECTURE {multiarch})
set(CMAKE_HIP_COMPILER_ROCM_ROOT "{prefix}")
set(CMAKE_HIP_COMPILER_ROCM_LIB "{libraries}")
set(CMAKE_C_FLAGS_INIT "{compile}")
set(CMAKE_CXX_FLAGS_INIT "{compile}")
set(CMAKE_HIP_FLAGS_INIT "{compile} {hip}")
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${{kind}}_LINKER_FLAGS_INIT "{link}")
endforeach()
"""


@dataclass(frozen=True)
class CompilerFlags:
    """They hold in the sandbox that `with_manylinux` returns."""

    cc: str
    cxx: str
    sysroot: str
    # For every call of the compiler. The other two are added for HIP, and for linking.
    compile: list[str]
    hip: list[str]
    link: list[str]


def _flags(build: BuildContext, sysroot: Mount) -> CompilerFlags:
    sdk = build.sdk
    gcc = next(sysroot.host.glob(f"lib/gcc/{_TRIPLE}/*/")).relative_to(sysroot.host)
    own = (f"{sdk.inside(prefix)}/include" for prefix in sdk.installation.prefixes)
    return CompilerFlags(
        cc=f"{sdk.llvm}/bin/clang",
        cxx=sdk.clang,
        sysroot=f"{sysroot.inside}/{_TRIPLE}/sysroot",
        compile=[
            f"--sysroot={sysroot.inside}/{_TRIPLE}/sysroot",
            f"--gcc-install-dir={sysroot.inside}/{gcc}",
            # The SDK's headers come last, so that the sysroot's glibc hides the SDK's. CMake then
            # counts them as implicit, and imported targets can't bring them to the front.
            *(f"-idirafter{directory}" for directory in dict.fromkeys([*own, "/usr/include"])),
        ],
        hip=[
            *(f"--rocm-path={sdk.prefix}", f"--rocm-device-lib-path={sdk.device_libraries}"),
            *compression_flags(build),
        ],
        # libgcc stays shared: with a static one, catching a ROCm library's exception aborts.
        link=[
            *(f"-L{sysroot.inside}/{_TRIPLE}/lib", f"-L{build.inside(_ROCM_LIBRARIES)}"),
            *("-static-libstdc++", "-Wl,--exclude-libs,ALL", "-Wl,--allow-shlib-undefined"),
        ],
    )


def _write_manylinux_toolchain(build: BuildContext, flags: CompilerFlags) -> None:
    sdk = build.sdk
    _link_rocm_libraries(build.workspace / _ROCM_LIBRARIES, sdk)

    def joined(words: list[str]) -> str:
        return " ".join(f'\\"{word}\\"' if " " in word else word for word in words)

    toolchain = _TOOLCHAIN_MANYLINUX.format(
        flags=flags,
        multiarch=MULTIARCH,
        prefix=sdk.prefix,
        libraries=sdk.inside(sdk.installation.library_directory),
        compile=joined(flags.compile),
        hip=joined(flags.hip),
        link=joined(flags.link),
    )
    (build.workspace / "manylinux.cmake").write_text(toolchain)


def _link_rocm_libraries(view: Path, sdk: Sdk) -> None:
    """Lets `-l` find ROCm's libraries, and not the new glibc that lies beside them."""
    view.mkdir(exist_ok=True)
    for name, file in sdk.installation.link_names().items():
        (view / name).unlink(missing_ok=True)
        (view / name).symlink_to(sdk.inside(file))


# manylinux for any kind of build: CMake's, setuptools', or a Makefile's that calls hipcc.

_WRAPPERS = "compilers"
_C_NAMES = ("cc", "gcc", "clang", "amdclang")
_CXX_NAMES = ("c++", "g++", "clang++", "amdclang++")
_HEADERS = ("hip*", "roc*", "amd*", "hsa*", "miopen*", "rccl*", "thrust")

# Flags for the linker would make it link when it is only asked about itself. They come first,
# since setuptools adds the folder of the SDK's own, newer glibc.
_WRAPPER = """\
#!/bin/sh
for word; do
  case $word in -c | -E | -S | -M | -MM | --version | -dump* | -print-*) exec {compile} "$@" ;; esac
done
[ "$*" != -v ] || exec {compile} -v
exec {link} "$@"
"""

# As options too, because many projects replace CMAKE_CXX_FLAGS.
_TOOLCHAIN = """\
include("{manylinux}")
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX,HIP>:{compile}>")
add_link_options("$<$<LINK_LANGUAGE:C,CXX,HIP>:{link}>")
"""


def with_compilers(runtime: Runtime, build: BuildContext) -> Runtime:
    sdk, wrappers = build.sdk, build.inside(_WRAPPERS)
    sysroot = runtime.mount(ensure_sysroot(sdk.cache, build.inputs.sysroot), _SYSROOT)
    runtime, flags = runtime.extended(sysroot), _flags(build, sysroot)
    _write_manylinux_toolchain(build, flags)
    _write_wrappers(runtime, build, flags)
    toolchain = _TOOLCHAIN.format(
        manylinux=build.inside("manylinux.cmake"),
        compile=";".join(flags.compile),
        link=";".join([*flags.compile, *flags.link]),
    )
    toolchain += cmake_script(build.definitions)
    for name in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER"):
        toolchain += f"set({name} $CACHE{{{name}}})\n" * (name in build.settings.definitions)
    (build.workspace / "wheel.cmake").write_text(toolchain)
    (build.workspace / "targets").write_text("".join(f"{arch}\n" for arch in build.archs))
    own = {
        # For projects that ask rocm_agent_enumerator which GPUs to build for.
        "ROCM_TARGET_LST": build.inside("targets"),
        "CC": f"{wrappers}/cc",
        "CXX": f"{wrappers}/c++",
        "LDSHARED": f"{wrappers}/cc -shared",
        "LDCXXSHARED": f"{wrappers}/c++ -shared",
        # For a hipcc that is called by its path.
        "HIPCC_COMPILE_FLAGS_APPEND": " ".join(flags.compile),
        "HIPCC_LINK_FLAGS_APPEND": " ".join([*flags.compile, *flags.link]),
        **rocm_environment(sdk),
    }
    for name in own.keys() & build.settings.environment.keys():
        given = build.settings.environment[name]
        own[name] = f"{own[name]} {given}" if name.endswith("_APPEND") else given
    own["PATH"] = runtime.searching("PATH", wrappers).env["PATH"]
    own["CMAKE_TOOLCHAIN_FILE"] = build.inside("wheel.cmake")
    if not (sdk.provider.unpacks_root and str(sdk.prefix) == "/usr"):
        return runtime.extended(env=own)
    return runtime.extended(
        Mount(_amd_layout(build.workspace, sdk, wrappers), "/opt/rocm"), env=own
    )


def _write_wrappers(runtime: Runtime, build: BuildContext, flags: CompilerFlags) -> None:
    sdk, directory = build.sdk, build.workspace / _WRAPPERS
    directory.mkdir(exist_ok=True)
    link = [f"-L{flags.sysroot}/usr/lib64", *flags.link, f"-L{_external_libraries(build)}"]
    launcher = [build.inside(LAUNCHER)] if "CCACHE_DIR" in runtime.env else []
    commands = {name: [flags.cc, *flags.compile] for name in _C_NAMES}
    commands |= {name: [flags.cxx, *flags.compile] for name in _CXX_NAMES}
    for file in sdk.installation.matching("bin/hipcc")[:1]:
        commands["hipcc"] = [str(sdk.inside(file))]
    for name, command in commands.items():
        cached = command if name == "hipcc" else [*launcher, *command]
        lines = {"compile": cached, "link": [*command, *link]}
        spelled = {key: shlex.join(words) for key, words in lines.items()}
        (directory / name).write_text(_WRAPPER.format(**spelled))
        (directory / name).chmod(0o755)


def _external_libraries(build: BuildContext) -> str:
    """A folder in which `-l` finds those that the recipe leaves to the user's machine."""
    sdk, directory = build.sdk, build.workspace / "external-libraries"
    directory.mkdir(exist_ok=True)
    for name in build.settings.external_libraries:
        for file in sdk.installation.named(f"{name.partition('.so')[0]}.so"):
            if not (directory / file.name).is_symlink():
                (directory / file.name).symlink_to(sdk.inside(file))
    return build.inside(directory)


def _amd_layout(workspace: Path, sdk: Sdk, wrappers: str) -> Path:
    """For projects that have /opt/rocm written in. Only ROCm's files: glibc's lie beside them."""
    view, installation = workspace / "amd-layout", sdk.installation
    if view.exists():
        return view
    headers = installation.matching(*(f"include/{name}" for name in _HEADERS))
    links: dict[str, str | PurePosixPath] = {
        **{f"include/{file.name}": sdk.inside(file) for file in headers},
        **{f"bin/{f.name}": sdk.inside(f) for f in installation.matching("bin/hip*", "bin/roc*")},
        **{f"lib/{name}": sdk.inside(file) for name, file in installation.link_names().items()},
        **{f"bin/{name}": f"{wrappers}/{name}" for name in ("hipcc", "amdclang", "amdclang++")},
        **dict.fromkeys(("llvm", "lib/llvm"), sdk.llvm),
        "amdgcn/bitcode": sdk.device_libraries,
    }
    for name, target in links.items():
        (view / name).parent.mkdir(parents=True, exist_ok=True)
        (view / name).symlink_to(target)
    (view / ".info").mkdir()
    (view / ".info/version").write_text(f"{installation.release()}\n")
    return view
