"""NaN and infinity reach the result and amax alike on every back end, and with every kernel."""

import ml_dtypes
import numpy as np
import pytest
from gpu_support import is_emulated, needs_hardware, whole_numbers
from harness import ACTIVATIONS, DTYPES, FLOAT8, FNUZ, OCP, reference

from conftest import AVAILABLE
from gemm_core._constants import BACKEND_MEMORIES
from gemm_core._device import Buffer, Device
from gemm_core.tune import c_api
from gemm_core.tune.candidates import Candidate

BFLOAT16 = ml_dtypes.bfloat16
every_activation = pytest.mark.parametrize("activation", ACTIVATIONS)


def layer(rng, dtype, m=32, n=48, k=64):
    """Return operands with a NaN in one row of `a`, facing a 0, and a negative NaN in `b`."""
    a, b = whole_numbers(rng, (m, k), dtype), whole_numbers(rng, (n, k), dtype).T
    a[m // 2, 7], b[7], b[9, n - 1] = np.nan, 0, -np.nan
    return a, b


@np.errstate(all="ignore")
def expected(a, b, dtype, **options):
    value = reference(a, b, **options)[0]
    if dtype in FLOAT8:
        largest = float(ml_dtypes.finfo(dtype).max)
        return np.clip(value, -largest, largest)
    return value


def assert_same(out, value):
    """Assert that NaN and infinity match. Other tests check the precision of the rest."""
    np.testing.assert_allclose(out.astype(float), value, rtol=0.13, atol=0.01)


def check(harness, a, b, dtype, amax=None, **options):
    out = np.zeros((a.shape[0], b.shape[1]), dtype)
    harness.run(a, b, out, amax=amax, **options)
    assert_same(out, expected(a, b, dtype, **options))


@every_activation
@pytest.mark.parametrize("dtype", [np.float64, *DTYPES])
def test_a_nan_in_any_operand_reaches_out(each_backend, rng, dtype, activation):
    a, b = layer(rng, dtype)
    check(each_backend, a, b, dtype, activation=activation)
    c, bias = whole_numbers(rng, (32, 48), dtype), whole_numbers(rng, 48, dtype)
    c[1, 2], bias[3], c[2, 4], c[2, 5] = np.nan, np.nan, np.inf, -np.inf
    check(each_backend, a, b, dtype, c=c, beta=1, bias=bias, activation=activation)


@every_activation
@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [(np.float32,) * 2, (OCP[0],) * 2, (FNUZ[0],) * 2, (OCP[0], BFLOAT16)]
)
def test_a_nan_reaches_amax(each_backend, rng, dtype, out_dtype, activation):
    amax = np.zeros(1, np.float32)
    check(each_backend, *layer(rng, dtype), out_dtype, amax=amax, activation=activation)
    assert np.isnan(amax)


@pytest.mark.parametrize("dtype", [np.float64, *DTYPES, OCP[0]])
@pytest.mark.parametrize(("n", "padding"), [(48, 0), (48, 16), (47, 0), (47, 2)])
def test_relu_reaches_all_of_a_padded_batch_and_no_more(each_backend, rng, dtype, n, padding):
    a, b = whole_numbers(rng, (3, 5, 32), dtype), whole_numbers(rng, (3, n, 32), dtype).mT
    around = np.full((3, 5 + padding, n + padding), -1, dtype)
    each_backend.check(a, b, out=around[:, :5, :n], activation="relu")


@pytest.mark.parametrize("pair", [OCP, FNUZ])
def test_an_fp8_result_saturates_an_infinity_and_keeps_a_nan(each_backend, rng, pair):
    bias = np.zeros(48, BFLOAT16)
    bias[:2] = np.inf, -np.inf
    for out_dtype in pair:
        check(each_backend, *layer(rng, pair[0]), out_dtype, bias=bias)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("m", [1, 32])
@pytest.mark.parametrize("zero", [0.0, 1e-60])
def test_a_factor_of_zero_hides_no_nan(each_backend, rng, dtype, m, zero):
    a, b = whole_numbers(rng, (m, 64), dtype), whole_numbers(rng, (64, 48), dtype)
    b[9, 47] = np.nan
    check(each_backend, a, b, dtype, alpha=zero)
    c = whole_numbers(rng, (m, 48), dtype)
    c[0, 1] = np.nan
    for factors in ({"alpha": zero, "beta": 2}, {"alpha": 2, "beta": zero}):
        out = c.copy()
        each_backend.run(a, b, out, c=out, **factors)
        assert_same(out, expected(a, b, dtype, c=c, **factors))


@pytest.mark.parametrize("dtype", [OCP[0], FNUZ[0]])
def test_a_scale_of_zero_hides_no_nan(each_backend, rng, dtype):
    scales = {"scale_a": np.zeros(1, np.float32), "scale_b": np.ones(1, np.float32)}
    check(each_backend, *layer(rng, dtype), BFLOAT16, **scales)


def buffer_of(device, array):
    strides = [step // array.itemsize for step in array.strides]
    buffer = Buffer(device, array.dtype.name, array.shape, strides)
    buffer.write_from(array.ctypes.data)
    return buffer


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize(
    ("dtype", "out_dtype", "with_amax"),
    [
        *((dtype, dtype, False) for dtype in DTYPES),
        *((OCP[0], dtype, False) for dtype in (BFLOAT16, *OCP)),
        (OCP[0], OCP[0], True),
    ],
)
@pytest.mark.parametrize(
    "shape",
    [
        (1, 64, 256),
        (33, 47, 61),
        pytest.param((16, 64, 4096), marks=needs_hardware),
        pytest.param((272, 256, 512), marks=needs_hardware),
    ],
)
@pytest.mark.parametrize("backend", AVAILABLE)
def test_every_kernel_that_tuning_can_choose_keeps_a_nan(
    rng, backend, shape, dtype, out_dtype, with_amax, activation
):
    if backend == "cpu" and shape[2] > 256:
        pytest.skip("these shapes are for the GPU libraries' other kernels")
    device = Device(BACKEND_MEMORIES[backend], 0)
    a, b = layer(rng, dtype, *shape)
    a[0] = whole_numbers(rng, shape[2], dtype)
    arrays = {"a": a, "b": b, "out": np.zeros(shape[:2], out_dtype)}
    arrays["bias"] = np.zeros(shape[1], BFLOAT16 if dtype in FLOAT8 else dtype)
    arrays["bias"][1:3] = np.inf, -np.inf
    if with_amax:
        arrays["amax"] = np.zeros(1, np.float32)
    buffers = {name: buffer_of(device, array) for name, array in arrays.items()}
    options = {"beta": 0, "activation": activation, "allow_tf32": False}
    arguments = c_api.arguments_for(buffers | options, backend)
    value = expected(a, b, out_dtype, bias=arrays["bias"], activation=activation)
    try:
        solutions = c_api.list_solutions(arguments)
    except c_api.RefusedError as reason:
        pytest.skip(f"{backend}: {reason}")

    ran = 0
    for settings in solutions[: 2 if is_emulated else None]:
        outputs = [name for name in ("out", "amax") if name in buffers]
        for name in outputs:
            buffers[name].fill(bytes(64))
        try:
            c_api.CandidatePlan(arguments, Candidate(backend, settings)).run(arguments)
        except c_api.RefusedError:
            continue
        for name in outputs:
            buffers[name].read_into(arrays[name].ctypes.data)
        for kind in (np.isnan, np.isinf):
            assert np.array_equal(kind(arrays["out"]), kind(value)), settings
        assert np.isnan(arrays.get("amax", np.nan)), settings
        ran += 1
    assert ran
