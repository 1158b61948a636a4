"""Writes tuned solutions as the files that hipBLASLt, rocBLAS and PyTorch's TunableOp read."""

import importlib.metadata
import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gemm_core._dtypes import BENCH_TYPES, accumulator_type
from gemm_core._errors import InputError
from gemm_core._files import BLOCK_BYTES, decode_text, text_blocks
from gemm_core.shapes import Shape
from gemm_core.tune.tuning_file import TuningEntry, parse_settings, stored_number

_FIRST_WITH_OVERRIDES, _FIRST_WITH_HEADERS = 1200, 100000
_RESERVED_IN_ROCBLAS, _FIRST_WITH_NEGATIVE_ROWS = 10, (5, 8)
# The position of each column among the 37 fields of a hipBLASLt file without headers.
_HIPBLASLT_COLUMNS = {
    "transA": 0, "transB": 1, "batch_count": 3, "m": 4, "n": 5, "k": 6,
    "a_type": 17, "b_type": 18, "c_type": 19, "compute_type": 21, "solution_index": 34,
}  # fmt: skip

_Validators = dict[str, str]
_TORCH_TYPES = {"float64": "double", "float32": "float", "float16": "Half", "bfloat16": "BFloat16"}
_MAX_VALIDATORS_BYTES = 1 << 20


class NotExportableError(Exception):
    """A tuning result does not fit the export format, and is left out with a note."""


class BlasGemm(NamedTuple):
    """A GEMM's arguments in column-major BLAS terms, where A is gemm-core's b and B is its a."""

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
    """Return the index of a library's fastest tuned kernel, or raise NotExportableError."""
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
    """Return a type's name in hipBLASLt's override file, which names FNUZ and OCP FP8 alike."""
    return BENCH_TYPES[dtype.replace("e4m3fnuz", "e4m3fn").removesuffix("fnuz")]


def hipblaslt_overrides(entries: list[TuningEntry], notes: list[str]) -> str:
    """Format tuning results as the file that HIPBLASLT_TUNING_OVERRIDE_FILE names."""
    digits, _, revision = _require_version(entries, "hipblaslt").partition("-")
    number = stored_number(digits, "hipBLASLt's version")
    if number < _FIRST_WITH_OVERRIDES:
        raise InputError("this was tuned with a hipBLASLt before 0.12, which has no override file")
    has_headers = number >= _FIRST_WITH_HEADERS
    lines, seen = [f"Git Version: {revision}"], set()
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
    return "\n".join([*lines, ""])


def _number_in_rocblas_file(index: int, version: tuple[int, ...]) -> int | None:
    """Convert a solution index from rocBLAS's API to its override file's, or None if it has none.

    From 5.0, the API lists Tensile's solutions below -10, and hipBLASLt's above 0. The file takes
    only Tensile's, and before 5.8 only under Tensile's own numbers, which start at 1.
    """
    if index >= -_RESERVED_IN_ROCBLAS:
        return index if index > 0 and version < (5,) else None
    return index if version >= _FIRST_WITH_NEGATIVE_ROWS else -index - _RESERVED_IN_ROCBLAS


def rocblas_overrides(entries: list[TuningEntry], notes: list[str]) -> str:
    """Format tuning results as the file that ROCBLAS_TENSILE_GEMM_OVERRIDE_PATH names."""
    parts = _require_version(entries, "rocblas").split(".")[:2]
    version = tuple(stored_number(part, "rocBLAS's version") for part in parts)
    head = "transA,transB,M,N,batch_count,K,alpha,beta,lda,ldb,ldc,"
    tail = "input_type,output_type,compute_type,solution_index"
    plain, batched = [head + tail], [f"{head}stride_a,stride_b,stride_c,{tail}"]
    for entry, listed in _with_solutions(entries, "rocblas", notes):
        if (index := _number_in_rocblas_file(listed, version)) is None:
            notes.append(f"{entry.shape} is left out: rocBLAS's file takes only Tensile's kernels")
            continue
        shape, gemm = entry.shape, blas_gemm(entry.shape)
        dtypes = shape.dtype_a, shape.dtype_d, accumulator_type(shape.dtype_a)
        types = [BENCH_TYPES[dtype] for dtype in dtypes]
        sizes = (*gemm[:4], shape.batch, gemm.k, 1, int(shape.with_c), *gemm[5:8], *gemm.strides)
        (batched if gemm.strides else plain).append(",".join(map(str, (*sizes, *types, index))))
    return "\n".join([*plain, *(batched if len(batched) > 1 else []), ""])


def _type_name(dtype: str) -> str:
    return _TORCH_TYPES.get(dtype, dtype.capitalize())


def _own_validators(entry: TuningEntry) -> dict[str, str]:
    """Return the library versions and GPU of a tuning result, as TunableOp's Validator rows."""
    if not entry.arch.startswith("gfx"):
        return {}
    parts = entry.libraries.rpartition("HIP ")[2].partition(".")[::2]
    major, minor = (stored_number(part, "HIP's version") for part in parts)
    values = {
        "HIP_VERSION": str(100 * major + minor),
        "HIPBLASLT_VERSION": version_of(entry, "hipblaslt"),
        "GCN_ARCH_NAME": entry.arch,
        "ROCBLAS_VERSION": version_of(entry, "rocblas"),
    }
    return {name: value for name, value in values.items() if value}


