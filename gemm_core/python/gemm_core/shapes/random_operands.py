"""Random operands for a shape, made without an array library."""

import functools
import math
import random
import struct
from collections.abc import Callable
from typing import Any

from gemm_core._constants import DTYPE_SIZES
from gemm_core._device import Buffer, Device
from gemm_core.shapes.shape import Shape

_PATTERN_LENGTH = 4099  # a prime, so that rows differ
_SCALES = struct.pack("<3f", 0.5, 0.75, 1.25)


@functools.lru_cache(maxsize=64)
def random_elements(dtype: str, seed: int = 0) -> bytes:
    """Return finite random values of about unit size. Zeros would run faster than real data."""
    generator = random.Random(seed)
    if dtype.startswith("int"):
        return generator.randbytes(_PATTERN_LENGTH * DTYPE_SIZES[dtype])
    if dtype.startswith("float8"):
        magnitudes = (generator.randrange(0x28, 0x44) for _ in range(_PATTERN_LENGTH))
        return bytes(magnitude | generator.choice([0, 0x80]) for magnitude in magnitudes)
    values = [generator.uniform(-1, 1) for _ in range(_PATTERN_LENGTH)]
    if dtype == "bfloat16":
        return b"".join(struct.pack("<f", value)[2:] for value in values)
    letter = {"float16": "e", "float32": "f", "float64": "d"}[dtype]
    return struct.pack(f"<{len(values)}{letter}", *values)


def patterns(shape: Shape) -> dict[str, bytes]:
    """Return the random bytes that are repeated to fill each GEMM input, padding included."""
    inputs = {"a": True, "b": True, "c": shape.with_c, "bias": shape.bias}
    found = {}
    for seed, (name, is_used) in enumerate(inputs.items()):
        if is_used:
            found[name] = random_elements(shape.dtype_of(name), seed)
    return found | {name: _SCALES for name in ("scale_a", "scale_b") if getattr(shape, name)}


def operands(shape: Shape, device: Device) -> dict[str, Any]:
    """Allocate a GEMM's arrays, with fixed random data, as keywords for `matmul` or `plan`."""
    layouts = {
        "a": (shape.dtype_a, *shape.layout("a")),
        "b": (shape.dtype_b, *shape.layout("b")),
        "c": (shape.dtype_of("c"), *shape.layout("d")),
        "bias": (shape.dtype_of("bias"), [shape.n], [1]),
    }
    for name, length in (("scale_a", shape.m), ("scale_b", shape.n)):
        is_vector = getattr(shape, name) == "vector"
        layouts[name] = ("float32", [length], [1]) if is_vector else ("float32", [], [])
    call: dict[str, Any] = {
        "out": Buffer(device, shape.dtype_d, *shape.layout("d")),
        "beta": float(shape.with_c),
        "activation": shape.activation,
        "allow_tf32": shape.allow_tf32,
    }
    for name, pattern in patterns(shape).items():
        call[name] = Buffer(device, *layouts[name])
        call[name].fill(pattern)
    return call


def activated(x: Any, activation: str | None, tanh: Callable[[Any], Any] = math.tanh) -> Any:
    """Apply "relu", "gelu" or no activation to a number, or with NumPy's `tanh` to an array."""
    if activation == "gelu":
        return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return x * (x > 0) if activation == "relu" else x
