"""Every solution that a back end lists computes the product, and the reference would notice."""

import ctypes
import random

import ml_dtypes
import numpy as np
import pytest
from gpu_support import is_emulated
from harness import FLOAT8, assert_close
from tuning_support import float32, once_is_enough

import gemm_core as gc
from conftest import AVAILABLE
from gemm_core._constants import BACKEND_MEMORIES, DTYPES, HOST
from gemm_core._device import Device
from gemm_core.shapes import Shape, operands
from gemm_core.tune import c_api, measure_worker
from gemm_core.tune.candidates import Candidate
from gemm_core.tune.reference import Reference, bits_type, decode, limits_of

SHAPES = [
    Shape(17, 160, 272, col_b=True),
    Shape(144, 136, 264, batch=2, col_a=True, bias=True, activation="gelu", with_c=True),
    float32(130, 144, 300, col_b=True, bias=True, activation="relu"),
    Shape(40, 144, 1100, dtype_a="int8", dtype_b="int8", dtype_d="int32", col_b=True),
]


def dtype_called(name):
    return np.dtype(getattr(ml_dtypes, name, name))


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("backend", AVAILABLE)
def test_each_listed_solution_is_right(backend, shape):
    measure_worker.prepare(BACKEND_MEMORIES[backend], 0, shape, 0)
    listed = measure_worker.solutions(backend)
    if not listed and shape.dtype_a == "int8":
        pytest.skip(measure_worker.describe(Candidate(backend)))
    assert listed[0] == ""
    assert len(set(listed)) == len(listed)
    assert len(listed) > 1 or backend == "cublas"
    ran = 0
    for settings in random.Random(0).sample(listed, min(len(listed), 4 if is_emulated else 40)):
        trial = measure_worker.measure(Candidate(backend, settings), float("inf"), float("inf"))
        assert trial.status == "ok" or (trial.status, backend) == ("refused", "cublaslt"), settings
        ran += trial.status == "ok"
    assert ran


@pytest.mark.parametrize("backend", AVAILABLE)
@pytest.mark.parametrize(
    "settings",
    ["later=1", "bare", "kernel=x", "kernel=2000000000", "parts=0", "side=3", "triton=x"],
)
def test_settings_that_were_never_listed_are_refused(backend, settings):
    measure_worker.prepare(BACKEND_MEMORIES[backend], 0, SHAPES[0], 0)
    assert isinstance(measure_worker.describe(Candidate(backend, settings)), str)


def test_a_solution_needs_its_back_end():
    call = operands(SHAPES[0], Device(HOST, 0))
    with pytest.raises(ValueError, match="backend is required"):
        c_api.list_solutions(c_api.arguments_for(call, None))


@once_is_enough
@pytest.mark.parametrize("dtype", [*FLOAT8, ml_dtypes.bfloat16, np.float16])
def test_bits_decode_as_ml_dtypes_has_them(dtype):
    name, limits = np.dtype(dtype).name, ml_dtypes.finfo(dtype)
    bits = np.arange(256 ** np.dtype(dtype).itemsize).astype(bits_type(name))
    with np.errstate(invalid="ignore"):
        expected = bits.view(dtype).astype(np.float32)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(decode(bits, name)), finite)
    np.testing.assert_array_equal(decode(bits, name)[finite], expected[finite])
    assert limits_of(name).epsilon == float(limits.eps)
    assert limits_of(name).largest == pytest.approx(float(limits.max), rel=0.01)


def random_shape(chance):
    inputs = chance.choice([name for name in DTYPES if name != "int32"])
    results = {"float64": ["float64"], "int8": ["int32", "float32"]}
    out = chance.choice(results.get(inputs, ["float32", "float16", "bfloat16", "float8_e4m3fn"]))
    scales = [None] if out == "int32" else [None, "scalar", "vector"]
    m, n, k = (chance.choice([1, 7, 64, 130]) for _ in "mnk")
    return Shape(
        m, n, k, chance.choice([1, 1, 5]), inputs, inputs, out,
        **{name: chance.random() < 0.5 for name in ("col_a", "col_b", "bias", "with_c")},
        activation=chance.choice([None, "relu", "relu" if out == "int32" else "gelu"]),
        scale_a=chance.choice(scales), scale_b=chance.choice(scales),
        ld_a=chance.choice([None, 140]), ld_d=chance.choice([None, 133]),
        stride_b=chance.choice([None, 0]),
    )  # fmt: skip


def as_array(buffer):
    dtype = dtype_called(buffer.dtype)
    memory = (ctypes.c_char * buffer.size).from_address(buffer.address)
    return np.ndarray(
        buffer.shape, dtype, memory, 0, [step * dtype.itemsize for step in buffer.strides]
    )


@once_is_enough
@pytest.mark.parametrize("seed", range(60))
def test_the_reference_takes_a_right_result_and_finds_one_wrong_element(seed):
    chance = random.Random(seed)
    shape = random_shape(chance)
    call = operands(shape, Device(HOST, 0))
    reference = Reference(shape, call)
    reference.poison_result()
    gc.matmul(**call)
    arrays = {name: as_array(value) for name, value in call.items() if hasattr(value, "address")}
    out = arrays.pop("out")
    assert_close(out, **arrays, beta=call["beta"], activation=shape.activation)
    assert reference.mismatch() is None

    place = tuple(chance.randrange(length) for length in out.shape)
    right = float(out[place])
    out[place] = -right if abs(right) > 50 else right + 200
    assert f"row {place[-2]}, column {place[-1]} " in reference.mismatch()
