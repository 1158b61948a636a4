"""Matrix multiplication with a fused epilogue on ROCm, CUDA and the CPU."""

from gemm_core import _native
from gemm_core._native import BackendError, Plan, explain, matmul, plan

# The other names need `typing`, which is slow to import, so they are loaded on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from gemm_core._introspection import Explanation, Info, RecordedCall, explain_arch, info, record
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from gemm_core import _introspection

        globals()[name] = getattr(_introspection, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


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
