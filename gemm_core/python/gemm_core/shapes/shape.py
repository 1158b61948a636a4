"""The description of one GEMM problem."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from gemm_core._constants import DTYPES
from gemm_core._dtypes import short_type
from gemm_core._errors import InputError

_TYPE_FIELDS = ("dtype_a", "dtype_b", "dtype_d", "dtype_c", "dtype_bias")
_LARGEST = 2**63 - 1


class UnsupportedError(InputError):
    """A GEMM is valid, but has a type, activation or other feature that gemm-core lacks."""


@dataclass(frozen=True)
class Shape:
    """One GEMM: d[m, n] = a[m, k] @ b[k, n], with a row-major d. A linear layer has `col_b`.

    `ld_*` is the distance between rows (columns, with `col_*`) and `stride_*` that between the
    matrices of a batch, in elements. They are None where packed, and `dtype_c` and `dtype_bias`
    are None where they equal `dtype_d`, so that equal problems compare equal.
    """

    m: int
    n: int
    k: int
    batch: int = 1
    dtype_a: str = "float16"
    dtype_b: str = "float16"
    dtype_d: str = "float16"
    col_a: bool = False
    col_b: bool = False
    bias: bool = False
    activation: str | None = None
    with_c: bool = False
    scale_a: str | None = None
    scale_b: str | None = None
    calls: int = field(default=1, compare=False)
    config: Mapping[str, Any] = field(default_factory=dict, compare=False)
    dtype_c: str | None = None
    dtype_bias: str | None = None
    allow_tf32: bool = False
    ld_a: int | None = None
    ld_b: int | None = None
    ld_d: int | None = None
    stride_a: int | None = None
    stride_b: int | None = None
    stride_d: int | None = None

    def __post_init__(self) -> None:
        self._check()
        defaults = {
            "dtype_c": not self.with_c or self.dtype_c == self.dtype_d,
            "dtype_bias": not self.bias or self.dtype_bias == self.dtype_d,
        }
        for operand in "abd":
            lines, length = self._lines(operand)
            ld, stride = getattr(self, f"ld_{operand}"), getattr(self, f"stride_{operand}")
            if lines == 1 or ld is None:
                ld = length
            if ld < length:
                raise InputError(f"the leading dimension of {operand} is {ld}, below {length}")
            defaults[f"ld_{operand}"] = ld == length
            defaults[f"stride_{operand}"] = self.batch == 1 or stride == lines * ld
        for name, is_default in defaults.items():
            if is_default:
                object.__setattr__(self, name, None)
        if self.dtype_a != "float32":
            object.__setattr__(self, "allow_tf32", False)

    def _check(self) -> None:
        for name in ("m", "n", "k", "batch", "calls"):
            if not 0 < getattr(self, name) <= _LARGEST:
                raise InputError(f"{name} must be from 1 to 2^63 - 1, not {getattr(self, name)}")
        for name in _TYPE_FIELDS:
            if (dtype := getattr(self, name)) is not None and dtype not in DTYPES:
                raise UnsupportedError(f"gemm-core has no {dtype}")
        if self.dtype_d == "int8":
            raise UnsupportedError("gemm-core has no int8 results")
        if self.activation not in (None, "relu", "gelu"):
            raise UnsupportedError(f"gemm-core has no {self.activation} activation")
        if any((stride or 0) < 0 for stride in (self.stride_a, self.stride_b, self.stride_d)):
            raise UnsupportedError("a shape cannot have a negative batch stride")
        for scale in (self.scale_a, self.scale_b):
            if scale not in (None, "scalar", "vector"):
                raise UnsupportedError(f"gemm-core has no {scale} scales")

    def _lines(self, operand: str) -> tuple[int, int]:
        """Return an operand's number of rows (columns, if column-major), and their length."""
        if operand == "a":
            return (self.k, self.m) if self.col_a else (self.m, self.k)
        if operand == "b":
            return (self.n, self.k) if self.col_b else (self.k, self.n)
        return self.m, self.n

    def dtype_of(self, operand: str) -> str:
        """Return the element type of operand "a", "b", "c", "d" or "bias"."""
        return getattr(self, f"dtype_{operand}") or self.dtype_d

    def layout(self, operand: str) -> tuple[list[int], list[int]]:
        """Return the sizes and strides of matrix "a", "b" or "d": 3-D if batched, else 2-D."""
        lines, length = self._lines(operand)
        ld = getattr(self, f"ld_{operand}") or length
        lengths, strides = [lines, length], [ld, 1]
        if getattr(self, f"col_{operand}", False):
            lengths, strides = lengths[::-1], strides[::-1]
        if self.batch == 1:
            return lengths, strides
        stride = getattr(self, f"stride_{operand}")
        return [self.batch, *lengths], [lines * ld if stride is None else stride, *strides]

    def for_arch(self, arch: str) -> "Shape":
        """Return the shape in this GPU's FP8 encoding, FNUZ or OCP, which files seldom specify."""
        changes: dict[str, Any] = {}
        for name in _TYPE_FIELDS:
            if (dtype := getattr(self, name) or "").startswith("float8"):
                ocp, fnuz = ("e4m3fn", "e4m3fnuz") if "e4m3" in dtype else ("e5m2", "e5m2fnuz")
                changes[name] = f"float8_{fnuz if arch.startswith('gfx94') else ocp}"
        return replace(self, **changes)

    @property
    def flops(self) -> int:
        """The floating-point operations of one call."""
        return 2 * self.batch * self.m * self.n * self.k

    def as_json(self) -> dict[str, Any]:
        """Return the shape as a dict: element types, call count, and other non-default fields."""
        values = {}
        for member in fields(self):
            value = getattr(self, member.name)
            is_required = member.name in ("dtype_a", "dtype_b", "dtype_d", "calls")
            if member.name != "config" and (is_required or value != member.default):
                values[member.name] = value
        return values

    def __str__(self) -> str:
        inputs = dict.fromkeys(map(short_type, (self.dtype_a, self.dtype_b)))
        types = ",".join(inputs)
        if list(inputs) != [short_type(self.dtype_d)]:
            types += f">{short_type(self.dtype_d)}"
        sizes = f"{self.m}x{self.n}x{self.k}"
        if self.batch > 1:
            sizes = f"{self.batch}*{sizes}"
        scales = f"scales={self.scale_a or 'none'},{self.scale_b or 'none'}"
        layouts = (self.ld_a, self.ld_b, self.ld_d, self.stride_a, self.stride_b, self.stride_d)
        traits = {
            "col_a": self.col_a,
            "col_b": self.col_b,
            "bias": self.bias,
            str(self.activation): self.activation,
            "c": self.with_c,
            scales: self.scale_a or self.scale_b,
            "tf32": self.allow_tf32,
            "strided": any(step is not None for step in layouts),
        }
        return " ".join([types, sizes, *(name for name, present in traits.items() if present)])
