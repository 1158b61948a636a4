"""gemm-core without hipship's builds: by pip on the host, and by CMake in an SDK."""

import json
import os
import re
import subprocess
import sys
import zlib

import pytest

from hipship.util.source_tree import scan_tree
from support.command import REPOSITORY, Hipship
from support.layouts import make_tree
from support.repository import committed_copy

pytestmark = pytest.mark.slow

# For another processor, so that any machine can only say that it found it.
SHIPPED = "entry\tcpu 2x4x3 a=float32:3,1 b=float32:4,1 out=float32:4,1\tAnother\t\tcpu\t\t\t\t{}"
TRITON_CONFIG = """\
- {M: 983, N: 5120, K: 5120, rowMajorA: T, rowMajorB: N, BLOCK_SIZE_M: 128, BLOCK_SIZE_N: 64, \
BLOCK_SIZE_K: 32, SPLIT_K: 2}
"""
USER_OF_THE_EXPORT = """\
#include <stdio.h>
#include "gemm_f16_983x5120x5120_col_b.h"
int main(void) {
  gemm_f16_983x5120x5120_col_b kernel = {0};
  puts(hipGetErrorName(gemm_f16_983x5120x5120_col_b_launch(&kernel, 0, 0, 0, 1, 0, 0)));
}
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder of an environment with gemm-core from its git URL, and of that checkout."""
    directory = tmp_path_factory.mktemp("pip")
    tunings = f"gemm-core tuning 1\n{SHIPPED}\t{zlib.crc32(SHIPPED.encode()):08x}\n"
    checkout = committed_copy(directory / "checkout", {"gemm_core/tuning/ours.tuning": tunings})
    url = f"git+{checkout.as_uri()}#subdirectory=gemm_core"
    subprocess.run([sys.executable, "-m", "venv", directory / "env"], check=True)
    # A CUDA toolkit that this machine happens to have would be picked up.
    options = {"env": {**os.environ, "CMAKE_ARGS": "-DGEMM_CORE_CUDA=OFF"}, "check": True}
    # Apart, since older pips refuse a file URL after a name.
    for requirement in (url, "gemm-core[test,logs,triton]"):
        subprocess.run([directory / "env/bin/pip", "install", requirement], **options)
    return directory


def test_pip_builds_the_git_url_for_the_cpu_with_no_gpu_toolchain(installed, tmp_path):
    tools, tests = installed / "env/bin", installed / "checkout/gemm_core/tests"
    info = json.loads(subprocess.check_output([tools / "gemm-core", "info", "--json"]))
    assert [each["name"] for each in info["backends"] if each["available"]] == ["cpu"]
    samples = {"GEMM_CORE_SAMPLES": str(REPOSITORY.parent / "shared/samples"), **os.environ}
    subprocess.run([tools / "pytest", tests], cwd=tmp_path, env=samples, check=True)


def test_a_tuning_file_of_the_source_tree_is_installed_and_read(installed, tmp_path):
    program = "import gemm_core as gc, numpy as np\n"
    program += "print(gc.explain(np.ones((2, 3), 'f'), np.ones((3, 4), 'f')).note)"
    environment = {**os.environ, "GEMM_CORE_TUNING": "", "XDG_DATA_HOME": str(tmp_path)}
    note = subprocess.check_output([installed / "env/bin/python", "-c", program], env=environment)
    assert b"gemm-core-0/tuning/ours.tuning is ignored: stale: it was tuned on Another" in note


def test_an_exported_kernel_builds_for_gfx942_in_the_7_2_sdk(installed, users_cache, tmp_path):
    (tmp_path / "config.yaml").write_text(TRITON_CONFIG)
    export = ["export", "kernel", "config.yaml", "--arch", "gfx942", "-o", "my kernels"]
    subprocess.run([installed / "env/bin/gemm-core", *export], cwd=tmp_path, check=True)
    (tmp_path / "main.c").write_text(USER_OF_THE_EXPORT)
    (tmp_path / "CMakeLists.txt").write_text(
        'cmake_minimum_required(VERSION 3.21)\nproject(app C)\nadd_subdirectory("my kernels")\n'
        "add_executable(app main.c)\ntarget_link_libraries(app PRIVATE gemm_kernels)\n"
    )
    hipship = Hipship(users_cache.root, tmp_path)
    script = "CFLAGS='-Wall -Werror' cmake -G Ninja -B build && cmake --build build && build/app"
    recipe = "--recipe", REPOSITORY / "recipes/gemm-core"
    # It is refused for want of a workspace, before any GPU is looked for.
    output = hipship("sdk", "run", *recipe, "7.2", "--", "sh", "-c", script).stdout
    assert "hipErrorInvalidValue" in output
    (code,) = (tmp_path / "my kernels").glob("*.hsaco")
    assert code.read_bytes() in (tmp_path / "build/app").read_bytes()
    assert json.loads(hipship("audit", code, "--json").stdout)["files"][0]["archs"] == ["gfx942"]


