"""Every tile of our GPU kernel, with each way of loading, its edges, and a split k."""

import ml_dtypes
import numpy as np
import pytest
from device_array import DeviceArray
from gpu_support import OWN_KERNEL, require
from harness import FLOAT8, FNUZ, OCP, poisoned

import gemm_core as gc

ELEMENTS = [np.float64, np.float32, np.float16, ml_dtypes.bfloat16, np.int8, OCP[0]]

# Plans are cached by problem, so each variant has a number of rows of its own.
VARIANTS = {("large", 1): 132, ("large", 3): 136, ("thin", 1): 36, ("thin", 3): 40}


@pytest.fixture(params=VARIANTS, ids="{0[0]}-{0[1]}".format)
def rows(request, gpu, monkeypatch):
    """Select a variant of the kernel, and return an m that ends inside a later tile."""
    tile, parts = request.param
    gpu.backend = require(OWN_KERNEL[gpu.memory])
    monkeypatch.setenv("GEMM_CORE_KERNEL_TILE", tile)
    monkeypatch.setenv("GEMM_CORE_KERNEL_PARTS", str(parts))
    return VARIANTS[request.param]


def ragged_depth(rows, dtype):
    """Return a k of two of the tile's steps, plus a part that ends inside a chunk."""
    step_bytes = 128 if rows > 128 else 512
    return 2 * step_bytes // (2 if dtype in FLOAT8 else np.dtype(dtype).itemsize) + 3


def operand(gpu, lines, depth, dtype, layout):
    """Return a [lines, depth] array, surrounded by values that would spoil any sum."""
    filler = 127 if dtype == np.int8 else np.nan
    buffer = np.full((-(-max(lines, depth) // 16) * 16 + 16,) * 2, filler, dtype)
    view = {
        "k-major": buffer[:lines, :depth],
        "line-major": buffer[:depth, :lines].T,
        "unaligned": buffer[:lines, 1 : depth + 1],
        "reversed": buffer[:depth, :lines].T[::-1, ::-1],
    }[layout]
    view[...] = gpu.random((lines, depth), dtype)
    return view


@pytest.mark.parametrize("dtype", ELEMENTS)
@pytest.mark.parametrize(
    ("a_layout", "b_layout"),
    [("k-major", "line-major"), ("line-major", "k-major"), ("unaligned", "reversed")],
)
def test_each_way_of_loading_is_correct(gpu, rows, dtype, a_layout, b_layout):
    k = ragged_depth(rows, dtype)
    gpu.check(operand(gpu, rows, k, dtype, a_layout), operand(gpu, 20, k, dtype, b_layout).T)


@pytest.mark.parametrize("dtype", [np.float64, ml_dtypes.bfloat16, np.int8])
@pytest.mark.parametrize(("extra_columns", "order"), [(0, "C"), (1, "C"), (0, "F")])
def test_the_whole_epilogue_is_correct(gpu, rows, dtype, extra_columns, order):
    """The result is written in runs of columns, in single columns, and transposed."""
    n, k = rows + extra_columns, ragged_depth(rows, dtype)
    wide = np.float64 if dtype == np.float64 else np.float32
    out = gpu.random((rows, n), np.float64 if dtype == np.float64 else np.float16).copy(order)
    gpu.check(
        operand(gpu, rows, k, dtype, "k-major"),
        operand(gpu, n, k, dtype, "k-major").T,
        out=out,
        c=out,
        alpha=2.0**-16 if dtype == np.int8 else 0.125,
        beta=-0.5,
        bias=gpu.random(n, wide),
        activation="gelu",
        scale_a=gpu.scales((rows, 1)),
        scale_b=gpu.scales((1, n)),
        scale_out=gpu.scales(1),
        amax=poisoned(1, np.float32),
    )


def test_broadcast_batches_are_correct(gpu, rows):
    k = ragged_depth(rows, np.float16)
    a, b = gpu.random((2, 1, rows, k), np.float16), gpu.random((2, k, 8), np.float16)
    gpu.check(a, b, c=gpu.random((2, rows, 8)), beta=1, scale_a=gpu.scales((2, 1, rows, 1)))


@pytest.mark.parametrize(("a_dtype", "b_dtype"), [OCP, FNUZ])
def test_each_fp8_operand_has_its_own_encoding(gpu, rows, a_dtype, b_dtype):
    a, b = gpu.random((rows, 144), a_dtype), gpu.random((12, 144), b_dtype).T
    gpu.check(a, b, out_dtype=b_dtype, scale_out=gpu.scales(1))


def test_an_empty_k_still_applies_the_epilogue(gpu, rows):
    gpu.check(gpu.random((rows, 0)), gpu.random((0, 8)), bias=gpu.random(8), activation="relu")


@pytest.mark.parametrize(
    ("variable", "value", "rule"),
    [("TILE", "huge", "large or thin, not huge"), ("PARTS", "2x", "from 1 to 64, not 2x")],
)
def test_a_bad_variable_is_named(gpu, monkeypatch, variable, value, rule):
    monkeypatch.setenv(f"GEMM_CORE_KERNEL_{variable}", value)
    a, out = (DeviceArray(gpu.random((59, 59)), gpu.memory) for _ in range(2))
    with pytest.raises(gc.BackendError, match=f"GEMM_CORE_KERNEL_{variable} must be {rule}"):
        gc.matmul(a, a, out=out, backend=require(OWN_KERNEL[gpu.memory]))
