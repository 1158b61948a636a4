"""The Python interface on host arrays: results, records and errors."""

import ml_dtypes
import numpy as np
import pytest
from harness import DTYPES, assert_close

import gemm_core as gc


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


class Foreign:
    """An array of an unknown library that knows only the DLPack of before 1.0."""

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


def test_any_dlpack_array_is_an_operand():
    out = ones(2, 4)
    gc.matmul(Foreign(ones(2, 3)), Foreign(ones(3, 4)), out=Foreign(out))
    assert (out == 3).all()


def test_explain_runs_nothing_and_records_nest():
    out = ones(2, 4)
    with gc.record() as outer:
        assert gc.explain(ones(2, 3), ones(3, 4), out=out) == ("cpu", {})
        gc.matmul(ones(2), ones(2))
        with gc.record() as inner:
            gc.matmul(ones(2), ones(2))
    gc.matmul(ones(2), ones(2))
    assert (out == 1).all()
    assert [call.backend for call in outer] == ["cpu", "cpu"]
    assert len(inner) == 1


SQUARE = ones(4, 4)
BAD_VALUES = [
    ({"a": ones()}, "a must have at least one dimension"),
    ({"b": ones(5, 4)}, r"a has shape \(2, 3\) and b \(5, 4\), but their inner lengths"),
    ({"a": ones(2, 2, 3), "b": ones(3, 3, 4)}, "batch axes must broadcast"),
    ({"a": ones(2, 3, dtype=np.float64)}, "a must be float32, float16 or bfloat16"),
    ({"b": ones(3, 4, dtype=np.uint16)}, "b must be float32, float16 or bfloat16"),
    ({"a": ones(2, 3, dtype=ml_dtypes.float8_e5m2)}, "a cannot be shared through DLPack"),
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
    ({"out_dtype": np.float64}, "out_dtype must be one of .*, not float64"),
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
    ({"scale_a": 2.0}, "unexpected keyword argument 'scale_a'"),
]


@pytest.mark.parametrize("function", [gc.matmul, gc.explain])
@pytest.mark.parametrize(
    ("error", "changes", "message"),
    [*((ValueError, *case) for case in BAD_VALUES), *((TypeError, *case) for case in BAD_TYPES)],
)
def test_bad_arguments(function, error, changes, message):
    with pytest.raises(error, match=message):
        function(**{"a": ones(2, 3), "b": ones(3, 4), **changes})


def test_neighbouring_rows_do_not_overlap():
    rows = ones(4, 2)
    gc.matmul(rows[:2], rows[:2], out=rows[2:])
    assert rows.tolist() == [[1, 1], [1, 1], [2, 2], [2, 2]]


def test_an_unknown_library_must_bring_its_own_result():
    with pytest.raises(TypeError, match="out is required when a is a Foreign"):
        gc.matmul(Foreign(ones(2, 3)), ones(3, 4))


def test_a_refusal_is_explained():
    huge = np.broadcast_to(ones(1), (2**31,))
    assert gc.explain(huge, huge) == (None, {"cpu": "a dimension is above 2^31 - 1"})
    with pytest.raises(gc.BackendError, match=r"no back end can serve this call \(cpu: a dim"):
        gc.matmul(huge, huge)
