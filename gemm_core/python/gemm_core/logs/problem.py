"""A GEMM as the libraries state it: column-major, D[m, n] = op(A)[m, k] @ op(B)[k, n]."""

from typing import Any, NamedTuple


class Problem(NamedTuple):
    """A GEMM in the libraries' column-major terms: D[m, n] = op(A)[m, k] @ op(B)[k, n].

    None means that the log does not say, and "none" that the feature is not used. Every string is a
    plain word, so it is safe in a command or a spreadsheet.
    """

    m: int
    n: int
    k: int
    batch: int | None = 1
    trans_a: str = "N"
    trans_b: str = "N"
    a_type: str | None = None
    b_type: str | None = None
    c_type: str | None = None
    d_type: str | None = None
    compute_type: str | None = None
    with_c: bool | None = None
    bias: bool = False
    bias_type: str | None = None
    activation: str = "none"
    scale_a: str | None = "none"
    scale_b: str | None = "none"
    scale_c: bool | None = False
    scale_d: bool | None = False
    scale_alpha: bool | None = False
    aux: bool = False
    gradient: bool = False
    bias_gradient: str = "none"
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    ldd: int | None = None
    stride_a: int | None = None
    stride_b: int | None = None
    stride_c: int | None = None
    stride_d: int | None = None
    backend: str | None = None

    @property
    def flops(self) -> int:
        """The floating-point operations of one call."""
        per_product = 8 if (self.a_type or "").startswith("complex") else 2
        return per_product * (1 if self.batch is None else self.batch) * self.m * self.n * self.k

    @property
    def is_fp8(self) -> bool:
        return (self.a_type or "").startswith("float8")

    def rows(self, operand: str) -> int:
        """Return the stored rows of "a", "b", "c" or "d", which is its least leading dimension."""
        if operand == "a":
            return self.m if self.trans_a == "N" else self.k
        if operand == "b":
            return self.k if self.trans_b == "N" else self.n
        return self.m

    def columns(self, operand: str) -> int:
        if operand == "a":
            return self.k if self.trans_a == "N" else self.m
        if operand == "b":
            return self.n if self.trans_b == "N" else self.k
        return self.n

    def exchanged(self) -> "Problem":
        """Swap A with B and m with n, which converts between row-major and column-major."""
        pairs = ("m n", "trans_a trans_b", "a_type b_type", "scale_a scale_b", "lda ldb")
        changes: dict[str, Any] = {}
        for first, second in map(str.split, (*pairs, "stride_a stride_b")):
            changes |= {first: getattr(self, second), second: getattr(self, first)}
        return self._replace(**changes)
