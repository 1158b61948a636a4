"""Matrix multiplication with a fused epilogue on ROCm, CUDA and the CPU."""

from gemm_core import _native
from gemm_core._info import Info, explain_arch, info
from gemm_core._native import BackendError, Plan, explain, matmul, plan
from gemm_core._reports import Explanation, RecordedCall, record

__version__ = _native.version()

__all__ = [
    "BackendError",
    "Explanation",
    "Info",
    "Plan",
    "RecordedCall",
    "__version__",
    "explain",
    "explain_arch",
    "info",
    "matmul",
    "plan",
    "record",
]
