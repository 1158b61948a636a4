"""Our best back end on the GPU, beside PyTorch and the raw vendor call."""

import contextlib
from collections.abc import Iterator

import gemm_core as gc
from gemm_core.bench.layers import SHAPES, Implementation, Layer, gelu, require_gpu, torch
from gemm_core.bench.results import Comparison, Settings, UnavailableError
from gemm_core.bench.vendor import LT_API, VendorCall

_LINEAR_LAYER_CALLS = ("linear, gelu", "_addmm_activation")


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
