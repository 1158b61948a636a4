"""float64, int8 and FP8, the scales and amax, and our own conversions."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from gpu_support import needs_hardware
from harness import ACTIVATIONS, DTYPES, FLOAT8, FNUZ, OCP, poisoned

FLOAT8_PAIRS = [*itertools.product(OCP, OCP), *itertools.product(FNUZ, FNUZ)]


def linear_layer(harness, a_dtype, b_dtype=None, m=32, n=48, k=64):
    """Return aligned operands with k contiguous, as the libraries need for 8-bit inputs."""
    return harness.random((m, k), a_dtype), harness.random((n, k), b_dtype or a_dtype).T


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_float64_is_correct(each_backend, activation):
    random, (a, b) = each_backend.random, linear_layer(each_backend, np.float64, m=33, k=45)
    each_backend.check(a, b, alpha=0.1, activation=activation)
    c, bias = random((33, 48), np.float64), random(48, np.float64)
    each_backend.check(a, b, c=c, alpha=0.1, beta=0.3, bias=bias, activation=activation, out=c)


def test_int8_gives_exact_int32(each_backend):
    a, b = linear_layer(each_backend, np.int8)
    each_backend.check(a, b)
    c, bias = each_backend.random((32, 48), np.int32), each_backend.random(48, np.int32)
    each_backend.check(a, b, c=c, alpha=-3, beta=2, out=c)
    each_backend.check(a, b, c=c, alpha=2, beta=-1, bias=bias, activation="relu")


@pytest.mark.parametrize("out_dtype", DTYPES)
def test_int8_is_dequantized(each_backend, out_dtype):
    a, b = linear_layer(each_backend, np.int8)
    scales = {"scale_a": each_backend.scales(32) / 128, "scale_b": each_backend.scales(48) / 128}
    bias = each_backend.random(48, out_dtype)
    each_backend.check(a, b, bias=bias, activation="gelu", out_dtype=out_dtype, **scales)


def test_int8_sums_beyond_the_precision_of_float32(any_problem):
    a, b = np.full((4, 4100), -127, np.int8), np.full((4, 4100), -127, np.int8).T
    a[0], b[:, 0], a[:, 1] = -128, -128, 2
    any_problem.check(a, b)


@needs_hardware
def test_int32_wraps(any_problem):
    extremes = np.full((4, 140_000), -128, np.int8)
    any_problem.check(extremes, extremes.T)
    any_problem.check(*linear_layer(any_problem, np.int8), alpha=2**30 + 1)


@needs_hardware
@pytest.mark.parametrize("k", [131_068, 131_071, 131_072, 300_001])
@pytest.mark.parametrize("out_dtype", [np.float32, ml_dtypes.bfloat16])
def test_int8_sums_beyond_int32_give_the_right_float(any_problem, k, out_dtype):
    a, b = np.full((4, k), -128, np.int8), np.full((4, k), -128, np.int8).T
    b[:, 1], b[:, 2] = 127, any_problem.random(k, np.int8)
    out = poisoned((4, 4), out_dtype)
    any_problem.run(a, b, out)
    exact = a.astype(np.int64) @ b
    np.testing.assert_array_equal(out, exact.astype(np.float32).astype(out_dtype))


@needs_hardware
@pytest.mark.parametrize("order", "CF")
def test_int8_sums_beyond_int32_get_the_whole_epilogue(any_problem, order):
    m, n = (3, 2) if any_problem.memory == "host" else (59, 33)  # past a tile of our kernel
    a = any_problem.rng.integers(100, 128, (2, m, 170_001), np.int8)
    b = any_problem.rng.integers(-128, -100, (170_001, n), np.int8)
    out, amax = poisoned((2, m, n), np.float32).copy(order), poisoned(1, np.float32)
    scales = {"scale_a": -any_problem.scales(m) / 2**30, "scale_b": any_problem.scales(n)}
    bias = any_problem.random(n)
    any_problem.check(a, b, out, bias=bias, activation="relu", amax=amax, **scales)


@pytest.mark.parametrize(("a_dtype", "b_dtype"), FLOAT8_PAIRS)
def test_float8_inputs_are_correct(each_backend, a_dtype, b_dtype):
    a, b = linear_layer(each_backend, a_dtype, b_dtype)
    each_backend.check(a, b, out_dtype=np.float32)
    bias = each_backend.random(48, ml_dtypes.bfloat16)
    each_backend.check(
        a, b, scale_a=each_backend.scales(), scale_b=each_backend.scales(1), bias=bias
    )


@pytest.mark.parametrize("dtype", [np.float64, np.float16, OCP[0], FNUZ[0]])
@pytest.mark.parametrize(
    ("a_scales", "b_scales"), [(32, 48), ((32, 1), ()), ((), (1, 48)), ((2, 32, 1), (2, 1, 1))]
)
def test_scales_apply_per_row_column_and_batch(each_backend, dtype, a_scales, b_scales):
    a, b = each_backend.random((2, 32, 64), dtype), each_backend.random((2, 48, 64), dtype).mT
    scales = each_backend.scales
    each_backend.check(a, b, alpha=0.5, scale_a=scales(a_scales), scale_b=scales(b_scales))


@pytest.mark.parametrize(
    ("dtype", "out_dtype"),
    [(np.float64, np.float64), (np.float16, OCP[1]), *((dtype, dtype) for dtype in FLOAT8)],
)
def test_amax_is_taken_before_scale_out(each_backend, dtype, out_dtype):
    a, b = linear_layer(each_backend, dtype)
    for stale in (np.nan, 1e30):
        amax, scale_out = np.full(1, stale, np.float32), np.array(20, np.float32)
        each_backend.check(a, b, scale_out=scale_out, amax=amax, out_dtype=out_dtype)


@pytest.mark.parametrize(("m", "k"), [(0, 4), (4, 0)])
def test_amax_of_nothing_is_zero(any_problem, m, k):
    amax = poisoned((), np.float32)
    any_problem.check(any_problem.random((m, k)), any_problem.random((k, 4)), amax=amax)
    assert amax == 0


def test_gelu_is_correct_far_from_zero(own_code):
    values = np.float32([-1e30, -1e6, -100, -10.5, -10, -5, -1e-30, 0, 5, 100, 1e6, 1e30])
    out = poisoned((values.size, 1), np.float32)
    own_code.run(values[:, None], np.ones((1, 1), np.float32), out, activation="gelu")
    np.testing.assert_allclose(out[:, 0], ACTIVATIONS["gelu"](values.astype(float)), 1e-4, 1e-35)


def test_tf32_is_off_by_default(each_backend):
    a, b = linear_layer(each_backend, np.float32, m=64, n=64)
    each_backend.check(a, b, allow_tf32=True)
    each_backend.check(a, b)


def converted(harness, values, dtype):
    out = np.full((values.size, 1), 123, dtype)
    harness.run(values.reshape(-1, 1), np.ones((1, 1), values.dtype), out)
    return out.ravel().astype(np.float32)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, *FLOAT8])
@np.errstate(all="ignore")
def test_our_conversions_are_exact(own_code, dtype):
    size = np.dtype(dtype).itemsize
    every_value = np.arange(256**size, dtype=f"u{size}").view(dtype)
    exact = every_value.astype(np.float32)
    np.testing.assert_array_equal(converted(own_code, every_value, np.float32), exact)

    ties = exact[:-1] + (exact[1:] - exact[:-1]) / 2
    edges = np.float32([65519.996, 65520, np.finfo(np.float32).max, np.inf, -np.inf, -1e-30])
    values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), edges])
    largest = float(ml_dtypes.finfo(dtype).max) if dtype in FLOAT8 else np.inf
    expected = np.clip(values, -largest, largest).astype(dtype).astype(np.float32)
    np.testing.assert_array_equal(converted(own_code, values, dtype), expected)
