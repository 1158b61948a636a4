"""The float64 reference against which the tuner checks every element of a result.

Each row of a is one of a few, in a random order, and likewise each column of b. So every element of
the result is an element of a small product, which NumPy computes quickly.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemm_core._constants import DTYPE_SIZES
from gemm_core._device import Buffer
from gemm_core._dtypes import FLOAT8_FORMATS, float8_values
from gemm_core.shapes import Shape
from gemm_core.shapes.random_operands import activated, patterns

_DISTINCT_LINES, _DISTINCT_MATRICES = 61, 3
_ELEMENTS_AT_ONCE = 1 << 18


class Limits(NamedTuple):
    largest: float
    smallest: float
    epsilon: float


def bits_type(dtype: str) -> np.dtype[Any]:
    """Return the unsigned integer type with the size of an element type."""
    return np.dtype(f"u{DTYPE_SIZES[dtype]}")


def decode(bits: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Convert bit patterns of type `dtype` to numbers. NumPy itself has no bfloat16 or FP8."""
    if dtype in FLOAT8_FORMATS:
        return np.array(float8_values(dtype), np.float32).take(bits)
    if dtype == "bfloat16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return bits.view(dtype).astype(np.float32) if dtype == "float16" else bits.view(dtype)


def limits_of(dtype: str) -> Limits:
    if dtype in FLOAT8_FORMATS:
        mantissa_bits, bias, largest = FLOAT8_FORMATS[dtype]
        return Limits(largest, 2.0 ** (1 - bias - mantissa_bits), 2.0**-mantissa_bits)
    known = np.finfo("float32" if dtype == "bfloat16" else dtype)
    epsilon = 2.0**-7 if dtype == "bfloat16" else float(known.eps)
    return Limits(float(known.max), float(known.smallest_normal), epsilon)


def _host_copy(buffer: Buffer) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return zeroed memory of a buffer's size, and a view of it with the buffer's layout.

    The view of a matrix always has a batch axis.
    """
    kind = bits_type(buffer.dtype)
    memory = np.zeros(buffer.size // kind.itemsize, kind)
    steps = [stride * kind.itemsize for stride in buffer.strides]
    elements = np.lib.stride_tricks.as_strided(memory, buffer.shape, steps)
    return memory, elements[None] if elements.ndim == 2 else elements


def _precision(shape: Shape) -> float:
    """Return the allowed error of a sum, as a fraction of the sum of its terms' magnitudes."""
    if shape.allow_tf32 or shape.dtype_a.startswith("float8"):
        return 2.0**-10  # NVIDIA's FP8 units add with about 14 bits
    return 2.0**-47 if shape.dtype_a == "float64" else 2.0**-18


class Reference:
    """A GEMM's expected result, computed in float64, against which kernels are checked."""

    def __init__(self, shape: Shape, call: Mapping[str, Any]) -> None:
        """Fill a GEMM's input arrays with random data, and compute each output's allowed range."""
        self._shape, self._call, self._patterns = shape, call, patterns(shape)
        self._random = np.random.default_rng(0)
        self._matrices = min(shape.batch, _DISTINCT_MATRICES)
        self._rows, self._columns = (
            self._random.permutation(length) % _DISTINCT_LINES for length in (shape.m, shape.n)
        )
        a = self._fill_matrix("a", self._rows, None)
        b = self._fill_matrix("b", None, self._columns)
        value, size = a @ b, abs(a) @ abs(b)
        factor = self._fill_vector("scale_a", self._rows, 1)[:, None]
        factor = factor * self._fill_vector("scale_b", self._columns, 1)
        terms = [self._fill_vector("bias", self._columns, 0)]
        if shape.with_c:
            terms.append(self._fill_matrix("c", self._rows, self._columns))
        value = factor * value + sum(terms)
        self._set_bounds(value, factor * size + sum(map(abs, terms)))
        self._result, self._elements = _host_copy(call["out"])

    def _draw(self, name: str, *lengths: int) -> NDArray[Any]:
        pattern = np.frombuffer(self._patterns[name], bits_type(self._call[name].dtype))
        return self._random.choice(pattern, lengths)

    def _fill_matrix(
        self, name: str, rows: NDArray[Any] | None, columns: NDArray[Any] | None
    ) -> NDArray[np.float64]:
        """Fill an input matrix by repeating a small random one, and return the small one.

        `rows` and `columns` index into the small matrix. None is the k axis, which never repeats.
        """
        buffer = self._call[name]
        memory, elements = _host_copy(buffer)
        count = self._matrices if elements.strides[0] else 1
        lengths = (self._shape.k if axis is None else _DISTINCT_LINES for axis in (rows, columns))
        distinct = self._draw(name, count, *lengths)
        for index, matrix in enumerate(distinct):
            target, order = elements[index::count], (rows, columns)
            if elements.strides[1] < elements.strides[2]:  # copying whole lines is far quicker
                target, order, matrix = target.swapaxes(1, 2), order[::-1], matrix.T.copy()
            matrix = matrix if order[1] is None else matrix.take(order[1], axis=1)
            target[...] = matrix if order[0] is None else matrix[order[0]]
        buffer.write_from(memory.ctypes.data)
        return decode(distinct, buffer.dtype).astype(np.float64)

    def _fill_vector(self, name: str, order: NDArray[Any], absent: float) -> NDArray[np.float64]:
        if not (buffer := self._call.get(name)):
            return np.array([absent], np.float64)
        distinct = self._draw(name, _DISTINCT_LINES if buffer.shape else 1)
        memory = distinct[order] if buffer.shape else distinct
        buffer.write_from(memory.ctypes.data)
        return decode(distinct, buffer.dtype).astype(np.float64)

    def _set_bounds(self, value: NDArray[Any], size: NDArray[Any]) -> None:
        dtype = self._shape.dtype_d
        if dtype == "int32":
            wrapped = value.astype(np.int64).astype(np.int32)
            low = high = activated(wrapped, self._shape.activation, np.tanh)
        else:
            largest, smallest, epsilon = limits_of(dtype)
            value = activated(value, self._shape.activation, np.tanh)
            error = size * _precision(self._shape) + epsilon / 2 * abs(value) + smallest
            # Past its largest value, one type saturates and another overflows.
            low = np.where(value - error < -largest, -np.inf, np.minimum(value - error, largest))
            high = np.where(value + error > largest, np.inf, np.maximum(value + error, -largest))
        kind = {"int32": np.int32, "float64": np.float64}.get(dtype, np.float32)
        self._low, self._high = (bound.astype(kind).take(self._columns, 2) for bound in (low, high))

    def poison_result(self) -> None:
        """Overwrite the result, so that an element which is never written is noticed."""
        self._call["out"].fill(b"\xff")

    def mismatch(self) -> str | None:
        """Describe the first wrong element of the result, or return None."""
        self._call["out"].read_into(self._result.ctypes.data)
        count = len(self._low)
        step = max(1, _ELEMENTS_AT_ONCE // (self._shape.batch * self._shape.n))
        for index in range(count):
            for top in range(0, self._shape.m, step):
                found = decode(self._elements[index::count, top : top + step], self._shape.dtype_d)
                rows = self._rows[top : top + step]
                low, high = self._low[index, rows], self._high[index, rows]
                if not (good := (found >= low) & (found <= high)).all():
                    batch, row, column = np.argwhere(~good)[0]
                    return (
                        f"row {top + row}, column {column} is {found[batch, row, column]:.6g}, "
                        f"not from {low[row, column]:.6g} to {high[row, column]:.6g}"
                    )
        return None
