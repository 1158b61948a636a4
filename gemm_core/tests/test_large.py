"""Offsets past 2^31, dimensions in the millions, and problems that span several blocks."""

import mmap

import numpy as np
import pytest
from gpu_support import needs_hardware
from harness import OCP, assert_close, poisoned

import gemm_core as gc

pytestmark = needs_hardware


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize(("m", "n", "k"), [(2_100_001, 1, 2), (1, 2_100_001, 2), (2, 2, 1_100_001)])
def test_dimensions_in_the_millions_are_correct(any_problem, dtype, m, n, k):
    a, b = (any_problem.rng.integers(-2, 3, shape).astype(dtype) for shape in [(m, k), (k, n)])
    out = poisoned((m, n), np.float32)
    any_problem.run(a, b, out, activation="relu")
    assert np.array_equal(out, np.maximum(a.astype(np.float32) @ b.astype(np.float32), 0))


@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_blocks_large_enough_for_threads_are_correct(own_code, dtype):
    for m, n, k in [(800, 800, 8), (66, 600, 1000)]:
        a, b = own_code.random((m, k), dtype), own_code.random((k, n + 1), dtype)[:, 1:]
        own_code.check(a, b, amax=poisoned(1, np.float32), out_dtype=np.float32)


def test_a_batch_beyond_the_limit_of_a_grid_is_correct(any_problem):
    any_problem.check(any_problem.random((70_000, 2, 3)), any_problem.random((70_000, 3, 2)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8, OCP[0]])
@pytest.mark.parametrize(
    ("m", "n", "k"), [(2100, 70, 9), (70, 2100, 9), (66, 67, 1100), (3, 600, 600)]
)
def test_partial_last_blocks_are_correct(own_code, dtype, m, n, k):
    a, b = own_code.random((m, k), dtype), own_code.random((n, k), dtype).T
    c, amax = own_code.random((m, n)), poisoned(1, np.float32)
    scales = {"scale_a": own_code.scales(m), "scale_b": own_code.scales(n)}
    own_code.check(a, b, c=c, beta=2, bias=own_code.random(n), amax=amax, out=c, **scales)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize("far_axis", [0, 1, 2])
def test_host_offsets_past_32_bits_are_correct(rng, dtype, far_axis):
    """Only the touched pages take memory. The GPU tests have a similar case."""

    def spread_out(values):
        steps = [64, 8, 1]
        steps[far_axis] = 2**30 + 1000
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
        try:
            pages = mmap.mmap(-1, 5 * 2**30 * values.itemsize, flags)
        except OSError as error:
            pytest.skip(f"no address space: {error}")
        view = np.ndarray(values.shape, values.dtype, pages, 0, np.multiply(steps, values.itemsize))
        view[...] = values
        return view

    a, b = (spread_out(rng.integers(-9, 9, (5, 5, 5)).astype(dtype)) for _ in range(2))
    out = spread_out(poisoned((5, 5, 5), np.int32 if dtype == np.int8 else dtype))
    assert_close(gc.matmul(a, b, out=out), a, b)
