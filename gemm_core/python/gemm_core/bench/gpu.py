"""The benchmark's GPU sections, `libraries`, `kernel` and `calls`, which need PyTorch.

They time linear layers, x[m, k] @ w[n, k].T, in gemm-core, PyTorch and the vendor's Lt library.
"""

import contextlib
import ctypes
import functools
import math
import shutil
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from ctypes import byref, c_double, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import gemm_core as gc
from gemm_core._constants import CUDA, DTYPES, ROCM
from gemm_core.bench.comparison import (
    Comparison,
    Settings,
    UnavailableError,
    WrongResultError,
    check_error,
)
from gemm_core.tune.c_api import Arguments, Tensor

torch = import_module("torch")

Implementation = Callable[[Any], Any]
"""Takes weights, queues the work, and returns the result."""

ROTATED_BYTES = 512 << 20  # more than any GPU's cache
_TOLERANCES = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1e-2}

DATA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14, "float8_e4m3fn": 28}
GELU_BIAS = 36
MAX_WORKSPACE_BYTES = 1
_LINEAR_LAYER_CALLS = ("linear, gelu", "_addmm_activation")
_CALLS = 200  # few enough for the launch queue, which would block when full


@dataclass(frozen=True)
class LayerShape:
    dtype: str
    m: int
    n: int
    k: int
    batch: int = 1

    @property
    def is_fp8(self) -> bool:
        return self.dtype.startswith("float8")

    @property
    def out_dtype(self) -> str:
        return "bfloat16" if self.is_fp8 else self.dtype

    def __str__(self) -> str:
        batch = f"{self.batch}*" if self.batch > 1 else ""
        return f"{self.dtype.partition('_')[0]} {batch}{self.m}x{self.n}x{self.k}"


SHAPES = (
    LayerShape("float32", 267, 14336, 4096),
    LayerShape("float32", 267, 4096, 14336),
    LayerShape("float16", 17, 5120, 5120),
    LayerShape("float16", 983, 5120, 5120),
    LayerShape("bfloat16", 267, 14336, 4096),
    LayerShape("bfloat16", 267, 4096, 14336),
    LayerShape("bfloat16", 8192, 8192, 8192),
    LayerShape("float8_e4m3fn", 1024, 4096, 4096, batch=2),
)


def require_gpu() -> None:
    if not torch.cuda.is_available():
        raise UnavailableError("PyTorch sees no GPU")
    probe = torch.ones(8, 8, device="cuda")
    if (choice := gc.explain(probe, probe)).backend is None:
        raise UnavailableError(f"no back end serves this GPU: {choice}")
    torch.backends.cuda.matmul.allow_tf32 = False


def gelu(x: Any) -> Any:
    return torch.nn.functional.gelu(x, approximate="tanh")


class Layer:
    """The tensors of one linear layer, with several copies of the weights to defeat the cache."""

    def __init__(self, shape: LayerShape, settings: Settings) -> None:
        n, k = (math.ceil(settings.size(size) / 16) * 16 for size in (shape.n, shape.k))
        self.shape = shape = replace(shape, m=settings.size(shape.m), n=n, k=k)
        self.settings = settings
        batch = (shape.batch,) if shape.batch > 1 else ()

        def random(dtype: str, *sizes: int, scale: float = 1.0) -> Any:
            return (torch.randn(*sizes, device="cuda") * scale).to(getattr(torch, dtype))

        self.x = random(shape.dtype, *batch, shape.m, k)
        copies = min(math.ceil(ROTATED_BYTES / (shape.batch * n * k * self.x.element_size())), 16)
        self.weights = [
            random(shape.dtype, *batch, n, k, scale=k**-0.5).transpose(-1, -2)
            for _ in range(copies)
        ]
        self.bias = random(shape.out_dtype, n)
        self.out = random(shape.out_dtype, *batch, shape.m, n)
        self.scale = torch.ones((), device="cuda")

    def ours(self, fused: bool, backend: str | None = None) -> Implementation:
        options = {"bias": self.bias, "activation": "gelu"} if fused else {}
        if self.shape.is_fp8:
            options |= {"scale_a": self.scale, "scale_b": self.scale}
        return functools.partial(gc.matmul, self.x, out=self.out, backend=backend, **options)

    def check(self, name: str, result: Any, fused: bool) -> None:
        """Raise WrongResultError unless `result` is x @ weights[0] (with bias, GELU if fused)."""
        expected = self.x.double() @ self.weights[0].double()
        if fused:
            expected = gelu(expected + self.bias)
        if isinstance(result, list):
            result = torch.stack(result)
        error = float((result.double() - expected).norm() / expected.norm())
        check_error(f"{name} on {self.shape}", error, _TOLERANCES[self.shape.out_dtype])

    def time_on_gpu(self, implementation: Implementation, calls: int) -> float:
        """Return microseconds per call. The GPU waits until all are queued, to exclude the host."""
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda._sleep(calls * 200_000)
        implementation(self.weights[-1])
        start.record()
        for index in range(calls):
            implementation(self.weights[index % len(self.weights)])
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000 / calls

    def compare(
        self, implementations: Mapping[str, Implementation], fused: bool
    ) -> dict[str, float]:
        """Check each implementation's result, and return their median times."""
        for name, implementation in implementations.items():
            self.out.fill_(math.nan)
            self.check(name, implementation(self.weights[0]), fused)
        slowest = max(
            self.time_on_gpu(implementation, 1) for implementation in implementations.values()
        )
        calls = min(max(round(4000 / slowest), 4), 48)
        timer = functools.partial(self.time_on_gpu, calls=calls)
        timers = {name: functools.partial(timer, run) for name, run in implementations.items()}
        return self.settings.medians(timers)


