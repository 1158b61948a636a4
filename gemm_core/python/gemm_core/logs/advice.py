"""What to change, where the log gives grounds for it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gemm_core._terminal import counted
from gemm_core.logs import explanations
from gemm_core.logs.records import NAMES
from gemm_core.logs.tally import Counts, Gemm

_TINY_WORKSPACE = 4 << 20
_GOOD_WORKSPACE_MIB = {"hipblaslt": 76, "cublaslt": 32}
_HINT_MESSAGES = {
    "batch-counts": explanations.BATCH_COUNTS + " The log has {}.",
    "stride-size": explanations.STRIDE_SIZE,
    "fp8-alignment": explanations.FP8_ALIGNMENT + " Here {}.",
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
    """Yield the advice for which the log has evidence."""
    lacking = (error for error in counts.errors.values() if explanations.lacks_kernel_files(error))
    for error in {error.library: error for error in reversed(list(lacking))}.values():
        yield Advice("missing-kernels", explanations.missing_kernels(error))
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
