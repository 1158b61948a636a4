"""A tuned shape as the vendors' libraries see it: column-major, so that their A is our b."""

from typing import NamedTuple

from gemm_core.shapes import Shape
from gemm_core.tune.entries import TuningEntry, parse_settings, stored_number


class NotExportableError(Exception):
    """The other library's file cannot express an entry, which is left out with a note."""


class ExportedFile(NamedTuple):
    text: str
    notes: list[str]


class BlasGemm(NamedTuple):
    """A shape in the vendors' column-major terms, in which their A is gemm-core's b."""

    trans_a: str
    trans_b: str
    m: int
    n: int
    k: int
    lda: int
    ldb: int
    ldc: int
    strides: list[int]


def blas_gemm(shape: Shape) -> BlasGemm:
    steps = [shape.layout(operand)[1] for operand in "bad"]
    lda, ldb, ldc = (max(operand_steps[-2:]) for operand_steps in steps)
    trans_a, trans_b = ("T" if by_column else "N" for by_column in (shape.col_b, shape.col_a))
    strides = [operand_steps[0] for operand_steps in steps] if shape.batch > 1 else []
    return BlasGemm(trans_a, trans_b, shape.n, shape.m, shape.k, lda, ldb, ldc, strides)


def version_of(entry: TuningEntry, backend: str) -> str | None:
    """Return a library's version, such as "100202-5b5" for "hipBLASLt 100202-5b5, HIP 7.2"."""
    text = entry.all_libraries.get(backend)
    return text and text.partition(",")[0].partition(" ")[2]


def solution_index(entry: TuningEntry, backend: str) -> int:
    """Return the number of a library's best solution. Raises NotExportableError with a reason."""
    if not (best := entry.best.get(backend)):
        raise NotExportableError(f"{backend} was not tuned for it")
    if not best.name:
        raise NotExportableError(f"no solution beats {backend}'s default")
    settings = parse_settings(best.name)
    if settings.get("epilogue") != "fused":
        raise NotExportableError(f"{backend}'s best needs gemm-core's own epilogue")
    if entry.shape.batch > 1 and entry.shape.stride_b == 0:
        raise NotExportableError("gemm-core may have stacked its batch into one product")
    if "kernel" not in settings:
        raise NotExportableError(f"{backend}'s best has no solution number")
    return stored_number(settings["kernel"], "a solution")
