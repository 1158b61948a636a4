"""Explains the errors in a log, and advises what to change."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gemm_core._terminal import counted
from gemm_core.logs.counting import Counts, Gemm, LoggedError
from gemm_core.logs.records import NAMES

_NUMBERED = {
    "cuBLAS": "1 NOT_INITIALIZED 3 ALLOC_FAILED 7 INVALID_VALUE 8 ARCH_MISMATCH 11 MAPPING_ERROR "
    "13 EXECUTION_FAILED 14 INTERNAL_ERROR 15 NOT_SUPPORTED",
    "hipBLAS": "1 NOT_INITIALIZED 2 ALLOC_FAILED 3 INVALID_VALUE 4 MAPPING_ERROR "
    "5 EXECUTION_FAILED 6 INTERNAL_ERROR 7 NOT_SUPPORTED 8 ARCH_MISMATCH",
    "rocBLAS": "1 invalid_handle 2 not_implemented 3 invalid_pointer 4 invalid_size 5 memory_error "
    "6 internal_error 7 perf_degraded 11 invalid_value",
}
_STATUSES = {name: dict(re.findall(r"(\d+) (\w+)", text)) for name, text in _NUMBERED.items()}
_NUMBERING = {
    **dict.fromkeys(["cublas", "cublaslt"], "cuBLAS"),
    **dict.fromkeys(["hipblas", "hipblaslt"], "hipBLAS"),
    "rocblas": "rocBLAS",
}

BATCH_COUNTS = (
    "The batch counts of the matrices differ. Set the same count on the layouts of A, B, C and D; "
    "to share a matrix, keep the count and give it a stride of 0."
)
STRIDE_SIZE = (
    "The batch stride is a 64-bit attribute, and the batch count a 32-bit one. A stride that is "
    "passed as a 32-bit int is refused, and stays unset: declare it as int64_t."
)
FP8_ALIGNMENT = (
    "FP8 needs pointers and leading dimensions that are multiples of 16 bytes, so pad k and the "
    "rows of the result to a multiple of 16. Most NVIDIA GPUs also need A transposed and B not."
)
MISSING_KERNELS = (
    "The library cannot load its kernel files for {gpu}. Install a build that covers this GPU, or "
    "point {variable} at the directory that has them. `gemm-core info` shows what each library "
    "covers."
)
_INVALID = (
    "An argument was refused. The usual causes are batch counts that differ between the matrices, "
    "a batch stride passed in 32 bits, a leading dimension below the row count, and FP8 sizes "
    "that are not multiples of 16."
)
_UNSUPPORTED = (
    "The library has no kernel for these types, transposes, epilogue and alignment on this GPU, "
    "or none that fits the workspace."
)
_MEANINGS = {
    "invalid_value|invalid_size|invalid_pointer": _INVALID,
    "not_supported|not_implemented": _UNSUPPORTED,
    "not_initialized|invalid_handle": "No handle could be created: the GPU is absent or full.",
    "alloc_failed|memory_error": "The GPU is out of memory.",
    "arch_mismatch": "This build of the library does not cover this GPU.",
    "execution_failed|mapping_error": "A kernel failed, often after an earlier bad memory access.",
    "internal_error": "On ROCm this mostly means that no kernel was found or could be loaded; "
    "otherwise, an earlier GPU fault.",
    "perf_degraded": "This is not a failure: the call ran slower, for lack of workspace.",
}
_CAUSES = {
    r"batch ?_?counts? .{0,40}(?:mismatch|must be equal|differ)": BATCH_COUNTS,
    r"STRIDED_BATCH_OFFSET|layout_?set_?attribute.{0,120}(?:size|bytes)": STRIDE_SIZE,
    r"divisible by 16|multiple of 16|(?:fp8|8F_E\dM\d).{0,200}align": FP8_ALIGNMENT,
    r"Heuristic Fetch Failed|No (?:\w+ )?solution|Failed to query heuristics": _UNSUPPORTED,
    r"solution found, but .{0,10}exception": "A kernel was chosen and then failed. The problem is "
    "in the table; the lines after the message in the log give the cause.",
    r"Failed validator": "TunableOp ignores a results file from other versions or another GPU: "
    "tune again.",
    r"parameter number (?:8|10|13) had|leading dimension.{0,80} must be": "A leading dimension is "
    "below the row count. The libraries are column-major: for row-major data, exchange A with B "
    "and m with n.",
}

_TINY_WORKSPACE = 4 << 20
_GOOD_WORKSPACE_MIB = {"hipblaslt": 76, "cublaslt": 32}
_HINT_MESSAGES = {
    "batch-counts": BATCH_COUNTS + " The log has {}.",
    "stride-size": STRIDE_SIZE,
    "fp8-alignment": FP8_ALIGNMENT + " Here {}.",
    "wrapped-stride": "A batch stride shows as negative. hipBLASLt's trace prints strides in 32 "
    "bits, so one of 2^31 or more wraps there; check that your own variable is 64 bits wide. "
    "HIPBLASLT_LOG_MASK=32 prints it whole.",
    "backend-skipped": "gemm-core skipped a back end: {}.",
    "unsupported-architecture": "PyTorch does not use hipBLASLt on this GPU, and falls back to "
    "rocBLAS.",
    "rocblas-fallback": "rocBLAS tried hipBLASLt, and fell back to its own kernels. "
    "ROCBLAS_USE_HIPBLASLT=0 saves the attempt.",
    "maybe-forwarded": "Some problems are in the logs of both rocBLAS and hipBLASLt, and are "
    "counted for each. ROCBLAS_LAYER=9 shows whether rocBLAS forwarded them.",
    "formats-differ": "The formats do not have the same number of calls: {}. They are treated as "
    "one run, so each problem has its highest count. Read the logs of different runs separately.",
    "dropped-lines": "Ray, syslog or the journal left out repeated lines, so calls and problems "
    "may be missing. Set RAY_DEDUP_LOGS=0, or use `gemm-core trace`, which logs to files.",
    "profile-overflow": "gemm-core's profile was full, and has {} further calls with no sizes. "
    "GEMM_CORE_LOG_LEVEL=2 logs them all.",
}


def lacks_kernel_files(error: LoggedError) -> bool:
    pattern = r"(?:Cannot read|Could not load|hipModuleLoad).{0,400}(?:Tensile|\.hsaco|\.co\b)"
    return bool(re.search(pattern + "|Could not initialize Tensile", error.message))


def missing_kernels(error: LoggedError) -> str:
    """Return the advice for an error about missing kernel files."""
    gpu = re.search(r"gfx[0-9a-f]{3,4}", error.message)
    variable = f"{'ROCBLAS' if error.library == 'rocblas' else 'HIPBLASLT'}_TENSILE_LIBPATH"
    return MISSING_KERNELS.format(gpu=gpu[0] if gpu else "this GPU", variable=variable)


def _meaning(status: str) -> str | None:
    for names, text in _MEANINGS.items():
        if status.lower() in names.split("|"):
            return text
    return None


def _explain_status_number(number: str, library: str | None, active: Collection[str]) -> str:
    """Explain a numeric error status, which cuBLAS, hipBLAS and rocBLAS each define differently."""
    seen = {_NUMBERING[name] for name in active if name in _NUMBERING}
    numbering = _NUMBERING.get(library or "")
    if numbering == "cuBLAS" and seen and "cuBLAS" not in seen:
        numbering = "hipBLAS"  # a program that was ported with its messages unchanged
    elif numbering is None and len(seen) == 1:
        numbering = seen.pop()
    names = {owner: known[number] for owner, known in _STATUSES.items() if number in known}
    others = [f"{name} in {owner}" for owner, name in names.items() if owner != numbering]
    if numbering not in names:
        listed = f": {number} is {', '.join(others)}" if others else ""
        return f"Status numbers differ between the libraries{listed}."
    text = f"Status {number} is {names[numbering]} in {numbering} and {numbering}Lt. "
    text = text.replace(" and rocBLASLt", "") + (_meaning(names[numbering]) or "")
    return f"{text} The libraries number their statuses differently."


def explain_error(error: LoggedError, active: Collection[str]) -> str | None:
    """Return the usual cause of an error, or None. `active` has the libraries seen in the log."""
    if lacks_kernel_files(error):
        return missing_kernels(error)
    for pattern, cause in _CAUSES.items():
        if re.search(pattern, error.message, re.IGNORECASE):
            return cause
    if named := re.search(r"(?:BLAS_STATUS|rocblas_status)_(\w+)", error.message):
        return _meaning(named[1])
    if numbered := re.search(r"(?i)status(?: code)?[ :=(]{1,3}(\d{1,2})\b", error.message):
        return _explain_status_number(numbered[1], error.library, active)
    return None


class Advice(NamedTuple):
    code: str
    message: str


def _lt_advice(library: str, gemms: Sequence[Gemm], queries: int) -> Iterator[Advice]:
    # Calls that come through another library are not the user's to change.
    direct = [(gemm, gemm.calls - sum(gemm.via.values())) for gemm in gemms]
    direct = [(gemm, calls) for gemm, calls in direct if gemm.library == library and calls > 0]
    calls, name = sum(calls for _, calls in direct), NAMES[library]
    # cuBLAS's own queries use other function names, and are not counted.
    problems = sum(g.library == library and g.calls > g.via.get("cublas", 0) for g in gemms)
    if calls > len(direct) and queries > problems and queries >= 0.9 * calls:
        yield Advice(
            "heuristic-every-call",
            f"{name}'s heuristic is queried on every call: {queries:,} times for "
            f"{counted(len(direct), 'distinct problem')}. Query it once for each problem, and "
            "keep the algorithm.",
        )
    sizes = [gemm.workspace for gemm, _ in direct if gemm.workspace is not None]
    if sizes and max(sizes) < _TINY_WORKSPACE:
        largest, good = max(sizes), _GOOD_WORKSPACE_MIB[library]
        amount = f"{largest >> 20} MiB" if largest >= 1 << 20 else counted(largest, "byte")
        workspace = f"a workspace of only {amount}" if largest else "no workspace"
        yield Advice(
            "tiny-workspace",
            f"{name} gets {workspace}, which can rule out its fastest kernels. Give it {good} MiB; "
            f"in PyTorch, set {library.upper()}_WORKSPACE_SIZE={good << 10} (the unit is KiB).",
        )


def _leading_dimension_advice(gemms: Sequence[Gemm]) -> Iterator[Advice]:
    for gemm in gemms:
        problem = gemm.problem
        for operand in "abd":
            ld, rows = getattr(problem, f"ld{operand}"), problem.rows(operand)
            if ld is not None and ld < rows:
                yield Advice(
                    "leading-dimension",
                    f"In {problem.m} x {problem.n} x {problem.k}, ld{operand} is {ld}, below the "
                    f"{rows} rows of {operand.upper()}. The library refuses such a call.",
                )
                return


def advise(gemms: Sequence[Gemm], counts: Counts) -> Iterator[Advice]:
    """Yield suggestions for the user, such as a larger workspace, from what the log shows."""
    lacking = (error for error in counts.errors.values() if lacks_kernel_files(error))
    for error in {error.library: error for error in reversed(list(lacking))}.values():
        yield Advice("missing-kernels", missing_kernels(error))
    for code, details in counts.hints.items():
        if code in _HINT_MESSAGES:
            yield Advice(code, _HINT_MESSAGES[code].replace("{}", "; ".join(details)))
    for library in counts.hints.get("api-log-only", ()):
        if not any(gemm.library == library for gemm in gemms):
            yield Advice(
                "api-log-only",
                f"{NAMES[library]} was called to multiply, but its API lines state no sizes. "
                f"{library.upper()}_LOG_LEVEL=2 logs them.",
            )
    if counts.errors and "fp8-alignment" not in counts.hints:
        unaligned = (gemm.problem for gemm in gemms if gemm.problem.is_fp8 and gemm.problem.k % 16)
        if problem := next(unaligned, None):
            yield Advice(
                "fp8-alignment", _HINT_MESSAGES["fp8-alignment"].format(f"k is {problem.k}")
            )
    yield from _leading_dimension_advice(gemms)
    for library in _GOOD_WORKSPACE_MIB:
        yield from _lt_advice(library, gemms, counts.queries[library])
    if any(gemm.problem.batch is None for gemm in gemms):
        yield Advice(
            "internal-log-only",
            "rocBLAS's internal log states neither types nor batch counts, so each call is counted "
            "as one matrix. ROCBLAS_LAYER=9 adds them.",
        )
