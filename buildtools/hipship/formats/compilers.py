"""manylinux for any kind of build: CMake's, setuptools', or a Makefile's that calls hipcc."""

import shlex
from pathlib import Path, PurePosixPath

from hipship.formats.environment import CCACHE_LAUNCHER, cmake_script, rocm_environment
from hipship.formats.interface import WORKSPACE, BuildContext
from hipship.formats.manylinux import CompilerFlags, manylinux_flags, with_manylinux
from hipship.sdk.installed import Sdk
from hipship.sdk.sandbox import SYSTEM_PATH, Mount, Sandbox

_WRAPPERS = f"{WORKSPACE}/compilers"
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


def with_compilers(sandbox: Sandbox, build: BuildContext) -> Sandbox:
    sdk, flags = build.toolbox.sdk, manylinux_flags(build)
    sandbox = with_manylinux(sandbox, build)
    _write_wrappers(sandbox, build, flags)
    toolchain = _TOOLCHAIN.format(
        manylinux=sandbox.env["CMAKE_TOOLCHAIN_FILE"],
        compile=";".join(flags.compile),
        link=";".join([*flags.compile, *flags.link]),
    )
    toolchain += cmake_script(build.definitions)
    for name in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER"):
        toolchain += f"set({name} $CACHE{{{name}}})\n" * (name in build.settings.definitions)
    (build.workspace / "wheel.cmake").write_text(sandbox.spell(toolchain))
    (build.workspace / "targets").write_text("".join(f"{arch}\n" for arch in build.archs))
    own = {
        # For projects that ask rocm_agent_enumerator which GPUs to build for.
        "ROCM_TARGET_LST": f"{WORKSPACE}/targets",
        "CC": f"{_WRAPPERS}/cc",
        "CXX": f"{_WRAPPERS}/c++",
        "LDSHARED": f"{_WRAPPERS}/cc -shared",
        "LDCXXSHARED": f"{_WRAPPERS}/c++ -shared",
        # For a hipcc that is called by its path.
        "HIPCC_COMPILE_FLAGS_APPEND": " ".join(flags.compile),
        "HIPCC_LINK_FLAGS_APPEND": " ".join([*flags.compile, *flags.link]),
        **rocm_environment(sdk),
    }
    for name in own.keys() & build.settings.environment.keys():
        given = build.settings.environment[name]
        own[name] = f"{own[name]} {given}" if name.endswith("_APPEND") else given
    own["PATH"] = f"{_WRAPPERS}:{sandbox.env.get('PATH', SYSTEM_PATH)}"
    own["CMAKE_TOOLCHAIN_FILE"] = f"{WORKSPACE}/wheel.cmake"
    if sdk.provider != "debian":
        return sandbox.extended(env=own)
    return sandbox.extended(Mount(_amd_layout(build.workspace, sdk), "/opt/rocm"), env=own)


def _write_wrappers(sandbox: Sandbox, build: BuildContext, flags: CompilerFlags) -> None:
    sdk, directory = build.toolbox.sdk, build.workspace / Path(_WRAPPERS).name
    directory.mkdir(exist_ok=True)
    sysroot = flags.compile[0].removeprefix("--sysroot=")
    link = [f"-L{sysroot}/usr/lib64", *flags.link, f"-L{_external_libraries(build)}"]
    launcher = [CCACHE_LAUNCHER] if "CCACHE_DIR" in sandbox.env else []
    commands = {name: [flags.cc, *flags.compile] for name in _C_NAMES}
    commands |= {name: [flags.cxx, *flags.compile] for name in _CXX_NAMES}
    for file in sdk.installation.matching("bin/hipcc")[:1]:
        commands["hipcc"] = [str(sdk.inside(file))]
    for name, command in commands.items():
        cached = command if name == "hipcc" else [*launcher, *command]
        lines = {"compile": cached, "link": [*command, *link]}
        spelled = {key: shlex.join(map(sandbox.spell, words)) for key, words in lines.items()}
        (directory / name).write_text(_WRAPPER.format(**spelled))
        (directory / name).chmod(0o755)


def _external_libraries(build: BuildContext) -> str:
    """A folder in which `-l` finds those that the recipe leaves to the user's machine."""
    sdk, directory = build.toolbox.sdk, build.workspace / "external-libraries"
    directory.mkdir(exist_ok=True)
    for name in build.settings.external_libraries:
        for file in sdk.installation.named(f"{name.partition('.so')[0]}.so"):
            if not (directory / file.name).is_symlink():
                (directory / file.name).symlink_to(sdk.inside(file))
    return f"{WORKSPACE}/{directory.name}"


def _amd_layout(workspace: Path, sdk: Sdk) -> Path:
    """For projects that have /opt/rocm written in. Only ROCm's files: glibc's lie beside them."""
    view, installation = workspace / "amd-layout", sdk.installation
    if view.exists():
        return view
    headers = installation.matching(*(f"include/{name}" for name in _HEADERS))
    links: dict[str, str | PurePosixPath] = {
        **{f"include/{file.name}": sdk.inside(file) for file in headers},
        **{f"bin/{f.name}": sdk.inside(f) for f in installation.matching("bin/hip*", "bin/roc*")},
        **{f"lib/{name}": sdk.inside(file) for name, file in installation.link_names().items()},
        **{f"bin/{name}": f"{_WRAPPERS}/{name}" for name in ("hipcc", "amdclang", "amdclang++")},
        **dict.fromkeys(("llvm", "lib/llvm"), sdk.llvm),
        "amdgcn/bitcode": sdk.device_libraries,
    }
    for name, target in links.items():
        (view / name).parent.mkdir(parents=True, exist_ok=True)
        (view / name).symlink_to(target)
    (view / ".info").mkdir()
    (view / ".info/version").write_text(f"{installation.release()}\n")
    return view
