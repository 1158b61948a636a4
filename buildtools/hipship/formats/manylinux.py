"""Points the SDK's clang at an old glibc, so that its wheels run on any recent Linux."""

from pathlib import Path

from hipship.formats.interface import WORKSPACE, Build
from hipship.rocm.layout import MULTIARCH
from hipship.rocm.libraries import rocm_libraries
from hipship.sdk.sandbox import Mount, Sandbox
from hipship.sdk.sysroot import ensure_sysroot

PLATFORM = "manylinux_2_28_x86_64"
_SYSROOT = "/opt/hipship/sysroot"
_TRIPLE = "x86_64-conda-linux-gnu"

_TOOLCHAIN = """\
set(CMAKE_C_COMPILER {llvm}/bin/clang)
set(CMAKE_CXX_COMPILER {llvm}/bin/clang++)
set(CMAKE_HIP_COMPILER {llvm}/bin/clang++)
set(CMAKE_LIBRARY_ARCHITECTURE {multiarch})
set(CMAKE_HIP_COMPILER_ROCM_ROOT /usr)
set(CMAKE_HIP_COMPILER_ROCM_LIB /usr/lib/{multiarch})

# The SDK's headers come last, so that the sysroot's glibc hides the SDK's. CMake then counts
# /usr/include as implicit, and imported targets can't bring it to the front.
set(old_glibc "--sysroot={sysroot}/{triple}/sysroot --gcc-install-dir={gcc} \
-idirafter /usr/include")
set(CMAKE_C_FLAGS_INIT "${{old_glibc}}")
set(CMAKE_CXX_FLAGS_INIT "${{old_glibc}}")
set(CMAKE_HIP_FLAGS_INIT "${{old_glibc}} --rocm-path=/usr --rocm-device-lib-path={bitcode}")

# libgcc stays shared: with a static one, catching a ROCm library's exception aborts.
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${{kind}}_LINKER_FLAGS_INIT "-L{sysroot}/{triple}/lib -L{rocm_libraries} \\
-static-libstdc++ -Wl,--exclude-libs,ALL -Wl,--allow-shlib-undefined")
endforeach()
"""


def with_manylinux(sandbox: Sandbox, build: Build) -> Sandbox:
    sdk = build.toolbox.sdk
    sysroot = ensure_sysroot(build.toolbox.cache, build.inputs.sysroot)
    gcc = next(sysroot.glob(f"lib/gcc/{_TRIPLE}/*/")).relative_to(sysroot)
    _link_rocm_libraries(build.workspace / "rocm-libraries", sdk.installation.library_folder)
    toolchain = _TOOLCHAIN.format(
        llvm=sdk.llvm,
        bitcode=sdk.device_libraries,
        multiarch=MULTIARCH,
        sysroot=_SYSROOT,
        triple=_TRIPLE,
        gcc=f"{_SYSROOT}/{gcc}",
        rocm_libraries=f"{WORKSPACE}/rocm-libraries",
    )
    (build.workspace / "manylinux.cmake").write_text(toolchain)
    return sandbox.extended(
        Mount(sysroot, _SYSROOT), env={"CMAKE_TOOLCHAIN_FILE": f"{WORKSPACE}/manylinux.cmake"}
    )


def _link_rocm_libraries(view: Path, library_folder: Path) -> None:
    """Lets `-l` find ROCm's libraries, and not the new glibc that lies beside them."""
    view.mkdir()
    for name in (f"{stem}.so" for stem in rocm_libraries()):
        if (library_folder / name).is_symlink():
            (view / name).symlink_to(f"/usr/lib/{MULTIARCH}/{name}")
