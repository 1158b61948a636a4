"""The benchmark's GPU sections: `libraries`, `kernel` and `calls`."""

import contextlib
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
from gemm_core.bench.comparison import Comparison, Settings, UnavailableError, WrongResultError
from gemm_core.bench.linear_layer import (
    LT_API,
    SHAPES,
    Implementation,
    Layer,
    LayerShape,
    VendorCall,
    gelu,
    loaded_library,
    require_gpu,
    torch,
)
from gemm_core.tune.c_api import Arguments, Tensor

_LINEAR_LAYER_CALLS = ("linear, gelu", "_addmm_activation")

_CALLS = 200  # few enough for the launch queue, which would block when full


def _with_lt_preferred(implementation: Implementation) -> Implementation:
    def run(weights: object) -> object:
        before = torch.backends.cuda.preferred_blas_library()
        torch.backends.cuda.preferred_blas_library("cublaslt")
        try:
            return implementation(weights)
        finally:
            torch.backends.cuda.preferred_blas_library(before)

    return run


def _torch_implementations(layer: Layer, fused: bool) -> dict[str, Implementation]:
    x, bias, out, scale = layer.x, layer.bias, layer.out, layer.scale
    if layer.shape.is_fp8:  # PyTorch has no batched FP8 call

        def scaled(a: object, b: object) -> object:
            options = {"out_dtype": out.dtype, "bias": bias if fused else None}
            product = torch._scaled_mm(a, b, scale, scale, **options)
            return gelu(product) if fused else product

        return {"_scaled_mm": lambda w: [scaled(a, b) for a, b in zip(x, w, strict=True)]}
    if not fused:
        plain: Implementation = lambda w: torch.mm(x, w, out=out)  # noqa: E731
        return {"mm": plain, "mm through Lt": _with_lt_preferred(plain)}
    return {
        "linear, gelu": lambda w: gelu(torch.nn.functional.linear(x, w.T, bias)),
        "_addmm_activation": lambda w: torch._addmm_activation(bias, x, w, use_gelu=True),
        "mm, add, gelu": lambda w: gelu(torch.mm(x, w, out=out).add_(bias)),
    }


def _compare_with_torch(layer: Layer, fused: bool) -> Iterator[Comparison]:
    ours, peers = layer.ours(fused), _torch_implementations(layer, fused)
    with gc.record() as calls:
        ours(layer.weights[0])
    with contextlib.ExitStack() as stack:
        implementations = {"ours": ours, **peers}
        with contextlib.suppress(UnavailableError):  # then its row is left out
            implementations[LT_API.prefix] = stack.enter_context(VendorCall(layer, fused))
        times = layer.compare(implementations, fused)

    def versus(peer: str, least_ratio: float | None = None) -> Comparison:
        case = f"{layer.shape}{' +bias+gelu' if fused else ''}"
        return Comparison(case, calls[0].backend, times["ours"], peer, times[peer], least_ratio)

    yield versus(min(peers, key=times.__getitem__), 0.98)
    if fused and layer.shape.dtype == "float32":
        yield versus(min(_LINEAR_LAYER_CALLS, key=times.__getitem__), 1.1)
    if LT_API.prefix in times:
        yield versus(LT_API.prefix)


def measure_libraries(settings: Settings) -> Iterator[Comparison]:
    """Compare gemm-core's best back end with PyTorch and with the raw vendor call."""
    require_gpu()
    for shape in SHAPES:
        layer = Layer(shape, settings)
        if shape.is_fp8 and gc.explain(layer.x, layer.weights[0]).backend != LT_API.prefix.lower():
            continue  # the GPU lacks this FP8, so no peer has it
        yield from _compare_with_torch(layer, fused=False)
        yield from _compare_with_torch(layer, fused=True)


def _kernel_target(shape: LayerShape) -> float | None:
    if shape.is_fp8:
        return None
    if shape.dtype == "float32":
        return 0.8
    return 0.7 if shape.m < 32 else 0.4


def measure_kernel(settings: Settings) -> Iterator[Comparison]:
    """Compare gemm-core's own GPU kernel with the vendor's."""
    require_gpu()
    backend, peer = "hip" if torch.version.hip else "cuda", LT_API.prefix
    for shape in SHAPES:
        layer = Layer(shape, settings)
        if (choice := gc.explain(layer.x, layer.weights[0], backend=backend)).backend is None:
            raise UnavailableError(str(choice))
        if shape.is_fp8 and gc.explain(layer.x, layer.weights[0]).backend != peer.lower():
            continue
        with VendorCall(layer, fused=False) as vendor:
            times = layer.compare({backend: layer.ours(False, backend), peer: vendor}, fused=False)
        case = str(layer.shape)
        yield Comparison(case, backend, times[backend], peer, times[peer], _kernel_target(shape))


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