def _validators_in(path: Path, own: dict[str, str]) -> dict[str, str]:
    """Read a TunableOp file's Validator rows (version checks), which vary by PyTorch release.

    They must match `own`, what was tuned with: solution numbers hold only for the same libraries.
    """
    blocks = itertools.islice(text_blocks(str(path)), _MAX_VALIDATORS_BYTES // BLOCK_BYTES)
    lines = decode_text(b"".join(blocks)).splitlines()
    # A spreadsheet may have changed the quotes and delimiters.
    rows = [re.findall(r'[^,;"\s](?:[^,;"\t]*[^,;"\s])?', line) for line in lines]
    given = {row[1]: row[2] for row in rows if len(row) >= 3 and row[0].lower() == "validator"}
    if "PT_VERSION" not in given:
        raise InputError(f"{path} has no Validator lines, so it is not a TunableOp results file")
    for name in ("HIPBLASLT_VERSION", "ROCBLAS_VERSION", "GCN_ARCH_NAME"):
        if name in given and name in own and given[name] != own[name]:
            raise InputError(
                f"{path} has {name} {given[name]}, but this was tuned with {own[name]}"
            )
    return given


def _torch_version(given: str | None) -> str:
    try:
        version = given or importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        raise InputError("PyTorch is not installed: give --torch-version or --validators") from None
    parts = version.partition("+")[0].split(".")[:3]
    if len(parts) < 3 or not all(part[:1].isdecimal() and part.isalnum() for part in parts):
        raise InputError(f"PyTorch's version must be like 2.11.0, not {version[:40]!r}")
    return ".".join(part.partition("a")[0] for part in parts)


def _signature(shape: Shape) -> str:
    """Return a GEMM's key in PyTorch TunableOp's CSV, or raise NotExportableError."""
    gemm = blas_gemm(shape)
    order = gemm.trans_a + gemm.trans_b
    sizes = f"{order.lower()}_{gemm.m}_{gemm.n}_{gemm.k}"
    leading = f"_ld_{gemm.lda}_{gemm.ldb}_{gemm.ldc}"
    if shape.dtype_a.startswith("float8") and shape.batch == 1:
        types = "_".join(map(_type_name, (shape.dtype_b, shape.dtype_a, shape.dtype_d)))
        bias = _type_name(shape.dtype_of("bias")) if shape.bias else "None"
        rowwise = int(shape.scale_a == "vector")
        return f"ScaledGemmTunableOp_{types}_{order},{sizes}{leading}_rw_{rowwise}_bias_{bias}"
    is_scaled, is_fused_batch = shape.scale_a or shape.scale_b, shape.bias and shape.batch > 1
    if (
        shape.dtype_a not in _TORCH_TYPES
        or shape.dtype_d != shape.dtype_a
        or is_scaled
        or is_fused_batch
    ):
        raise NotExportableError("TunableOp has no such operation")
    kind = f"TunableOp_{'tf32' if shape.allow_tf32 else _TORCH_TYPES[shape.dtype_a]}_{order}"
    if shape.batch > 1:
        return f"GemmStridedBatched{kind},{sizes}_B_{shape.batch}{leading}"
    return f"{'GemmAndBias' if shape.bias else 'Gemm'}{kind},{sizes}{leading}"


def _solution(entry: TuningEntry) -> str:
    """Return "kernel,ms" for a TunableOp row. Even kernel "Default" saves PyTorch a search."""
    choices = []
    needs_lt = entry.shape.bias or entry.shape.dtype_a.startswith("float8")
    for backend in ("hipblaslt",) if needs_lt else ("hipblaslt", "rocblas"):
        with suppress(
            KeyError, NotExportableError
        ):  # it was not tuned, or PyTorch cannot run its best
            best, name = entry.best[backend], "Default"
            if best.name:
                name = f"Gemm_{backend.capitalize()}_{solution_index(entry, backend)}"
            choices.append((best.microseconds, name))
    microseconds, name = min(choices, default=(entry.default_microseconds or 0, "Default"))
    return f"{name},{microseconds / 1000:.6g}"


def tunableop_validators(entry: TuningEntry, torch: str | None, path: Path | None) -> _Validators:
    """Return the versions that head a TunableOp file: from `path`, or else `torch` and `entry`."""
    if entry.backend == "cpu":
        raise InputError("this was tuned on a CPU, and TunableOp is for GPUs")
    own = _own_validators(entry)
    return _validators_in(path, own) if path else {"PT_VERSION": _torch_version(torch)} | own


def tunableop_results(entries: list[TuningEntry], validators: _Validators, notes: list[str]) -> str:
    """Format tuning results as the CSV file that PYTORCH_TUNABLEOP_FILENAME names."""
    if not entries[0].arch.startswith("gfx"):
        notes.append("on NVIDIA GPUs TunableOp has no solutions, so every row is Default")
    rows: dict[str, str] = {}
    for entry in entries:
        try:
            rows.setdefault(_signature(entry.shape), _solution(entry))
        except NotExportableError as reason:
            notes.append(f"{entry.shape} is left out: {reason}")
    lines = [f"Validator,{name},{value}" for name, value in validators.items()]
    return "\n".join([*lines, *map(",".join, rows.items()), ""])
