"""`matmul`, and `explain`, its dry run."""

from typing import Any, Literal, TypedDict, Unpack

from gemm_core import _native, _operands
from gemm_core._constants import DTYPE_NAMES, HOST
from gemm_core._libraries import library_of
from gemm_core._reports import Explanation, note_call, to_explanation
from gemm_core._wheels import announce_wheel_folders

Activation = Literal["relu", "gelu"]


class Options(TypedDict, total=False):
    """The keyword arguments of `matmul`."""

    c: Any
    alpha: float
    beta: float
    bias: Any
    activation: Activation | None
    out: Any
    out_dtype: object
    backend: str | None
    stream: object


class _Request:
    """One call's arguments in the binding's terms. It keeps the borrowed arrays alive."""

    def __init__(self, a: Any, b: Any, options: Options) -> None:
        memory = _operands.memory_of(a, "a")
        if memory != HOST:
            announce_wheel_folders()
        self.stream = _operands.stream_handle(options.get("stream"), a, memory)
        self.out_dtype = _operands.dtype_code(options.get("out_dtype"))
        self.a = _operands.export(a, "a", self.stream)
        self.b = _operands.export(b, "b", self.stream)
        self.c = _operands.export_optional(options.get("c"), "c", self.stream)
        self.bias = _operands.export_optional(options.get("bias"), "bias", self.stream)
        self.settings = (
            _operands.scalar(options.get("alpha", 1.0), "alpha"),
            _operands.scalar(options.get("beta", 0.0), "beta"),
            _operands.activation_code(options.get("activation")),
            _operands.backend_name(options.get("backend")),
            self.stream,
        )

    def allocate_result(self, like: Any) -> Any:
        shape, input_dtype = _native.result_type(self.a, self.b)
        dtype = DTYPE_NAMES[self.out_dtype or input_dtype]
        return library_of(like).empty(like, shape, dtype, self.stream)

    def arguments(self, out: Any) -> "_native._Arguments":
        exported = _operands.export_optional(out, "out", self.stream)
        return (self.a, self.b, self.c, self.bias, exported, self.out_dtype, *self.settings)


def matmul(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: float = 1.0,
    beta: float = 0.0,
    bias: Any = None,
    activation: Activation | None = None,
    out: Any = None,
    out_dtype: object = None,
    backend: str | None = None,
    stream: object = None,
) -> Any:
    """Compute `activation(alpha * (a @ b) + beta * c + bias)` where the operands are.

    Args:
        a, b: DLPack arrays of one type (float32, float16 or bfloat16), shaped as for NumPy's `@`.
        c: Broadcast to the result. It may be `out`, and is not read if `beta` is 0.
        bias: A vector along the result's last axis.
        activation: "relu", or "gelu" in its tanh form.
        out: The array to fill. By default `a`'s library makes one.
        out_dtype: The result's type; by default that of `out`, or else of `a`.
        backend: The only back end to try.
        stream: A PyTorch or CuPy stream, or a raw handle; by default the current one.

    Raises:
        TypeError, ValueError: An argument breaks the rule that the message states.
        BackendError: No back end can serve the call, or the chosen one failed.
    """
    options = Options(
        c=c,
        alpha=alpha,
        beta=beta,
        bias=bias,
        activation=activation,
        out_dtype=out_dtype,
        backend=backend,
        stream=stream,
    )
    request = _Request(a, b, options)
    if out is None:
        out = request.allocate_result(like=a)
    note_call(_native.matmul(*request.arguments(out)))
    return out


def explain(a: Any, b: Any, **options: Unpack[Options]) -> Explanation:
    """Say which back end `matmul` would use for these arguments, and why not a better one."""
    for name in sorted(options.keys() - Options.__optional_keys__):
        raise TypeError(f"explain() got an unexpected keyword argument {name!r}")
    request = _Request(a, b, options)
    return to_explanation(_native.explain(*request.arguments(options.get("out"))))
