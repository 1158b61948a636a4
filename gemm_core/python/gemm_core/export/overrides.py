"""The files that make hipBLASLt and rocBLAS use tuned solutions in any program."""

from collections.abc import Iterator

from gemm_core._dtypes import BENCH_TYPES, accumulator_type
from gemm_core._errors import InputError
from gemm_core.export.library_terms import (
    ExportedFile,
    NotExportableError,
    blas_gemm,
    solution_index,
    version_of,
)
from gemm_core.tune.entries import TuningEntry, stored_number

_FIRST_WITH_OVERRIDES, _FIRST_WITH_HEADERS = 1200, 100000
_RESERVED_IN_ROCBLAS, _FIRST_WITH_NEGATIVE_ROWS = 10, (5, 8)
# The position of each column among the 37 fields of a hipBLASLt file without headers.
_HIPBLASLT_COLUMNS = {
    "transA": 0, "transB": 1, "batch_count": 3, "m": 4, "n": 5, "k": 6,
    "a_type": 17, "b_type": 18, "c_type": 19, "compute_type": 21, "solution_index": 34,
}  # fmt: skip


def _with_solutions(
    entries: list[TuningEntry], backend: str, notes: list[str]
) -> Iterator[tuple[TuningEntry, int]]:
    for entry in entries:
        try:
            yield entry, solution_index(entry, backend)
        except NotExportableError as reason:
            notes.append(f"{entry.shape} is left out: {reason}")


def _require_version(entries: list[TuningEntry], backend: str) -> str:
    if not (version := version_of(entries[0], backend)):
        raise InputError(f"{backend} was not available when {entries[0].device} was tuned")
    return version


def _hipblaslt_type(dtype: str) -> str:
    """Return a type's name in hipBLASLt's file, where FP8 means the GPU's own encoding."""
    return BENCH_TYPES[dtype.replace("e4m3fnuz", "e4m3fn").removesuffix("fnuz")]


def hipblaslt_overrides(entries: list[TuningEntry]) -> ExportedFile:
    """Return the file for HIPBLASLT_TUNING_OVERRIDE_FILE."""
    digits, _, revision = _require_version(entries, "hipblaslt").partition("-")
    number = stored_number(digits, "hipBLASLt's version")
    if number < _FIRST_WITH_OVERRIDES:
        raise InputError("this was tuned with a hipBLASLt before 0.12, which has no override file")
    has_headers = number >= _FIRST_WITH_HEADERS
    lines, notes, seen = [f"Git Version: {revision}"], list[str](), set()
    for entry, index in _with_solutions(entries, "hipblaslt", notes):
        shape, gemm = entry.shape, blas_gemm(entry.shape)
        types = [_hipblaslt_type(dtype) for dtype in (shape.dtype_b, shape.dtype_a, shape.dtype_d)]
        compute = "xf32_r" if shape.allow_tf32 else BENCH_TYPES[accumulator_type(shape.dtype_a)]
        key = (*gemm[:2], shape.batch, *gemm[2:5], *types, compute)
        if index <= 0 or key in seen:
            cause = "it ignores solution 0" if index <= 0 else "it cannot tell it from another"
            notes.append(f"{shape} is left out of hipBLASLt's file: {cause}")
            continue
        seen.add(key)
        values = list(map(str, (*key, index)))
        if has_headers:
            lines += [",".join(_HIPBLASLT_COLUMNS), ",".join(values)]
        else:
            row = dict(zip(_HIPBLASLT_COLUMNS.values(), values, strict=True))
            row |= {35: entry.arch, 36: entry.device.split()[-2]}
            lines.append(",".join(row.get(place, "0") for place in range(37)))
    return ExportedFile("\n".join([*lines, ""]), notes)


def _number_in_rocblas_file(index: int, version: tuple[int, ...]) -> int | None:
    """Convert a solution number of rocBLAS's API to the one in its file, or return None.

    From 5.0, the API lists Tensile's solutions below -10, and hipBLASLt's above 0. The file takes
    only Tensile's, and before 5.8 only under Tensile's own numbers, which start at 1.
    """
    if index >= -_RESERVED_IN_ROCBLAS:
        return index if index > 0 and version < (5,) else None
    return index if version >= _FIRST_WITH_NEGATIVE_ROWS else -index - _RESERVED_IN_ROCBLAS


def rocblas_overrides(entries: list[TuningEntry]) -> ExportedFile:
    """Return the file for ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH."""
    parts = _require_version(entries, "rocblas").split(".")[:2]
    version = tuple(stored_number(part, "rocBLAS's version") for part in parts)
    head = "transA,transB,M,N,batch_count,K,alpha,beta,lda,ldb,ldc,"
    tail = "input_type,output_type,compute_type,solution_index"
    plain, batched, notes = [head + tail], [f"{head}stride_a,stride_b,stride_c,{tail}"], list[str]()
    for entry, listed in _with_solutions(entries, "rocblas", notes):
        if (index := _number_in_rocblas_file(listed, version)) is None:
            notes.append(f"{entry.shape} is left out: rocBLAS's file takes only Tensile's kernels")
            continue
        shape, gemm = entry.shape, blas_gemm(entry.shape)
        types = [
            BENCH_TYPES[dtype]
            for dtype in (shape.dtype_a, shape.dtype_d, accumulator_type(shape.dtype_a))
        ]
        sizes = (*gemm[:4], shape.batch, gemm.k, 1, int(shape.with_c), *gemm[5:8], *gemm.strides)
        (batched if gemm.strides else plain).append(",".join(map(str, (*sizes, *types, index))))
    return ExportedFile("\n".join([*plain, *(batched if len(batched) > 1 else []), ""]), notes)
