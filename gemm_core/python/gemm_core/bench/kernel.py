"""Our own kernel beside the vendor's."""

from collections.abc import Iterator

import gemm_core as gc
from gemm_core.bench.layers import SHAPES, Layer, LayerShape, require_gpu, torch
from gemm_core.bench.results import Comparison, Settings, UnavailableError
from gemm_core.bench.vendor import LT_API, VendorCall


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
