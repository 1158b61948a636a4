"""The results file of PyTorch's TunableOp."""

import importlib.metadata
import itertools
import re
from contextlib import suppress
from pathlib import Path

from gemm_core._errors import InputError
from gemm_core.export.library_terms import (
    ExportedFile,
    NotExportableError,
    blas_gemm,
    solution_index,
    version_of,
)
from gemm_core.logs import sources
from gemm_core.shapes import Shape
from gemm_core.tune.entries import TuningEntry, stored_number

_TORCH_TYPES = {"float64": "double", "float32": "float", "float16": "Half", "bfloat16": "BFloat16"}
_MAX_VALIDATORS_BYTES = 1 << 20


def _type_name(dtype: str) -> str:
    return _TORCH_TYPES.get(dtype, dtype.capitalize())


def _own_validators(entry: TuningEntry) -> dict[str, str]:
    """Return TunableOp's validators for the libraries that an entry was tuned with."""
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
    """Read the validators from a results file, since each PyTorch version has its own set.

    They must match `own`, because solution numbers are valid only for the same libraries.
    """
    blocks = itertools.islice(
        sources.text_blocks(str(path)), _MAX_VALIDATORS_BYTES // sources.BLOCK_BYTES
    )
    lines = sources.decode_text(b"".join(blocks)).splitlines()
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
    """Return TunableOp's key for a shape. Raises NotExportableError if it has no such operation."""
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
    """Return the faster library's solution and time. "Default" still saves PyTorch a search."""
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


def tunableop_results(
    entries: list[TuningEntry], torch_version: str | None, validators: Path | None
) -> ExportedFile:
    """Return the file for PYTORCH_TUNABLEOP_FILENAME."""
    if entries[0].backend == "cpu":
        raise InputError("this was tuned on a CPU, and TunableOp is for GPUs")
    own = _own_validators(entries[0])
    if validators:
        stated = _validators_in(validators, own)
    else:
        stated = {"PT_VERSION": _torch_version(torch_version)} | own
    rows: dict[str, str] = {}
    notes = [] if own else ["on NVIDIA GPUs TunableOp has no solutions, so every row is Default"]
    for entry in entries:
        try:
            rows.setdefault(_signature(entry.shape), _solution(entry))
        except NotExportableError as reason:
            notes.append(f"{entry.shape} is left out: {reason}")
    lines = [f"Validator,{name},{value}" for name, value in stated.items()]
    return ExportedFile("\n".join([*lines, *map(",".join, rows.items()), ""]), notes)
