"""The values of each element type, from its bits. NumPy has no bfloat16 or FP8 of its own."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gemm_core._constants import DTYPE_SIZES
from gemm_core._dtypes import FLOAT8_FORMATS, float8_values


class Limits(NamedTuple):
    largest: float
    smallest: float
    epsilon: float


def bits_type(dtype: str) -> np.dtype[Any]:
    """Return the unsigned integer type with the size of an element type."""
    return np.dtype(f"u{DTYPE_SIZES[dtype]}")


@functools.cache
def _float8_values(dtype: str) -> NDArray[np.float32]:
    return np.array(float8_values(dtype), np.float32)


def decode(bits: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Return the values of raw elements. NumPy itself has no bfloat16 or FP8."""
    if dtype in FLOAT8_FORMATS:
        return _float8_values(dtype).take(bits)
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
