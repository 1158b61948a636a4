"""The linear layers that are timed on the GPU, as PyTorch tensors: x[m, k] @ w[n, k].T."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import gemm_core as gc
from gemm_core.bench.results import Settings, UnavailableError, check_error

torch = import_module("torch")

Implementation = Callable[[Any], Any]
"""Takes weights, queues the work, and returns the result."""

ROTATED_BYTES = 512 << 20  # more than any GPU's cache
_TOLERANCES = {"float32": 2e-5, "float16": 2e-3, "bfloat16": 1e-2}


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
