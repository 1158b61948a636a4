"""The linear layers that the GPU sections time, x[m, k] @ w[n, k].T, and the raw vendor call."""

import ctypes
import functools
import math
from collections.abc import Callable, Mapping
from ctypes import byref, c_float, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import gemm_core as gc
from gemm_core.bench.comparison import Settings, UnavailableError, check_error

torch = import_module("torch")

Implementation = Callable[[Any], Any]
"""Takes weights, queues the work, and returns the result."""

ROTATED_BYTES = 512 << 20  # more than any GPU's cache
_TOLERANCES = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1e-2}

DATA_TYPES = {"float32": 0, "float16": 2, "bfloat16": 14, "float8_e4m3fn": 28}
GELU_BIAS = 36
MAX_WORKSPACE_BYTES = 1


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
        """Raise WrongResultError unless `result` is the product with the first weights."""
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
        return self.settings.medians(
            {
                name: functools.partial(self.time_on_gpu, implementation, calls)
                for name, implementation in implementations.items()
            }
        )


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
        """Return the arguments for `function`, each as one machine word."""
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