@pytest.fixture
def configure(users_cache, tmp_path):
    """Configures in the 5.7 SDK, which has rocBLAS and no hipBLASLt."""
    source = scan_tree(REPOSITORY / "gemm_core").copy_to(tmp_path / "gemm core").directory
    hipship = Hipship(users_cache.root, source)
    blas = "-DGEMM_CORE_OPENBLAS_LIBRARY=/usr/lib/x86_64-linux-gnu/libblas.so"
    # The cache may hold another 5.7, which lacks that BLAS.
    recipe = "--recipe", REPOSITORY / "recipes/gemm-core"

    def run(*options, expect=0):
        command = ["cmake", "-G", "Ninja", "-B", "build", "-DGPU_TARGETS=gfx90a", blas, *options]
        result = hipship("sdk", "run", *recipe, "5.7", "--", *command, expect=expect)
        return " ".join((result.stdout + result.stderr).split())

    return run


def test_each_option_is_auto_on_or_off(configure):
    summary = configure()
    assert re.search(r"GEMM_CORE_HIP on \(.*gfx90a\) GEMM_CORE_ROCBLAS on ", summary)
    assert "GEMM_CORE_HIPBLASLT off (the CMake package hipblaslt was not found)" in summary
    assert re.search(r"GEMM_CORE_COMPRESS off \(.*'--offload-compress'", summary)
    assert "GEMM_CORE_ROCBLAS off (turned off)" in configure("-DGEMM_CORE_ROCBLAS=OFF")
    too_old = configure("-DCMAKE_CUDA_ARCHITECTURES=70-real;90")
    assert "GEMM_CORE_CUDA off (CMAKE_CUDA_ARCHITECTURES has 70, and our kernel needs 75" in too_old
    refusal = configure("-DGEMM_CORE_HIPBLASLT=ON", expect=1)
    assert "GEMM_CORE_HIPBLASLT is ON, but cannot be built: the CMake package hipblaslt" in refusal


def test_amds_prefix_is_found_and_its_release_names_the_plugins_directory(configure, tmp_path):
    """The SDK's HIP 5.7 stands in for 7.15, under a prefix that says that it is ROCm 10.0."""
    prefix = tmp_path / "gemm core/rocm/core-10.0"
    config = """include(/usr/lib/x86_64-linux-gnu/cmake/hip/hip-config.cmake)
        set_target_properties(hip::amdhip64 PROPERTIES IMPORTED_CONFIGURATIONS ""
          IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/../../libamdhip64.so")"""
    make_tree(
        prefix,
        ".info/version = 10.0.0-4\n",
        "lib/libamdhip64.so -> /usr/lib/x86_64-linux-gnu/libamdhip64.so",
        f"lib/cmake/hip/hip-config.cmake = {config}",
        "lib/cmake/hipblas-common/hipblas-common-config.cmake",
        "lib/cmake/hipblaslt/hipblaslt-config.cmake = find_package(hipblas-common REQUIRED)\n"
        "add_library(roc::hipblaslt INTERFACE IMPORTED)",
    )
    options = "-DGEMM_CORE_ROCBLAS=OFF", "-DGEMM_CORE_PYTHON=OFF"
    summary = configure(f"-DROCM_PATH={prefix.parent}", *options)
    # It was found, with the package that it needs, and is only hollow.
    assert "GEMM_CORE_HIPBLASLT off (a test program does not build: " in summary
    plugins = tmp_path / "gemm core/build/plugins"
    assert [directory.name for directory in plugins.glob("rocm*")] == ["rocm10.0"]


def test_a_package_that_is_found_and_does_not_build_is_off(configure, tmp_path):
    package = tmp_path / "gemm core/hollow"
    package.mkdir()
    (package / "hipblaslt-config.cmake").write_text(
        "add_library(roc::hipblaslt INTERFACE IMPORTED)"
    )
    summary = configure(f"-Dhipblaslt_DIR={package}")
    assert "GEMM_CORE_HIPBLASLT off (a test program does not build: " in summary
