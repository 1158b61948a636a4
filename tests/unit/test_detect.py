"""Finding ROCm in made-up trees of each layout."""

from pathlib import Path

import pytest

from hipship.rocm.detect import find_installations
from support.binaries import kpack_archive, kpack_library
from support.in_process import InProcess
from support.layouts import COMPILER, DEVELOPMENT, RUNTIME, make_amd, make_tree, spack_spec

HEADER = "".join(f"#define ROCM_VERSION_{part}\n" for part in ("MAJOR   10", "MINOR 0", "PATCH 1"))


def detect(path):
    return InProcess(path / "cache", path)("sdk", "detect", path, "--json").json["sdks"]


def only(path):
    (installation,) = detect(path)
    return installation


def found_in(root, **environ):
    return [
        (str(found.installation.prefix.relative_to(root)), found.source)
        for found in find_installations(environ, root)
    ]


@pytest.mark.parametrize(
    ("statement", "release", "version"),
    [
        (".info/version = 7.12.0-43\r\n", "7.12.0", "7.12"),
        (".info/version-dev = 6.4.3-128", "6.4.3", "6.4"),
        (f"include/rocm-core/rocm_version.h = {HEADER}", "10.0.1", "10.0"),
        ("share/hip/version = HIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=10\n", "7.10", "7.10"),
        ("lib/.hipInfo = HIP_VERSION_MAJOR=6\nHIP_VERSION_MINOR=0\n", "6.0", "6.0"),
        (".info/version = damaged", "7.2", "7.2"),
    ],
)
def test_the_version_is_read_wherever_it_is_stated(tmp_path, statement, release, version):
    installation = only(make_tree(tmp_path, *RUNTIME, statement))
    assert (installation["release"], installation["rocm"]) == (release, version)


def test_rocms_version_wins_over_hips(tmp_path):
    make_amd(tmp_path, "10.0.0", "share/hip/version = HIP_VERSION_MAJOR=7\nHIP_VERSION_MINOR=16")
    assert (only(tmp_path)["rocm"], only(tmp_path)["layout"]) == ("10.0", "amd")


def test_a_machines_installations_come_once_each_and_the_named_one_first(tmp_path):
    for release in ("7.2.0", "7.12.0", "10.0.0", "6.4.3"):
        make_amd(tmp_path / f"opt/rocm-{release}", release, "bin/hipcc")
    make_tree(
        tmp_path,
        "opt/rocm -> /etc/alternatives/rocm",
        "etc/alternatives/rocm -> /opt/rocm-7.2.0",
        "opt/rocm-5.7.1/.info/version = 5.7.1",
        "opt/rocm-circle -> rocm-circle",
        "lib -> usr/lib",
        "usr/bin/hipcc -> /opt/rocm-7.12.0/bin/hipcc",
    )
    make_tree(tmp_path / "usr", *RUNTIME, lib="lib/x86_64-linux-gnu")
    assert [prefix for prefix, _ in found_in(tmp_path)] == [
        *(f"opt/rocm-{release}" for release in ("7.2.0", "10.0.0", "7.12.0", "6.4.3")),
        "usr",
    ]
    assert found_in(tmp_path, HIP_PATH="/opt/rocm-6.4.3/hip", PATH="/usr/bin")[:2] == [
        ("opt/rocm-6.4.3", "HIP_PATH"),
        ("opt/rocm-7.12.0", "PATH"),
    ]
    assert len(detect(tmp_path)) == 5


def test_amds_core_directories_are_versions_of_their_own(tmp_path):
    for version in ("7.9", "7.12"):
        make_amd(tmp_path / f"opt/rocm/core-{version}", f"{version}.0")
    make_tree(tmp_path / "opt/rocm", "lib -> /opt/rocm/core-7.9/lib")
    assert found_in(tmp_path) == [("opt/rocm/core-7.9", "system"), ("opt/rocm/core-7.12", "system")]


def test_fedora_has_its_own_clang_beside_the_systems(tmp_path):
    usr = make_tree(
        tmp_path / "usr",
        *(*RUNTIME, *DEVELOPMENT, *COMPILER, "bin/clang++", f"include/rocm_version.h = {HEADER}"),
        lib="lib64",
        llvm="lib64/rocm/llvm",
    )
    fedora = only(tmp_path)
    assert (fedora["layout"], fedora["rocm"], fedora["lacks"]) == ("fedora", "10.0", [])
    assert Path(fedora["compiler"]) == usr / "lib64/rocm/llvm/bin/clang++"
    assert Path(fedora["libraries"]["amdhip64"]["path"]).parent == usr / "lib64"


def test_the_wheels_are_one_rocm_with_no_links(tmp_path):
    make_tree(
        tmp_path / "venv/lib/python3.12/site-packages",
        "rocm_sdk_core-7.12.0a20260101.dist-info/METADATA",
        "_rocm_sdk_core/lib/libamdhip64.so.7",
        "_rocm_sdk_libraries_gfx94X_dcgpu/lib/librocblas.so.5",
        "_rocm_sdk_libraries_gfx94X_dcgpu/lib/rocblas/library/Kernels.so-000-gfx942.hsaco",
        "_rocm_sdk_libraries_gfx1151/lib/librocblas.so.5",
        "_rocm_sdk_libraries_gfx1151/lib/rocblas/library/Kernels.so-000-gfx1151.hsaco",
    )
    wheels = only(tmp_path / "venv")
    rocblas = wheels["libraries"]["rocblas"]
    assert (wheels["layout"], wheels["release"]) == ("wheels", "7.12.0")
    assert (rocblas["soname"], rocblas["archs"]) == ("librocblas.so.5", ["gfx942", "gfx1151"])
    assert "the HIP headers" in wheels["lacks"]
    assert [source for _, source in found_in(tmp_path, VIRTUAL_ENV="/venv")] == ["VIRTUAL_ENV"]


