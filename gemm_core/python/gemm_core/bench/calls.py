"""The host's time for one small GEMM on the GPU, from Python and from C."""

import ctypes
import functools
import math
import shutil
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_double, c_int64, c_void_p
from dataclasses import replace
from pathlib import Path
from typing import Any

import gemm_core as gc
from gemm_core._constants import CUDA, DTYPES, ROCM
from gemm_core.bench.layers import Layer, LayerShape, require_gpu, torch
from gemm_core.bench.results import Comparison, Settings, UnavailableError, WrongResultError
from gemm_core.bench.vendor import LT_API, VendorCall, loaded_library
from gemm_core.tune.native import Arguments, Tensor

_CALLS = 200  # few enough for the launch queue, which would block when full


def _c_arguments(**operands: Any) -> Arguments:
    arguments = Arguments(ctypes.sizeof(Arguments), alpha=1.0)
    arguments.stream = torch.cuda.current_stream().cuda_stream
    for name, tensor in operands.items():
        place = ROCM if torch.version.hip else CUDA, tensor.device.index
        layout = (c_int64 * 2)(*tensor.shape), (c_int64 * 2)(*tensor.stride())
        c_tensor = Tensor(
            ctypes.sizeof(Tensor), tensor.data_ptr(), DTYPES["float16"], *place, 2, *layout
        )
        setattr(arguments, name, ctypes.pointer(c_tensor))
    return arguments


@functools.cache
def _c_loop() -> Any:
    if not shutil.which("cc"):
        raise UnavailableError("timing calls from C needs a C compiler, cc")
    with tempfile.TemporaryDirectory() as directory:
        source, library = Path(__file__).with_name("repeat.c"), f"{directory}/repeat.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        loop = ctypes.CDLL(library).repeat
    loop.restype = c_double
    return loop


def _from_c(function: Any, words: Sequence[Any]) -> Callable[[], float]:
    """Return a timer that calls a C function, with these word-sized arguments, from a C loop."""

    def time() -> float:
        microseconds: float = _c_loop()(function, (c_void_p * 16)(*words), _CALLS)
        if microseconds < 0:
            raise WrongResultError(f"{function.__name__} failed")
        return microseconds

    return time


def _from_python(statement: str, **names: object) -> Callable[[], float]:
    timer = timeit.Timer(statement, globals=names)
    return lambda: timer.timeit(_CALLS) * 1e6 / _CALLS


def measure_calls(settings: Settings) -> Iterator[Comparison]:
    """Compare the host's time for one small GEMM, from Python and from C."""
    require_gpu()
    settings = replace(settings, rounds=4 * settings.rounds, shrink=1)
    layer = Layer(LayerShape("float16", 64, 64, 64), settings)
    operands = {"a": layer.x, "b": layer.weights[0], "out": layer.out}
    arguments, raw = _c_arguments(**operands), f"{LT_API.prefix} from C"

    def on_idle_gpu(timer: Callable[[], float]) -> float:
        torch.cuda.synchronize()
        return timer()

    with VendorCall(layer, fused=False) as vendor:
        c_matmul = loaded_library("libgemm_core").gemm_core_matmul
        timers = {
            "Python": _from_python("matmul(a, b, out=out)", matmul=gc.matmul, **operands),
            "torch.mm(out=)": _from_python("mm(a, b, out=out)", mm=torch.mm, **operands),
            "C": _from_c(c_matmul, [ctypes.addressof(arguments)]),
            raw: _from_c(vendor.function, vendor.arguments(operands["b"])),
        }
        for name, timer in timers.items():
            layer.out.fill_(math.nan)
            timer()
            layer.check(name, layer.out, fused=False)
        times = settings.medians(
            {name: functools.partial(on_idle_gpu, timer) for name, timer in timers.items()}
        )

    def versus(ours: str, peer: str, **target: float) -> Comparison:
        return Comparison(
            f"{layer.shape} host time", ours, times[ours], peer, times[peer], **target
        )

    yield versus("Python", "torch.mm(out=)", least_ratio=1.0)
    yield versus("Python", raw, most_extra_us=2.0)
    yield versus("C", raw, most_extra_us=2.0)
