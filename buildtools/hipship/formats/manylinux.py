"""Points the SDK's clang at an old glibc, so that its wheels run on any recent Linux."""

from dataclasses import dataclass
from pathlib import Path

from hipship.formats.compression import compression_flags
from hipship.formats.interface import WORKSPACE, BuildContext
from hipship.rocm.layout import MULTIARCH
from hipship.sdk.installed import Sdk
from hipship.sdk.sandbox import Mount, Sandbox
from hipship.sdk.sysroot import ensure_sysroot

PLATFORM = "manylinux_2_28_x86_64"
_SYSROOT = "/opt/hipship/sysroot"
_TRIPLE = "x86_64-conda-linux-gnu"
_ROCM_LIBRARIES = "rocm-libraries"

_TOOLCHAIN = """\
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
    # For every call of the compiler. The other two are added for HIP, and for linking.
    compile: list[str]
    hip: list[str]
    link: list[str]


def manylinux_flags(build: BuildContext) -> CompilerFlags:
    sdk, sysroot = build.toolbox.sdk, ensure_sysroot(build.toolbox.cache, build.inputs.sysroot)
    gcc = next(sysroot.glob(f"lib/gcc/{_TRIPLE}/*/")).relative_to(sysroot)
    own = (f"{sdk.inside(prefix)}/include" for prefix in sdk.installation.prefixes)
    return CompilerFlags(
        cc=f"{sdk.llvm}/bin/clang",
        cxx=sdk.clang,
        compile=[
            f"--sysroot={_SYSROOT}/{_TRIPLE}/sysroot",
            f"--gcc-install-dir={_SYSROOT}/{gcc}",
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
            *(f"-L{_SYSROOT}/{_TRIPLE}/lib", f"-L{WORKSPACE}/{_ROCM_LIBRARIES}"),
            *("-static-libstdc++", "-Wl,--exclude-libs,ALL", "-Wl,--allow-shlib-undefined"),
        ],
    )


def with_manylinux(sandbox: Sandbox, build: BuildContext) -> Sandbox:
    sdk, flags = build.toolbox.sdk, manylinux_flags(build)
    _link_rocm_libraries(build.workspace / _ROCM_LIBRARIES, sdk)
    sandbox = sandbox.extended(
        Mount(ensure_sysroot(build.toolbox.cache, build.inputs.sysroot), _SYSROOT),
        env={"CMAKE_TOOLCHAIN_FILE": f"{WORKSPACE}/manylinux.cmake"},
    )

    def joined(words: list[str]) -> str:
        return " ".join(f'\\"{word}\\"' if " " in word else word for word in words)

    toolchain = _TOOLCHAIN.format(
        flags=flags,
        multiarch=MULTIARCH,
        prefix=sdk.prefix,
        libraries=sdk.inside(sdk.installation.library_directory),
        compile=joined(flags.compile),
        hip=joined(flags.hip),
        link=joined(flags.link),
    )
    (build.workspace / "manylinux.cmake").write_text(sandbox.spell(toolchain))
    return sandbox


def _link_rocm_libraries(view: Path, sdk: Sdk) -> None:
    """Lets `-l` find ROCm's libraries, and not the new glibc that lies beside them."""
    view.mkdir(exist_ok=True)
    for name, file in sdk.installation.link_names().items():
        (view / name).unlink(missing_ok=True)
        (view / name).symlink_to(sdk.inside(file))
