"""The Python interface on host arrays: results, records and errors."""

import contextlib
import subprocess
import sys
import threading
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from harness import DTYPES, FLOAT8, FNUZ, OCP, assert_close

import gemm_core as gc


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


class Foreign:
    """An array of an unknown library, which supports only DLPack before 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("out_dtype", [None, "float32", np.float16, np.dtype(ml_dtypes.bfloat16)])
def test_the_result_is_allocated(rng, dtype, out_dtype):
    a, b = rng.normal(size=(2, 3, 4)).astype(dtype), rng.normal(size=(4, 5)).astype(dtype)
    result = gc.matmul(a, b, out_dtype=out_dtype)
    assert type(result) is np.ndarray
    assert result.dtype == (dtype if out_dtype is None else out_dtype)
    assert_close(result, a, b)


@pytest.mark.parametrize(
    ("dtype", "options", "expected"),
    [
        (np.float64, {}, np.float64),
        (np.int8, {"activation": "relu"}, np.int32),
        (np.int8, {"scale_a": 0.5}, np.float32),
        (np.int8, {"activation": "gelu"}, np.float32),
        *((dtype, {}, ml_dtypes.bfloat16) for dtype in FLOAT8),
        *((np.float16, {"out_dtype": dtype}, dtype) for dtype in FLOAT8),
    ],
)
def test_the_result_has_the_default_or_requested_type(dtype, options, expected):
    a, b = ones(2, 6, dtype=dtype), ones(6, 4, dtype=dtype)
    result = gc.matmul(a, b, **options)
    assert result.dtype == expected
    assert (result == 6 * options.get("scale_a", 1)).all()


def test_scales_may_be_numbers():
    amax = ones(1)
    result = gc.matmul(ones(3), ones(3, 1), scale_a=2, scale_b=0.25, scale_out=10.0, amax=amax)
    assert (result.item(), amax.item()) == (15, 1.5)


def test_ml_dtypes_arrays_work_off_the_fast_path():
    padded = np.zeros(3, [("value", ml_dtypes.bfloat16), ("padding", np.uint8)])["value"]
    with pytest.raises(ValueError, match=r"a cannot be shared through DLPack: .*multiple"):
        gc.matmul(padded, padded)


def test_any_dlpack_array_is_an_operand():
    out = ones(2, 4)
    gc.matmul(Foreign(ones(2, 3)), Foreign(ones(3, 4)), out=Foreign(out))
    assert (out == 3).all()


def test_explain_runs_nothing_and_records_nest():
    out = ones(2, 4)
    with gc.record() as outer:
        assert gc.explain(ones(2, 3), ones(3, 4), out=out) == gc.Explanation("cpu", {})
        gc.matmul(ones(2), ones(2))
        with gc.record() as inner:
            gc.matmul(ones(2), ones(2))
    gc.matmul(ones(2), ones(2))
    assert (out == 1).all()
    assert [call.backend for call in outer] == ["cpu", "cpu"]
    assert len(inner) == 1


def inputs(dtype):
    return {"a": ones(2, 3, dtype=dtype), "b": ones(3, 4, dtype=dtype)}


class Metres(np.ndarray):
    def __array_ufunc__(self, *arguments, **options):
        return NotImplemented


SQUARE = ones(4, 4)
INTEGERS = {**inputs(np.int8), "out_dtype": "int32"}
BAD_VALUES = [
    ({"a": ones()}, "a must have at least one dimension"),
    ({"b": ones(5, 4)}, r"a has shape \(2, 3\) and b \(5, 4\), but their inner lengths"),
    ({"a": ones(2, 2, 3), "b": ones(3, 3, 4)}, "batch axes must broadcast"),
    ({"a": ones(2, 3, dtype=np.complex64)}, "a must be float64, float32, float16, bfloat16, FP8"),
    ({"b": ones(3, 4, dtype=np.uint16)}, "b must be float64, float32"),
    ({"a": ones(2, 3, dtype=ml_dtypes.float8_e4m3)}, "a (cannot be shared|must be float64)"),
    ({"a": ones(2, 3, dtype=OCP[0]), "b": ones(3, 4, dtype=FNUZ[0])}, "both OCP or both FNUZ"),
    (inputs(np.int32), "a is int32, but must be int8 or of a floating-point type"),
    ({"out_dtype": np.float64}, "out is float64, but must be float32, .* when a is float32"),
    ({"bias": ones(4, dtype=np.int32)}, "bias is int32, but must be float32, .* when out is"),
    ({**inputs(np.float64), "bias": ones(4)}, "bias is float32, but must be float64 when a is"),
    ({**inputs(np.int8), "out_dtype": "int8"}, "out is int8, but must be int32, float32"),
    ({**inputs(np.int8), "bias": ones(4)}, "bias is float32, but must be int32 when out is int32"),
    ({**inputs(np.int8), "alpha": 0.5}, "alpha must be a whole number that fits in int32"),
    ({**inputs(np.int8), "alpha": 2**31}, "alpha must be a whole number"),
    ({**INTEGERS, "c": ones(4, dtype=np.int32), "beta": np.nan}, "beta must be a whole number"),
    ({**INTEGERS, "activation": "gelu"}, "activation gelu needs a floating-point out"),
    ({**INTEGERS, "scale_b": 2}, "scale_b needs a floating-point out"),
    ({**INTEGERS, "amax": ones(1)}, "amax needs a floating-point out"),
    ({"scale_a": ones(4)}, r"scale_a has shape \(4,\), but must hold one value, have shape \(2,\)"),
    ({"scale_b": ones(2, 4)}, r"scale_b has shape \(2, 4\), .* or broadcast to \(1, 4\)"),
    ({"scale_out": ones(2)}, "scale_out has shape .*, but must hold one value"),
    ({"scale_a": ones(dtype=np.float16)}, "scale_a is float16, but must be float32"),
    ({"amax": np.broadcast_to(ones(1), 1)}, "amax must be writable"),
    ({"amax": SQUARE[1, :1], "out": SQUARE[:2]}, "out must not overlap amax"),
    ({"amax": SQUARE[0, :1], "scale_out": SQUARE[0, :1]}, "amax must not overlap scale_out"),
    ({"a": ones(2, 3, dtype="u1,f4")["f1"]}, "a cannot be shared through DLPack"),
    ({"a": ones(2, 3, dtype=">f4")}, "a cannot be shared through DLPack"),
    ({"b": ones(3, 4, dtype=np.float16)}, "a is float32 and b float16"),
    ({"a": np.zeros(25, np.uint8)[1:].view(np.float32).reshape(2, 3)}, "a must be aligned"),
    ({"beta": 1.0}, "c is required when beta is not 0"),
    ({"c": ones(3, 2, 4), "beta": 1.0}, r"c has shape \(3, 2, 4\), but must broadcast"),
    ({"bias": ones(2)}, r"bias has shape \(2,\), but must be a vector"),
    ({"a": ones(3), "b": ones(3), "bias": ones(1)}, "bias has shape"),
    ({"activation": "tanh"}, "activation must be None, 'relu' or 'gelu', not 'tanh'"),
    ({"out": ones(4, 2)}, r"out has shape \(4, 2\), but must have the result's shape \(2, 4\)"),
    ({"out": np.broadcast_to(ones(4), (2, 4))}, "out must be writable"),
    ({"out": np.ndarray((2, 4), np.float32, ones(8), strides=(8, 4))}, "not overlap itself"),
    ({"a": SQUARE[:2, :3], "out": SQUARE[1:3]}, "out must not overlap a"),
    ({"b": SQUARE[:0:-1], "out": SQUARE[:2]}, "out must not overlap b"),
    ({"bias": SQUARE[0], "out": SQUARE[:2]}, "out must not overlap bias"),
    ({"c": SQUARE[1:3], "beta": 1.0, "out": SQUARE[:2]}, "out must not overlap c"),
    ({"out": ones(2, 4), "out_dtype": "float16"}, "out_dtype must be the type of out"),
    ({"out_dtype": np.int64}, "out_dtype must be one of .*, not int64"),
    ({"backend": "hip"}, "backend 'hip' is not one of those for host memory: cpu"),
    ({"backend": ""}, "backend '' is not one"),
    ({"stream": 0}, "stream applies only to arrays on a GPU"),
]
BAD_TYPES = [
    ({"a": [[1.0]]}, "a must be an array that supports DLPack, not list"),
    ({"bias": 1.0}, "bias must be an array"),
    ({"alpha": "2"}, "alpha must be a real number"),
    ({"beta": 1j}, "beta must be a real number"),
    ({"backend": 3}, "backend must be a name"),
    ({"scale_a": "2"}, "scale_a must be an array"),
    ({"alpha": None}, "alpha must be a real number"),
    ({"gamma": 2.0}, "unexpected keyword argument 'gamma'"),
]


@pytest.mark.parametrize("function", [gc.matmul, gc.explain, gc.plan])
@pytest.mark.parametrize(
    ("error", "changes", "message"),
    [*((ValueError, *case) for case in BAD_VALUES), *((TypeError, *case) for case in BAD_TYPES)],
)
def test_bad_arguments_are_refused(function, error, changes, message):
    with pytest.raises(error, match=message):
        function(**{"a": ones(2, 3), "b": ones(3, 4), **changes})


def every_array():
    vectors = {name: ones(2) for name in ("bias", "scale_a", "scale_b")}
    single = {name: ones() for name in ("scale_out", "amax", "alpha", "beta")}
    return {name: ones(2, 2) for name in ("a", "b", "c", "out")} | vectors | single


@pytest.mark.parametrize("name", every_array())
@pytest.mark.parametrize(
    ("convert", "reason"),
    [
        (lambda array: np.ma.array(array, mask=True), "masked elements"),
        (lambda array: array.view(Metres), "Metres has arithmetic of its own"),
    ],
)
def test_an_array_with_a_mask_or_its_own_arithmetic_is_refused(name, convert, reason):
    arrays = every_array()
    with pytest.raises(ValueError, match=f"^{name} cannot .*{reason}"):
        gc.matmul(**{**arrays, name: convert(arrays[name])})


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
@pytest.mark.parametrize("kind", [np.ma.MaskedArray, np.recarray, np.memmap])
def test_plain_subclasses_are_accepted(kind, dtype):
    a, out = ones(2, 2, dtype=dtype).view(kind), ones(2, 2, dtype=dtype)
    gc.matmul(a, a, out=out.view(kind))
    assert (out == 2).all()


def test_neighbouring_rows_do_not_overlap():
    rows = ones(4, 2)
    gc.matmul(rows[:2], rows[:2], out=rows[2:])
    assert rows.tolist() == [[1, 1], [1, 1], [2, 2], [2, 2]]


def test_overlap_is_never_missed(rng):
    def view(memory):
        rows, columns = rng.integers(0, 5, 2)
        window = memory[rows :: rng.integers(1, 4), columns :: rng.integers(1, 4)][:2, :2]
        return window[:: rng.choice([1, -1])].transpose(rng.permutation(2))

    memory, accepted = ones(8, 8), 0
    for _ in range(1000):
        a, out = view(memory), view(memory)
        try:
            gc.explain(a, SQUARE[:2, :2], out=out)
        except ValueError:
            continue
        assert not np.shares_memory(a, out)
        accepted += np.may_share_memory(a, out)
    assert accepted > 50, "interleaved views that share nothing must mostly pass"


def test_out_may_be_another_block_of_columns():
    matrix = ones(2, 4)
    gc.matmul(matrix[:, :2], matrix[:, :2], out=matrix[:, 2:])
    assert matrix.tolist() == [[1, 1, 2, 2]] * 2


def test_a_cached_plan_still_checks_addresses():
    gc.matmul(SQUARE, SQUARE, out=ones(4, 4))
    with pytest.raises(ValueError, match="out must not overlap b"):
        gc.matmul(ones(4, 4), SQUARE, out=SQUARE)


@pytest.mark.parametrize(
    ("positional", "keywords", "message"),
    [
        (3, {}, "takes only a and b as positional"),
        (1, {}, "needs the arguments a and b"),
        (2, {"b": SQUARE}, "multiple values for argument 'b'"),
    ],
)
def test_bad_calls_are_refused(positional, keywords, message):
    with pytest.raises(TypeError, match=message):
        gc.matmul(*[SQUARE] * positional, **keywords)


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_no_call_keeps_an_array(dtype):
    a, out = ones(2, 2, dtype=dtype), ones(2, 2, dtype=dtype)
    before = sys.getrefcount(a), sys.getrefcount(out)
    plan = gc.plan(a, a, out=out)
    plan(a, a, out=out)
    result = gc.matmul(a, a)
    with contextlib.suppress(ValueError):
        gc.matmul(a, a, c=out, out=a)
    assert (sys.getrefcount(a), sys.getrefcount(out)) == before
    assert sys.getrefcount(result) == before[0]


def test_the_gil_is_released():
    a, out = ones(256, 256), np.zeros((256, 256), np.float32)
    calls, stop = [], threading.Event()

    def multiply():
        while len(calls) < 2000 and not stop.is_set():
            calls.append(gc.matmul(a, a, out=out))

    gc.matmul(a, a, out=out)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # now a thread runs only if the other lets go of the GIL
    try:
        worker = threading.Thread(target=multiply)
        worker.start()
        stop.set()
        worker.join()
    finally:
        sys.setswitchinterval(interval)
    assert len(calls) < 2000


def test_an_unknown_array_library_needs_out():
    with pytest.raises(TypeError, match="out is required when a is a Foreign"):
        gc.matmul(Foreign(ones(2, 3)), ones(3, 4))


def test_a_dimension_above_31_bits_is_planned():
    huge = np.broadcast_to(ones(1), (2**31,))
    assert gc.explain(huge, huge).backend == "cpu"


def test_a_refusal_is_explained(monkeypatch):
    gc.matmul(SQUARE, SQUARE)
    monkeypatch.setenv("GEMM_CORE_BACKENDS", "rocblas")
    assert gc.explain(SQUARE, SQUARE) == gc.Explanation(None, {"cpu": "not in GEMM_CORE_BACKENDS"})
    for function in (gc.matmul, gc.plan):
        with pytest.raises(gc.BackendError, match=r"no back end can serve this call \(cpu: not in"):
            function(SQUARE, SQUARE)
    monkeypatch.setenv("GEMM_CORE_BACKENDS", "cpu,mkl")
    with pytest.raises(ValueError, match="GEMM_CORE_BACKENDS names 'mkl', but must"):
        gc.matmul(SQUARE, SQUARE)


def test_a_record_says_which_call_it_is():
    with gc.record() as calls:
        gc.matmul(ones(5, 2, 3, dtype=np.int8), ones(3, dtype=np.int8))
    assert calls == [gc.RecordedCall("cpu", {}, (5, 2, 3), (3,), "int8", "int32")]


class ExportedScalar(np.float16):
    """Has DLPack's methods under any NumPy, as all scalars do from 2.6."""

    def __dlpack__(self, **options):
        return np.array(self, np.float16).__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


