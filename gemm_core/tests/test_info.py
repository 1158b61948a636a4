"""`info`, the command line, and the choice of a back end for an architecture."""

import ctypes
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import gemm_core as gc
from gemm_core.cli import main

BACKENDS = {backend["name"]: backend for backend in gc.info()["backends"]}
KERNEL_DIRECTORIES = {
    "rocblas": "ROCBLAS_TENSILE_LIBPATH",
    "hipblaslt": "HIPBLASLT_TENSILE_LIBPATH",
}


def require_loaded(name):
    if not BACKENDS[name]["loaded"]:
        pytest.skip(f"{name}: {BACKENDS[name]['reason']}")


@pytest.mark.parametrize("name", [name for name in BACKENDS if BACKENDS[name]["path"]])
def test_every_installed_plugin_loads(name):
    backend = BACKENDS[name]
    if backend["memory"] not in {"host", *(found["memory"] for found in gc.info()["runtimes"])}:
        pytest.skip(backend["reason"])
    # A wheel for several ROCm versions also has back ends that this one's SDK could not build.
    kernels = BACKENDS["hip"]
    if kernels["loaded"] and backend["memory"] == "rocm":
        directory = Path(backend["path"]).parent
        if directory not in Path(kernels["path"]).parents:
            pytest.skip(f"only for {directory.name}")
    assert backend["loaded"], backend["reason"]


def test_neither_the_import_nor_host_work_opens_a_gpu_library():
    script = (
        "import gemm_core, numpy; ones = numpy.ones(2, 'float32'); gemm_core.matmul(ones, ones);"
        "print(open('/proc/self/maps').read())"
    )
    mapped = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "libgemm_core_cpu_plugin.so" in mapped
    assert not re.findall(r"lib(?:amdhip|rocblas|hipblas|cuda|cublas)\S*", mapped)