@dataclass(frozen=True)
class LtApi:
    """The constants that differ between the headers of cuBLASLt and hipBLASLt."""

    prefix: str
    compute_32f: int
    transposed: int
    trans_a: int
    epilogue: int
    bias_pointer: int
    batch_count: int
    batch_stride: int
    workspace_bytes: int


CUBLASLT = LtApi("cublasLt", 68, 1, 3, 7, 8, 5, 6, 32 << 20)
HIPBLASLT = LtApi("hipblasLt", 2, 112, 0, 2, 3, 0, 1, 76 << 20)
LT_API = HIPBLASLT if torch.version.hip else CUBLASLT


def loaded_library(name: str) -> ctypes.CDLL:
    """Return the copy of a shared library that this process has already loaded."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        path = line.split(maxsplit=5)[-1]
        if Path(path).name.lower().startswith(f"{name.lower()}.so"):
            return ctypes.CDLL(path)
    raise UnavailableError(f"{name} is not loaded")


class VendorCall:
    """A layer's GEMM called directly in cuBLASLt or hipBLASLt, with the heuristic's first kernel.

    As column-major matrices, it is out' = w @ x'.
    """

    def __init__(self, layer: Layer, fused: bool) -> None:
        self.layer, shape = layer, layer.shape
        self.library = loaded_library(f"lib{LT_API.prefix}")
        self.function = getattr(self.library, f"{LT_API.prefix}Matmul")
        self.workspace = torch.empty(LT_API.workspace_bytes, dtype=torch.uint8, device="cuda")
        self.alpha, self.beta = c_float(1), c_float(0)
        self.created: list[tuple[str, c_void_p]] = []
        self.handle = self._create("")
        self.matmul = self._create("MatmulDesc", LT_API.compute_32f, DATA_TYPES["float32"])
        self._set("MatmulDesc", self.matmul, LT_API.trans_a, c_int32(LT_API.transposed))
        if fused:
            bias = c_void_p(layer.bias.data_ptr())
            self._set("MatmulDesc", self.matmul, LT_API.epilogue, c_int32(GELU_BIAS))
            self._set("MatmulDesc", self.matmul, LT_API.bias_pointer, bias)
        self.w = self._layout(shape.dtype, shape.k, shape.n)
        self.x = self._layout(shape.dtype, shape.k, shape.m)
        self.out = self._layout(shape.out_dtype, shape.n, shape.m)

        preference = self._create("MatmulPreference")
        limit = c_uint64(LT_API.workspace_bytes)
        self._set("MatmulPreference", preference, MAX_WORKSPACE_BYTES, limit)
        self.choice, found = (c_uint64 * 32)(), c_int32()  # a result begins with its algorithm
        query = self.handle, self.matmul, self.w, self.x, self.out, self.out, preference
        self._call("MatmulAlgoGetHeuristic", *query, 1, self.choice, byref(found))
        if not found.value:
            raise UnavailableError(f"{LT_API.prefix} has no kernel for {shape}")

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, LT_API.prefix + name)(*arguments):
            raise UnavailableError(f"{LT_API.prefix}{name} refuses {self.layer.shape} ({status})")

    def _create(self, kind: str, *arguments: object) -> c_void_p:
        created = c_void_p()
        self._call(f"{kind}Create", byref(created), *arguments)
        self.created.append((kind, created))
        return created

    def _set(self, kind: str, target: c_void_p, attribute: int, value: Any) -> None:
        size = c_size_t(ctypes.sizeof(value))
        self._call(f"{kind}SetAttribute", target, attribute, byref(value), size)

    def _layout(self, dtype: str, rows: int, columns: int) -> c_void_p:
        sizes = c_uint64(rows), c_uint64(columns), c_int64(rows)
        layout = self._create("MatrixLayout", DATA_TYPES[dtype], *sizes)
        if (batch := self.layer.shape.batch) > 1:
            self._set("MatrixLayout", layout, LT_API.batch_count, c_int32(batch))
            self._set("MatrixLayout", layout, LT_API.batch_stride, c_int64(rows * columns))
        return layout

    def arguments(self, weights: Any) -> list[c_void_p]:
        """Return the arguments of hipblasLtMatmul or cublasLtMatmul, each as a void pointer."""
        x, out = self.layer.x.data_ptr(), self.layer.out.data_ptr()
        words = [
            *(self.handle.value, self.matmul.value, ctypes.addressof(self.alpha)),
            *(weights.data_ptr(), self.w.value, x, self.x.value, ctypes.addressof(self.beta)),
            *(out, self.out.value, out, self.out.value, ctypes.addressof(self.choice)),
            *(self.workspace.data_ptr(), LT_API.workspace_bytes),
            torch.cuda.current_stream().cuda_stream,
        ]
        return [c_void_p(word) for word in words]

    def __call__(self, weights: Any) -> Any:
        self._call("Matmul", *self.arguments(weights))
        return self.layer.out

    def __enter__(self) -> "VendorCall":
        return self

    def __exit__(self, *_: object) -> None:
        torch.cuda.synchronize()
        for kind, created in reversed(self.created):
            self._call(f"{kind}Destroy", created)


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
    """Time gemm-core's best back end against PyTorch and a direct hipBLASLt or cuBLASLt call."""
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
    """Time gemm-core's own GPU kernel against hipBLASLt or cuBLASLt."""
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
    """Time the CPU cost of launching a small GEMM, against torch.mm and the vendor's C call."""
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
