"""Streams, graphs, exact problems and fresh processes for the GPU tests, with no framework."""

import contextlib
import ctypes
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from device_array import DeviceArray, call

import gemm_core as gc

LIBRARIES = {"rocm": ("hipblaslt", "rocblas"), "cuda": ("cublaslt", "cublas")}
OWN_KERNEL = {"rocm": "hip", "cuda": "cuda"}
NON_BLOCKING = 1
PER_THREAD_STREAM = 2

is_emulated = "rocjitsu" in os.environ.get("LD_PRELOAD", "")
needs_hardware = pytest.mark.skipif(is_emulated, reason="too large for an emulated GPU")


def require(backend):
    state = next(state for state in gc.info()["backends"] if state["name"] == backend)
    if not state["available"]:
        pytest.skip(f"{backend}: {state['reason']}")
    return backend


def whole_numbers(rng, shape, dtype=np.float32):
    """Return integers that are small enough for every type, so that sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(np.float32).astype(dtype)


class ExactProblem:
    """relu(a @ b + bias) on the GPU. The default bias type sends it through our epilogue."""

    def __init__(self, memory, seed=0, shape=(16, 24, 32), bias_type=np.float32):
        m, n, k = shape
        rng = np.random.default_rng(seed)
        a, b = whole_numbers(rng, (m, k), np.float16), whole_numbers(rng, (k, n), np.float16)
        bias = whole_numbers(rng, n, bias_type)
        self.expected = np.maximum(a.astype(np.float32) @ b + bias, 0).astype(np.float16)
        self.a, self.b, self.bias, self.out = (
            DeviceArray(array, memory) for array in (a, b, bias, np.full((m, n), np.nan, a.dtype))
        )

    def run(self, **options):
        """Queue the GEMM, and return the record of the call."""
        with gc.record() as calls:
            gc.matmul(self.a, self.b, bias=self.bias, activation="relu", out=self.out, **options)
        return calls[0]

    def was_written(self):
        return not np.isnan(self.out.copy_back()).all()

    def check(self):
        np.testing.assert_array_equal(self.out.copy_back(), self.expected)


def new_stream(memory, blocking=False):
    stream = ctypes.c_void_p()
    call(memory, "StreamCreateWithFlags", ctypes.byref(stream), 0 if blocking else NON_BLOCKING)
    return stream.value


class Graph:
    def __init__(self, memory):
        self.memory, self.executable = memory, ctypes.c_void_p()

    @contextlib.contextmanager
    def capturing(self, stream):
        """Capture in the strictest mode, where any allocation in the process ends the capture."""
        graph = ctypes.c_void_p()
        call(self.memory, "StreamBeginCapture", ctypes.c_void_p(stream), 0)
        try:
            yield self
        finally:
            call(self.memory, "StreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
        flags = ctypes.c_uint64(0)
        call(self.memory, "GraphInstantiateWithFlags", ctypes.byref(self.executable), graph, flags)

    def replay(self, stream):
        call(self.memory, "GraphLaunch", self.executable, ctypes.c_void_p(stream))


def in_fresh_process(function, *arguments, **environment):
    """Run a test module's function in a new process, where no GPU library has started."""
    name = f"{function.__module__}.{function.__name__}"
    search_path = os.pathsep.join([str(Path(__file__).parent), *filter(None, sys.path)])
    process = subprocess.run(
        [sys.executable, "-B", "-c", f"import {function.__module__}; {name}(*{arguments!r})"],
        env={**os.environ, "PYTHONPATH": search_path, **environment},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert process.returncode == 0, process.stderr[-2000:]
    return process
