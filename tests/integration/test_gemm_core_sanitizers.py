"""gemm-core's host parts, installed by plain CMake and tested under ASan, UBSan and TSan."""

import os
import subprocess
import sys

import pytest

from support.command import REPOSITORY

pytestmark = [pytest.mark.slow, pytest.mark.nightly]

SOURCE = REPOSITORY / "gemm_core"


def run(*command, **variables):
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    process = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stdout[-4000:] + process.stderr[-4000:]
    return process.stdout


def install(directory, sanitizers):
    options = {
        "CMAKE_BUILD_TYPE": "None",
        "CMAKE_CXX_FLAGS": f"-g1 -fsanitize={sanitizers} -fno-sanitize-recover=all",
        "CMAKE_INSTALL_PREFIX": directory / "prefix",
        "CMAKE_INSTALL_LIBDIR": "lib",
        "GEMM_CORE_PYTHON_INSTALL_DIR": "site",
        "GEMM_CORE_HIP": "OFF",
        "GEMM_CORE_CUDA": "OFF",
        "Python_EXECUTABLE": sys.executable,
    }
    definitions = [f"-D{name}={value}" for name, value in options.items()]
    run("cmake", "-G", "Ninja", "-S", SOURCE, "-B", directory / "build", *definitions)
    run("cmake", "--build", directory / "build", "--target", "install")
    return directory / "prefix"


def preloading(runtime):
    # Python is no C++ program, so the sanitizer would not find the function that throws.
    files = (run("c++", f"-print-file-name={name}").strip() for name in (runtime, "libstdc++.so"))
    return " ".join(files)


def run_suite(prefix, runtime, files, selection, **variables):
    tests = [SOURCE / f"tests/test_{name}.py" for name in files]
    command = [sys.executable, "-B", "-m", "pytest", "-q", "--capture=sys", "-k", selection, *tests]
    run(*command, PYTHONPATH=prefix / "site", LD_PRELOAD=preloading(runtime), **variables)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return install(tmp_path_factory.mktemp("address"), "address,undefined,float-cast-overflow")


def test_the_suite_under_asan_and_ubsan(prefix):
    files = [
        "arguments",
        "c_api",
        "fallback",
        "large",
        "layouts",
        "log",
        "nan",
        "plan",
        "results",
        "solutions",
        "torch_state",
        "tuned_choice",
        "types",
    ]
    # The example has its own test below, with leaks checked: Python itself frees little at exit.
    run_suite(prefix, "libasan.so", files, "not the_example", ASAN_OPTIONS="detect_leaks=0")


def test_threads_under_tsan(tmp_path):
    # TSan cannot see how OpenBLAS's own threads keep order, so that gets one. Ours stay.
    files, selection = ["arguments", "fallback", "large", "results"], "threads or gil"
    # Nor the loader's lock, under which dlopen writes the names that dl_iterate_phdr gives.
    (tmp_path / "suppressions").write_text("race:loaded_libraries\n")
    variables = {"GOTO_NUM_THREADS": 1, "TSAN_OPTIONS": f"suppressions='{tmp_path}/suppressions'"}
    run_suite(install(tmp_path, "thread"), "libtsan.so", files, selection, **variables)


def test_the_example_builds_with_find_package_and_pkg_config(prefix, tmp_path):
    examples, sanitize = SOURCE / "examples", "-fsanitize=address,undefined"
    run(
        "cmake",
        "-G",
        "Ninja",
        "-S",
        examples,
        "-B",
        tmp_path,
        CMAKE_PREFIX_PATH=prefix,
        CFLAGS=sanitize,
    )
    run("cmake", "--build", tmp_path)
    flags = run(
        "pkg-config", "--cflags", "--libs", "gemm-core", PKG_CONFIG_PATH=prefix / "lib/pkgconfig"
    )
    run("cc", examples / "linear_layer.c", sanitize, "-o", tmp_path / "by_hand", *flags.split())

    for program in (tmp_path / "linear_layer", tmp_path / "by_hand"):
        assert run(program, LD_LIBRARY_PATH=prefix / "lib") == "cpu: 7.5 2 16.5 0\n"
        assert "[libgemm_core.so.0]" in run("readelf", "--dynamic", program)