def test_the_import_brings_in_no_other_module():
    script = (
        "import sys; old = {*sys.modules}; import gemm_core; print(*sorted({*sys.modules} - old))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.split() == ["gemm_core", "gemm_core._native"]
    assert all(getattr(gc, name) for name in gc.__all__)


def test_the_json_lists_every_back_end():
    output = subprocess.check_output([sys.executable, "-m", "gemm_core", "info", "--json"])
    backends = {backend["name"]: backend for backend in json.loads(output)["backends"]}
    assert list(backends) == ["hipblaslt", "rocblas", "hip", "cublaslt", "cublas", "cuda", "cpu"]
    assert backends["cpu"]["available"]
    assert all(backend["available"] != bool(backend["reason"]) for backend in backends.values())


def test_text_has_every_reason(capsys):
    assert main(["info"]) == 0
    lines = {line.split()[0]: line for line in reversed(capsys.readouterr().out.splitlines())}
    for name, backend in BACKENDS.items():
        assert lines[name].endswith(backend["reason"] or "available")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--brief"], "--brief and --arch must be given together"),
        (["--arch", "gfx942"], "--brief and --arch must be given together"),
        (["--brief", "--arch", "mi300"], "arch must be an AMD target"),
        (["--brief", "--arch", "gfx90a:xnack"], "arch must be an AMD target"),
        (["--brief", "--arch", ""], "arch must be an AMD target"),
    ],
)
def test_bad_flags_are_refused(capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        main(["info", *arguments])
    assert message in capsys.readouterr().err


def test_an_unsupported_architecture_gets_every_reason(capsys):
    main(["info", "--brief", "--arch", "gfx600"])
    assert re.fullmatch(r"none \(hip: .+; rocblas: .+; hipblaslt: .+\)\n", capsys.readouterr().out)


@pytest.fixture
def kernel_directories(tmp_path, monkeypatch):
    """Replace the libraries' kernel directories with empty ones."""
    for name, variable in KERNEL_DIRECTORIES.items():
        (tmp_path / name).mkdir()
        monkeypatch.setenv(variable, str(tmp_path / name))
    return tmp_path


@pytest.mark.parametrize(
    ("name", "subdirectory"), [("rocblas", ""), ("rocblas", "gfx90a"), ("hipblaslt", "")]
)
def test_a_library_needs_kernels_and_their_index(kernel_directories, name, subdirectory):
    require_loaded(name)
    directory = kernel_directories / name / subdirectory
    directory.mkdir(exist_ok=True)
    for file in ["Kernels.so-000-gfx90a-xnack+.hsaco", "TensileLibrary_lazy_gfx90a.dat"]:
        assert gc.explain_arch("gfx90a:xnack+").skipped[name] == "no gfx90a kernels"
        (directory / file).write_text("kernels")
    is_too_old = subdirectory and "/rocm5." in BACKENDS[name]["path"]  # it would not look there
    assert (gc.explain_arch("GFX90A:xnack+").backend == name) == (not is_too_old)
    assert gc.explain_arch("gfx900").skipped[name] == "no gfx900 kernels"


@pytest.mark.parametrize(
    ("name", "index", "kernels", "empty_subdirectory"),
    [
        ("hipblaslt", "gfx90a/TensileLibrary.dat", "gfx90a/Kernels.so-000-gfx90a.hsaco", False),
        ("rocblas", "TensileLibrary.dat", "Kernels.so-000-gfx90a.hsaco", True),
        ("rocblas", "TensileLibrary.dat.bak", "Kernels.so-000-gfx90a.hsaco", False),
        ("rocblas", "TensileLibrary.dat.zlib", "Kernels.so-000-gfx90a.hsaco", False),
        ("rocblas", "TensileLibrary.dat", "Kernels.so-000-gfx90a.hsaco.bak", False),
    ],
)
def test_files_that_the_library_would_not_read_do_not_count(
    kernel_directories, name, index, kernels, empty_subdirectory
):
    require_loaded(name)
    if empty_subdirectory or "/" in index:
        (kernel_directories / name / "gfx90a").mkdir()
    for file in (index, kernels):
        (kernel_directories / name / file).write_text("kernels")
    assert gc.explain_arch("gfx90a").skipped[name] == "no gfx90a kernels"


def test_a_generic_target_needs_kernels_for_all_its_members(kernel_directories):
    require_loaded("rocblas")
    (kernel_directories / "rocblas/TensileLibrary.dat").write_text("kernels")
    for member in ["gfx1200", "gfx1201"]:
        assert "rocblas" in gc.explain_arch("gfx12-generic").skipped
        (kernel_directories / f"rocblas/Kernels.so-000-{member}.hsaco").write_text("kernels")
    assert gc.explain_arch("gfx12-generic").backend == "rocblas"


def unpacked(binary):
    """Return the start of the binary's offload bundle if that is compressed, or else the binary."""
    header = re.search(rb"(?s)CCOB[\x01-\x03]\x00\x01\x00.{12,24}?(?=\x28\xb5\x2f\xfd)", binary)
    if not header:
        return binary
    zstd, frame = ctypes.CDLL("libzstd.so.1"), binary[header.end() :]  # as ROCm does
    size = zstd.ZSTD_findFrameCompressedSize(frame, ctypes.c_size_t(len(frame)))
    plain = ctypes.create_string_buffer(zstd.ZSTD_getFrameContentSize(frame, ctypes.c_size_t(size)))
    zstd.ZSTD_decompress(plain, ctypes.c_size_t(len(plain)), frame, ctypes.c_size_t(size))
    return plain.raw[:4096]


@pytest.mark.usefixtures("kernel_directories")
def test_our_kernel_serves_the_targets_in_its_binary():
    require_loaded("hip")
    assert gc.explain_arch("gfx600").skipped["hip"] == "not built for gfx600"
    binary = unpacked(Path(BACKENDS["hip"]["path"]).read_bytes())
    target = rb"amdhsa--(gfx[0-9a-f]+(?:(?:-\d)?-generic)?(?::\w+[+-])*)"
    targets = set(re.findall(target, binary))
    assert {gc.explain_arch(target.decode()).backend for target in targets} == {"hip"}
