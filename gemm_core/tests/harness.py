"""Runs a GEMM on one back end and compares it with float64."""

import re
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from device_array import DeviceArray, owner_of

import gemm_core as gc

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]
OCP = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]
FNUZ = [ml_dtypes.float8_e4m3fnuz, ml_dtypes.float8_e5m2fnuz]
FLOAT8 = OCP + FNUZ
INPUT_DTYPES = [np.float64, *DTYPES, np.int8, *FLOAT8]

# What a vendor's library covers differs from GPU to GPU.
LIBRARY_LACKS_IT = re.compile("heuristic|FP8|int8")
OWN_CODE = ("cpu", "hip", "cuda")


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS = {None: lambda x: x, "relu": lambda x: np.maximum(x, 0), "gelu": gelu}


def result_type(dtype):
    if dtype == np.int8:
        return np.int32
    return ml_dtypes.bfloat16 if dtype in FLOAT8 else dtype


def result_shape(a, b):
    columns = b.shape[-1:] if b.ndim > 1 else ()
    return (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *columns)


def wide(value):
    return np.asarray(value).astype(np.float64)


def reference(a, b, c=None, alpha=1, beta=0, bias=None, activation=None, scale_a=1, scale_b=1):
    """Return the value before scale_out, and the sum of the magnitudes of its terms."""
    scale_a, scale_b = wide(scale_a), wide(scale_b)
    if scale_a.ndim == 1:
        scale_a = scale_a[:, None]
    shape = result_shape(a, b)
    a, b = np.atleast_2d(wide(a)), wide(b)[:, None] if b.ndim == 1 else wide(b)
    factor = alpha * scale_a * scale_b
    terms = [beta * wide(c)] if beta else []
    terms += [] if bias is None else [wide(bias)]
    value = (factor * (a @ b)).reshape(shape) + sum(terms)
    size = (abs(factor) * (abs(a) @ abs(b))).reshape(shape) + sum(map(abs, terms))
    return ACTIVATIONS[activation](value), size


def assert_close(result, a, b, scale_out=1, amax=None, precision=None, backend=None, **options):
    """Allow a few roundings of the terms' sizes, and one rounding to the result's type."""
    value, size = reference(a, b, **options)
    assert result.shape == value.shape
    if result.dtype == np.int32:
        np.testing.assert_array_equal(result, value.astype(np.int64).astype(np.int32))
        return
    if a.dtype in FLOAT8 and backend == "cublaslt":
        precision = 2.0**-10  # NVIDIA's FP8 units add with about 14 bits
    error = size * (precision or (2.0**-47 if a.dtype == np.float64 else 2.0**-18))
    if amax is not None:
        largest = np.max(abs(value), initial=0)
        assert abs(amax.item() - largest) <= np.max(error, initial=0) + 2.0**-24 * largest

    limits, scale_out = ml_dtypes.finfo(result.dtype), wide(scale_out).item()
    expected = value * scale_out
    if result.dtype in FLOAT8:
        expected = np.clip(expected, -float(limits.max), float(limits.max))
    allowed = error * abs(scale_out) + float(limits.eps) / 2 * abs(expected)
    excess = abs(wide(result) - expected) / (allowed + float(limits.smallest_subnormal))
    assert np.all(excess <= 1), f"the error is {np.max(excess):.3g} times the bound"


def poisoned(shape, dtype):
    return np.full(shape, 0x5A5A5A5A if dtype == np.int32 else np.nan, dtype)


@dataclass
class Harness:
    memory: str
    backend: str | None
    rng: np.random.Generator

    def random(self, shape, dtype=np.float32):
        if dtype in (np.int8, np.int32):
            return self.rng.integers(-128, 128, shape, dtype)
        return self.rng.standard_normal(shape).astype(dtype)

    def scales(self, shape=(), dtype=np.float32):
        return self.rng.uniform(0.25, 2, shape).astype(dtype)

    def place(self, value):
        on_gpu = isinstance(value, np.ndarray) and self.memory != "host"
        return DeviceArray(value, self.memory) if on_gpu else value

    def run(self, a, b, out, **options):
        """Fill the NumPy views `out` and `amax`, and return the explanation of the choice."""
        placed = {name: self.place(value) for name, value in {"out": out, **options}.items()}
        if options.get("c") is out:
            placed["c"] = placed["out"]
        common_type = a.dtype in DTYPES
        a, b = self.place(a), self.place(b)
        explanation = gc.explain(a, b, backend=self.backend, **placed)
        reason = explanation.skipped.get(self.backend, "")
        may_lack_it = not (common_type or self.backend in OWN_CODE)
        if may_lack_it and LIBRARY_LACKS_IT.search(reason):
            pytest.skip(f"{self.backend}: {reason}")
        with gc.record() as calls:
            assert gc.matmul(a, b, backend=self.backend, **placed) is placed["out"]
        assert [call.backend for call in calls] == [self.backend or explanation.backend]
        for name in ("out", "amax"):
            if isinstance(placed.get(name), DeviceArray):
                placed[name].copy_back()
        return explanation

    def check(self, a, b, out=None, out_dtype=None, **options):
        if out is None:
            out = poisoned(result_shape(a, b), out_dtype or result_type(a.dtype))
        out_before, around_before = out.copy(), owner_of(out).tobytes()
        explanation = self.run(a, b, out, **options)

        expected = {**options, "c": out_before} if options.get("c") is out else {**options}
        precision = 2.0**-9 if expected.pop("allow_tf32", False) else None
        assert_close(out, a, b, precision=precision, backend=explanation.backend, **expected)

        result, out[...] = out.copy(), out_before
        assert owner_of(out).tobytes() == around_before, "memory around out was overwritten"
        out[...] = result
        return explanation