@pytest.mark.parametrize("named", ["venv", "_rocm_sdk_core", "_rocm_sdk_libraries"])
def test_a_build_gets_the_devel_wheel_whichever_wheel_is_named(tmp_path, named):
    site = tmp_path / "venv/lib/python3.12/site-packages"
    make_amd(site / "_rocm_sdk_devel", "10.0.0")
    make_tree(site, "_rocm_sdk_core/lib/libamdhip64.so.7", "_rocm_sdk_libraries/lib/librocfft.so.0")
    wheels = only(tmp_path / "venv" if named == "venv" else site / named)
    assert (wheels["path"], wheels["lacks"]) == (str(site / "_rocm_sdk_devel"), [])


def test_a_multi_arch_library_has_the_gpus_whose_kpack_files_hold_its_code(tmp_path):
    gpus = ("gfx90a", "gfx942", "gfx1100", "gfx1201")
    kernels = (f"lib/rocblas/library/{gpu}/Kernels.so-000-{gpu}.hsaco" for gpu in gpus)
    make_amd(tmp_path, "10.0.0", *kernels, ".kpack/blas_lib_gfx1201.kpack = damaged")
    for name in ("librocblas.so.5", "librocsolver.so.0", "librocsparse.so.1"):
        contents = kpack_library(name, "../.kpack/blas_lib_@GFXARCH@.kpack", soname=name)
        (tmp_path / "lib" / name).write_bytes(contents)
    indexes = {
        "gfx942:xnack+": {"librocblas.so.5#0": "gfx942:xnack+"},
        "gfx1100": {"librocblas.so.5#1": "gfx1100", "librocsolver.so.0": "gfx1100"},
        "gfx1030": {"librocblas.so.5#0": "gfx1030", "librocsolver.so.0": "gfx1030"},
    }
    for gpu, index in indexes.items():
        (tmp_path / f".kpack/blas_lib_{gpu}.kpack").write_bytes(kpack_archive(index))
    assert {name: found["archs"] for name, found in only(tmp_path)["libraries"].items()} == {
        "amdhip64": [],
        "rocblas": ["gfx942", "gfx1100"],
        "rocsolver": ["gfx1030", "gfx1100"],
        "rocsparse": [],
    }


def test_without_rocms_own_version_file_hips_version_gives_the_release(tmp_path):
    assert only(make_tree(tmp_path, "lib/libamdhip64.so.7.15.26333-0000000"))["rocm"] == "10.0"


def test_spacks_packages_belong_together_by_their_hashes(tmp_path):
    tree = make_tree(tmp_path / "spack/opt/spack", ".spack-db/index.json") / "linux-zen4"
    make_tree(tree / "hip-7.2.0-aaa", *RUNTIME, *DEVELOPMENT, spack_spec("aaa", "lll"))
    make_tree(tree / "llvm-amdgpu-7.2.0-lll", *COMPILER, spack_spec("lll"), llvm=".")
    make_tree(tree / "rocblas-7.2.0-rrr", "lib/librocblas.so.5", spack_spec("rrr", "aaa", "lll"))
    make_tree(tree / "hip-6.4.3-bbb", "lib/libamdhip64.so.6.4.1", spack_spec("bbb"))
    make_tree(tree / "hipblaslt-6.4.3-ttt", "lib/libhipblaslt.so.0", spack_spec("ttt", "bbb"))
    new, old = detect(tmp_path / "spack")
    assert (new["layout"], new["lacks"]) == ("spack", [])
    assert list(new["libraries"]) == ["amdhip64", "rocblas"]
    assert (old["rocm"], list(old["libraries"])) == ("6.4", ["amdhip64", "hipblaslt"])
    assert "a clang" in old["lacks"]


def test_kernel_files_may_be_nested_or_compressed(tmp_path):
    files = [
        "gfx1201/Kernels.so-000-gfx1201.hsaco",
        "Kernels.so-000-gfx90a-xnack+.hsaco.gz",
        "gfx942/Kernels.so-000-gfx942-xnack-.hsaco.zst",
        "Kernels.so-000-gfx10-3-generic.hsaco",
        "TensileLibrary_lazy_gfx906.dat",
    ]
    make_amd(tmp_path, "7.12.0", "lib/libhipblaslt.so.1.2")
    make_tree(tmp_path / "lib/hipblaslt/library", *files)
    archs = only(tmp_path)["libraries"]["hipblaslt"]["archs"]
    assert set(archs) == {"gfx90a", "gfx942", "gfx1201", "gfx10-3-generic"}


def test_of_two_versions_of_a_library_the_one_that_the_linker_uses_is_reported(tmp_path):
    make_tree(
        tmp_path / "usr",
        *RUNTIME,
        "{lib}/librocblas.so -> librocblas.so.4",
        "{lib}/librocblas.so.4 -> librocblas.so.4.4",
        "{lib}/librocblas.so.4.4",
        "{lib}/librocblas.so.5.2",
        "{lib}/librocfft.so -> gone",
        "{lib}/rocblas/4.4.1/library/Kernels.so-000-gfx90a.hsaco",
        "{lib}/rocblas/5.2.0/library/Kernels.so-000-gfx942.hsaco",
        lib="lib/x86_64-linux-gnu",
    )
    libraries = only(tmp_path / "usr")["libraries"]
    rocblas = libraries["rocblas"]
    assert (rocblas["soname"], rocblas["archs"]) == ("librocblas.so.4", ["gfx90a"])
    assert "rocfft" not in libraries
