"""Checks some elements of a result of `operands` in plain Python, at any size."""

import math
import random
import struct

from gemm_core._constants import DTYPE_SIZES
from gemm_core._dtypes import FLOAT8_FORMATS, float8_values
from gemm_core.shapes.random_operands import activated, patterns
from gemm_core.shapes.shape import Shape

_CHECKED_ELEMENTS = 12
_STRUCT_CODES = {"float16": "e", "float32": "f", "float64": "d", "int8": "b", "int32": "i"}
# The allowed error, relative to the terms of the sum. A wrong product is off by about 1.
_TOLERANCES = {"float64": 1e-10, "float32": 2e-4, "float16": 1e-2, "bfloat16": 3e-2, "int32": 0.0}
_LARGEST = {"float16": 65504.0} | {name: largest for name, (*_, largest) in FLOAT8_FORMATS.items()}


def _decode(data: bytes, dtype: str) -> list[float]:
    if dtype.startswith("float8"):
        return [float8_values(dtype)[byte] for byte in data]
    if dtype == "bfloat16":
        data, dtype = b"".join(b"\0\0" + data[i : i + 2] for i in range(0, len(data), 2)), "float32"
    return [number for (number,) in struct.iter_unpack(f"<{_STRUCT_CODES[dtype]}", data)]


def _tolerance(shape: Shape) -> float:
    if shape.dtype_d.startswith("float8"):
        return 0.2
    is_coarse = shape.allow_tf32 or shape.dtype_a.startswith("float8")
    # A library may round the product to its inputs' type before the epilogue.
    of_inputs = 3e-2 if is_coarse else _TOLERANCES.get(shape.dtype_a, 0)
    return max(_TOLERANCES[shape.dtype_d], of_inputs)


class SpotCheck:
    """Checks the first, the last and a few random elements of a result of `operands`.

    The tuner's reference checks every element, but needs NumPy.
    """

    def __init__(self, shape: Shape) -> None:
        self._shape = shape

        self._inputs = {
            name: _decode(pattern, "float32" if "scale" in name else shape.dtype_of(name))
            for name, pattern in patterns(shape).items()
        }
        lengths, generator = (shape.batch, shape.m, shape.n), random.Random(0)
        places = [[0, 0, 0], [length - 1 for length in lengths]]
        places += [list(map(generator.randrange, lengths)) for _ in range(_CHECKED_ELEMENTS - 2)]
        self._expected = [(place, *self._element(*place)) for place in places]

    def _offset(self, operand: str, *place: int) -> int:
        strides = self._shape.layout(operand)[1]
        return sum(index * step for index, step in zip(place[::-1], strides[::-1], strict=False))

    def _input(self, name: str, offset: int, absent: float = 0) -> float:
        numbers = self._inputs.get(name)
        return numbers[offset % len(numbers)] if numbers else absent

    def _element(self, batch: int, row: int, column: int) -> tuple[float, float]:
        """Return an element's expected value, and the magnitude of the terms summed for it."""
        shape = self._shape
        first_a, first_b = self._offset("a", batch, row, 0), self._offset("b", batch, 0, column)
        step_a, step_b = self._offset("a", 0, 0, 1), self._offset("b", 0, 1, 0)
        terms = [
            self._input("a", first_a + i * step_a) * self._input("b", first_b + i * step_b)
            for i in range(shape.k)
        ]
        scale = self._input("scale_a", row * (shape.scale_a == "vector"), 1)
        scale *= self._input("scale_b", column * (shape.scale_b == "vector"), 1)
        added = self._input("c", self._offset("d", batch, row, column)), self._input("bias", column)
        value = scale * sum(terms) + sum(added)
        if shape.dtype_d == "int32":
            value = (value + 2**31) % 2**32 - 2**31
        size = scale * math.hypot(*terms) + math.hypot(value, *added)
        return activated(value, shape.activation), size

    def mismatch(self, result: bytes) -> str | None:
        """Describe the first wrong element in the bytes of `out`, or return None."""
        dtype = self._shape.dtype_d
        item, largest = DTYPE_SIZES[dtype], _LARGEST.get(dtype, math.inf)
        for place, expected, size in self._expected:
            offset = self._offset("d", *place) * item
            (found,) = _decode(result[offset : offset + item], dtype)
            error = min(max(found, -largest), largest) - min(max(expected, -largest), largest)
            if not abs(error) <= _tolerance(self._shape) * size:
                return f"element {place} is {found:.6g}, not {expected:.6g}"
        return None
