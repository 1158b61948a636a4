"""Runs a GEMM on one back end and compares it with float64."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest
from device_array import DeviceArray, owner_of

import gemm_core as gc

DTYPES = [np.float32, np.float16, ml_dtypes.bfloat16]


def gelu(x):
    return 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


ACTIVATIONS = {None: lambda x: x, "relu": lambda x: np.maximum(x, 0), "gelu": gelu}


def assert_close(result, a, b, c=None, alpha=1.0, beta=0.0, bias=None, activation=None):
    """Allow a few float32 roundings of the terms' sizes, and one rounding to the result's type."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    terms = [beta * c.astype(np.float64)] if beta else []
    terms += [] if bias is None else [bias.astype(np.float64)]
    expected = ACTIVATIONS[activation](alpha * (a @ b) + sum(terms))
    size = abs(alpha) * (abs(a) @ abs(b)) + sum(map(abs, terms))
    limits = ml_dtypes.finfo(result.dtype)
    allowed = 2.0**-18 * size + float(limits.eps) / 2 * abs(expected)
    allowed += float(limits.smallest_subnormal)
    assert result.shape == expected.shape
    excess = abs(result.astype(np.float64) - expected) / allowed
    assert np.all(excess <= 1), f"the error is {np.max(excess):.3g} times the bound"


def poisoned(shape, dtype):
    return np.full(shape, np.nan, dtype)


@dataclass
class Harness:
    memory: str
    backend: str | None
    rng: np.random.Generator

    def random(self, shape, dtype=np.float32):
        return self.rng.standard_normal(shape).astype(dtype)

    def place(self, value):
        on_gpu = isinstance(value, np.ndarray) and self.memory != "host"
        return DeviceArray(value, self.memory) if on_gpu else value

    def run(self, a, b, out, **options):
        """Fill the NumPy view `out`, and return the explanation of the choice."""
        placed = {name: self.place(value) for name, value in {"out": out, **options}.items()}
        if options.get("c") is out:
            placed["c"] = placed["out"]
        a, b = self.place(a), self.place(b)
        explanation = gc.explain(a, b, backend=self.backend, **placed)
        reason = explanation.skipped.get("hipblaslt", "")
        if self.backend == "hipblaslt" and "heuristic" in reason:
            pytest.skip(f"hipblaslt: {reason}")  # its coverage of types differs from GPU to GPU
        with gc.record() as calls:
            assert gc.matmul(a, b, backend=self.backend, **placed) is placed["out"]
        assert [call.backend for call in calls] == [self.backend or explanation.backend]
        if self.memory != "host":
            placed["out"].copy_back()
        return explanation

    def check(self, a, b, out=None, out_dtype=None, **options):
        if out is None:
            shape = (a.astype(np.float32) @ b.astype(np.float32)).shape
            out = poisoned(shape, out_dtype or a.dtype)
        before = {**options, "c": out.copy()} if options.get("c") is out else options
        explanation = self.run(a, b, out, **options)
        assert_close(out, a, b, **before)
        written = np.count_nonzero(~np.isnan(owner_of(out).astype(np.float32)))
        assert written == out.size, "memory around out was overwritten"
        return explanation
