"""Failures of the real libraries. Each case runs in its own process, since it may crash."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gpu_support import LIBRARIES, OWN_KERNEL, ExactProblem, in_fresh_process, new_stream, require

import gemm_core as gc


@pytest.fixture
def faults(gpu, tmp_path):
    """Return a function that builds library_faults.c with macros, and returns its environment."""
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    runtime = next(r["path"] for r in gc.info()["runtimes"] if r["memory"] == gpu.memory)

    def build(*macros):
        source, library = Path(__file__).with_name("library_faults.c"), tmp_path / "faults.so"
        defines = [f"-D{macro}" for macro in (*macros, f'RUNTIME="{runtime}"')]
        subprocess.run(["cc", "-shared", "-fPIC", *defines, source, "-o", library], check=True)
        preloads = f"{os.environ.get('LD_PRELOAD', '')} {library}"
        return {"LD_PRELOAD": preloads, "NVTX_INJECTION64_PATH": str(library)}

    return build


def test_no_plugin_can_be_mistaken_for_its_library():
    """rocBLAS would look for its kernel files beside the plugin, and abort."""
    for backend in gc.info()["backends"]:
        assert f"{backend['name']}.so" not in (backend["path"] or "")


def expect_fallback(memory, backend, reasons):
    problem = ExactProblem(memory)
    for _ in range(2):
        record = problem.run()
        assert record.backend == backend, record
        problem.check()
    for skipped, reason in reasons.items():
        with pytest.raises(gc.BackendError, match=f"{skipped}: .*{reason}"):
            problem.run(backend=skipped)


def test_a_heuristic_with_no_answer_falls_back(gpu, gpu_backends, faults):
    fused, plain, _ = gpu_backends
    reasons = {fused: "the heuristic found no kernel: invalid value"}
    in_fresh_process(expect_fallback, gpu.memory, plain, reasons, **faults("NO_ANSWER"))


def test_refused_launches_fall_back(gpu, gpu_backends, faults):
    fused, plain, own = gpu_backends
    reasons = {fused: "LtMatmul: not supported", plain: "(?i:gemm.*ex: .*not.(supp|impl))"}
    environment = faults("REFUSE_FUSED", "REFUSE_PLAIN")
    in_fresh_process(expect_fallback, gpu.memory, own, reasons, **environment)


def test_no_memory_for_a_handle_falls_back(gpu, gpu_backends, faults):
    reasons = dict.fromkeys(gpu_backends[:2], "Malloc: (?i:out ?of ?memory|hipErrorOutOfMemory)")
    in_fresh_process(expect_fallback, gpu.memory, gpu_backends[2], reasons, **faults("NO_MEMORY"))


@pytest.mark.parametrize("files", ["missing", "empty", "unnamed"])
def test_a_library_without_kernel_files_falls_back(gpu, tmp_path, files):
    if gpu.memory != "rocm":
        pytest.skip("only ROCm's libraries read kernel files")
    require("rocblas")
    arch = next(d["arch"] for d in gc.info()["devices"] if d["memory"] == "rocm").split(":")[0]
    if files == "empty":
        (tmp_path / f"TensileLibrary_lazy_{arch}.dat").touch()
        (tmp_path / f"Kernels.so-000-{arch}.hsaco").touch()
    directories = {
        f"{name.upper()}_TENSILE_LIBPATH": "" if files == "unnamed" else str(tmp_path)
        for name in LIBRARIES["rocm"]
    }
    reasons = {"rocblas": f"no {arch} kernels"}
    in_fresh_process(expect_fallback, "rocm", require("hip"), reasons, **directories)


def run_without_our_kernel(memory, library):
    problem = ExactProblem(memory)
    gc.matmul(problem.a, problem.b, out=problem.out, backend=library)
    np.testing.assert_array_equal(problem.out.copy_back(), problem.a.view @ problem.b.view)
    with pytest.raises(gc.BackendError, match=f"{library}: needs our epilogue kernel"):
        problem.run()


def test_a_library_works_alone_without_our_kernel(gpu, tmp_path):
    library = require(LIBRARIES[gpu.memory][1])
    plugin = Path(next(b["path"] for b in gc.info()["backends"] if b["name"] == library))
    (tmp_path / plugin.parent.name).mkdir()
    (tmp_path / plugin.parent.name / plugin.name).symlink_to(plugin)
    in_fresh_process(
        run_without_our_kernel, gpu.memory, library, GEMM_CORE_PLUGIN_PATH=str(tmp_path)
    )


def run_on_streams(memory, backend, count):
    problem = ExactProblem(memory)
    for index in range(count):
        print("stream", index, flush=True)
        problem.run(backend=backend, stream=new_stream(memory))
        problem.check()


def test_memory_stops_growing_with_the_streams(gpu, gpu_backends, faults):
    arguments = run_on_streams, gpu.memory, gpu_backends[0], 15
    before, after = in_fresh_process(*arguments, **faults("COUNT_MEMORY")).stdout.split("stream 12")
    assert "allocated" in before.split("stream 11")[1]
    assert "allocated" not in after


@pytest.mark.parametrize(
    ("variables", "kibibytes"),
    [
        ({"HIPBLASLT_WORKSPACE_SIZE": "1234"}, 1234),
        ({"HIPBLASLT_WORKSPACE_SIZE": "1234", "CUBLASLT_WORKSPACE_SIZE": "0"}, 0),
        ({"HIPBLASLT_WORKSPACE_SIZE": "1M"}, None),
    ],
)
def test_the_workspace_size_can_be_set(gpu, gpu_backends, faults, variables, kibibytes):
    arguments = run_on_streams, gpu.memory, gpu_backends[0], 1
    process = in_fresh_process(*arguments, **variables, **faults("COUNT_MEMORY"))
    if kibibytes is None:
        assert "HIPBLASLT_WORKSPACE_SIZE must be a whole number of KiB, not '1M'" in process.stderr
        kibibytes = {"rocm": 76, "cuda": 32}[gpu.memory] * 1024
    assert f"allocated {kibibytes * 1024 + 256}\n" in process.stdout


def test_markers_reach_a_profiler(gpu, faults):
    arguments = run_on_streams, gpu.memory, require(OWN_KERNEL[gpu.memory]), 1
    environment = faults("PROFILER")
    marked = in_fresh_process(*arguments, GEMM_CORE_ENABLE_MARKER="1", **environment)
    assert [line.split()[0] for line in marked.stdout.splitlines()] == ["stream", "push", "pop"]
    assert "push" not in in_fresh_process(*arguments, **environment).stdout


def call_after_a_fork(memory, we_used_it):
    problem = ExactProblem(memory)
    if we_used_it:
        problem.run()
        problem.check()
    if os.fork() == 0:
        try:
            problem.run()
        except gc.BackendError as error:
            print(error, flush=True)
        finally:
            os._exit(0)
    assert os.wait()[1] == 0
    problem.run()
    problem.check()


@pytest.mark.parametrize("we_used_it", [True, False])
def test_a_forked_child_gets_a_clear_error(gpu, we_used_it):
    runtime = next(r["path"] for r in gc.info()["runtimes"] if r["memory"] == gpu.memory)
    process = in_fresh_process(
        call_after_a_fork, gpu.memory, we_used_it, GEMM_CORE_TEST_RUNTIME=runtime
    )
    assert "fork" in process.stdout