NUMBERS = ["alpha", "scale_a", "scale_b", "scale_out"]
SCALARS = [np.float16, np.float32, np.float64, np.int64, ml_dtypes.bfloat16, ExportedScalar]


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("kind", [*SCALARS, Fraction, lambda value: np.array(value, np.float32)])
def test_scalars_and_arrays_without_axes_give_their_value(name, kind):
    assert gc.matmul(ones(2), ones(2), **{name: kind(3)}) == 6


@pytest.mark.parametrize("name", ["a", "b", "c", "bias", "amax", "out"])
@pytest.mark.parametrize("kind", SCALARS)
def test_a_scalar_is_not_an_array(name, kind):
    with pytest.raises(TypeError, match=f"{name} must be an array"):
        gc.matmul(**{"a": ones(2), "b": ones(2), name: kind(3)})


@pytest.mark.parametrize("name", NUMBERS)
@pytest.mark.parametrize("value", [3j, np.complex64(3j), np.complex128(3j), np.str_("3")])
def test_a_number_must_be_real(name, value):
    with pytest.raises(TypeError, match=f"{name} must be a real number"):
        gc.matmul(ones(2), ones(2), **{name: value})


DAEMONS = """
import threading, time, numpy as np, gemm_core as gc

def work(function):
    a = np.ones((32, 32), np.float32)
    while True:
        with gc.record():
            function(a, a)

for function in [gc.matmul, gc.explain, lambda a, b: gc.plan(a, b)(a, b)] * 2:
    threading.Thread(target=work, args=[function], daemon=True).start()
time.sleep(0.1)
"""


def test_python_may_exit_while_daemons_are_inside_a_call():
    for _ in range(3):
        subprocess.run([sys.executable, "-X", "dev", "-c", DAEMONS], check=True)
