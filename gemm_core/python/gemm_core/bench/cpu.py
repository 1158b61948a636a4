"""Benchmarks the CPU back end against NumPy, and its 16- and 8-bit types against its float32."""

import functools
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

import gemm_core as gc
from gemm_core.bench.comparison import Comparison, Settings, check_error

np = import_module("numpy")

SHAPES = ((2048, 2048, 2048), (267, 4096, 4096))
TOLERANCES = {"float64": 1e-13, "float32": 2e-5, "float16": 2e-3, "bfloat16": 1e-2, "int8": 0.0}
# An idle OpenBLAS thread spins for up to 2^28 cycles, which would slow the other OpenBLAS in the
# process.
SPIN_SECONDS = 0.15


def _microseconds(call: Callable[[], object]) -> float:
    time.sleep(SPIN_SECONDS)
    call()  # wakes the threads
    start = time.perf_counter()
    call()
    call()
    return (time.perf_counter() - start) * 1e6 / 2


def _timer(matmul: Any, dtype: str, m: int, n: int, k: int) -> Callable[[], float]:
    """Check `matmul` on random m x n x k data, and return a function that times it in us."""
    rng = np.random.default_rng(0)
    if dtype == "int8":
        x, w = (rng.integers(-128, 128, (size, k), np.int8) for size in (m, n))
        out = np.full((m, n), -1, np.int32)
    else:
        stored = import_module("ml_dtypes").bfloat16 if dtype == "bfloat16" else dtype
        x, w = (rng.standard_normal((size, k), np.float32).astype(stored) for size in (m, n))
        out = np.full((m, n), np.nan, stored)
    call = functools.partial(matmul, x, w.T, out=out)
    call()
    expected = x.astype(np.float64) @ w.T.astype(np.float64)
    error = np.linalg.norm(out.astype(np.float64) - expected) / np.linalg.norm(expected)
    check_error(f"{dtype} on the CPU", float(error), TOLERANCES[dtype])
    return functools.partial(_microseconds, call)


def measure_cpu(settings: Settings) -> Iterator[Comparison]:
    for shape in SHAPES:
        m, n, k = map(settings.size, shape)
        timers = {dtype: _timer(gc.matmul, dtype, m, n, k) for dtype in TOLERANCES}
        for dtype in ("float64", "float32"):
            timers[f"NumPy {dtype}"] = _timer(np.matmul, dtype, m, n, k)
        times = settings.medians(timers)
        for dtype, peer, target in (
            ("float64", "NumPy float64", 0.95),
            ("float32", "NumPy float32", 0.95),
            ("float16", "float32", 0.6),
            ("bfloat16", "float32", 0.6),
            ("int8", "float32", 0.3),
        ):
            yield Comparison(f"{dtype} {m}x{n}x{k}", "cpu", times[dtype], peer, times[peer], target)
