"""The summary for programs: JSON, CSV, and commands for the libraries' own benchmarks."""

import csv
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Any

from gemm_core._dtypes import BENCH_TYPES, accumulator_type
from gemm_core._errors import InputError
from gemm_core._terminal import counted
from gemm_core.logs.problem import Problem
from gemm_core.logs.summary import Summary
from gemm_core.logs.tally import Gemm

JSON_VERSION = 1
_SCALE_MODES = {"scalar": 1, "vector": 2}


def _problem_rows(summary: Summary) -> Iterator[dict[str, Any]]:
    total = sum(gemm.flops for gemm in summary.gemms) or 1
    for gemm in summary.gemms:
        problem = gemm.problem
        yield {
            "library": gemm.library,
            **problem._asdict(),
            "batch": 1 if problem.batch is None else problem.batch,
            "calls": gemm.calls,
            "failed": gemm.failed,
            "flops": gemm.flops,
            "share": round(gemm.flops / total, 6),
            **{"pytorch_m": problem.n, "pytorch_n": problem.m, "pytorch_k": problem.k},
            **{name: getattr(gemm, name) for name in ("workspace", "solution", "kernel")},
            **{"formats": gemm.formats, "via": gemm.via},
        }


def as_json(summary: Summary) -> str:
    document = {
        "version": JSON_VERSION,
        "answer": summary.answer(),
        "libraries": dict(summary.calls_by_library().most_common()),
        "gemms": list(_problem_rows(summary)),
        "errors": list(map(asdict, summary.errors)),
        "error_count": summary.error_count,
        "unreadable": list(map(asdict, summary.unreadable)),
        "unreadable_count": summary.unreadable_count,
        "advice": [advice._asdict() for advice in summary.advice],
        "files": summary.files,
    }
    return json.dumps(document, indent=2) + "\n"


def as_csv(summary: Summary) -> str:
    """Return one row for each problem.

    No cell can be a spreadsheet formula, because problems hold only plain words and numbers.
    """
    columns = ["library", *Problem._fields, "calls", "failed", "flops", "share"]
    columns += ["pytorch_m", "pytorch_n", "pytorch_k", "workspace", "solution", "kernel"]
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    writer.writerows(_problem_rows(summary))
    return text.getvalue()


def _bench_type(name: str | None) -> str:
    if name not in BENCH_TYPES:
        raise InputError(
            f"the benchmark has no {name}" if name else "the log does not state its types"
        )
    return BENCH_TYPES[name]


def _compute_type(problem: Problem) -> str:
    return problem.compute_type or accumulator_type(problem.a_type)


def _shared_flags(problem: Problem, transpose: str) -> list[str]:
    flags = [f"--{transpose}A {problem.trans_a} --{transpose}B {problem.trans_b}"]
    flags += [f"-m {problem.m} -n {problem.n} -k {problem.k}"]
    flags += [f"--alpha 1 --beta {int(bool(problem.with_c))}"]
    for operand in "abcd":
        ld = getattr(problem, f"ld{operand}") or problem.rows(operand)
        flags += [f"--{operand}_type {_bench_type(getattr(problem, f'{operand}_type'))}"]
        flags += [f"--ld{operand} {ld}"]
        if problem.batch != 1:
            stride = getattr(problem, f"stride_{operand}")
            flags += [
                f"--stride_{operand} {ld * problem.columns(operand) if stride is None else stride}"
            ]
    if problem.batch != 1:
        flags += [f"--batch_count {problem.batch}"]
    return flags


def hipblaslt_bench(problem: Problem) -> tuple[str, str]:
    """Return the hipblaslt-bench command for a problem, and an empty remark."""
    if (problem.a_type or "").startswith("complex"):
        raise InputError("the benchmark has no complex types")
    flags = _shared_flags(problem, "trans")
    if problem.batch != 1:
        flags += ["--any_stride"]
    for name, scale in (("A", problem.scale_a), ("B", problem.scale_b)):
        if scale not in (None, "none", *_SCALE_MODES):
            raise InputError("the numbers of block scales differ between releases")
        if scale in _SCALE_MODES:
            flags += [f"--scale{name} {_SCALE_MODES[scale]}"]
    if problem.bias:
        flags += ["--bias_vector --bias_source d"]
        if problem.bias_type:
            flags += [f"--bias_type {_bench_type(problem.bias_type)}"]
    elif problem.bias_gradient != "none":
        flags += [f"--bias_vector --bias_source {problem.bias_gradient}"]
    switches = {
        "--scaleC": problem.scale_c,
        "--scaleD": problem.scale_d,
        "--scaleAlpha_vector": problem.scale_alpha,
        "--use_e": problem.aux,
        "--gradient": problem.gradient,
    }
    flags += [name for name, is_set in switches.items() if is_set]
    flags += [f"--compute_type {_bench_type(_compute_type(problem))}"]
    flags += [f"--activation_type {problem.activation}"]
    return " ".join(["hipblaslt-bench", *flags]), ""


def rocblas_bench(problem: Problem) -> tuple[str, str]:
    """Return the rocblas-bench command for a problem, and a remark on what it leaves out."""
    if problem.is_fp8:
        raise InputError("rocBLAS has no FP8")
    function = "gemm_ex" if problem.batch == 1 else "gemm_strided_batched_ex"
    flags = _shared_flags(problem, "transpose")
    compute = _compute_type(problem)
    is_reduced = compute == "tf32" or "fast" in compute
    flags += [f"--compute_type {_bench_type('float32' if is_reduced else compute)}"]
    lacking = {
        "bias": problem.bias,
        problem.activation: problem.activation != "none",
        "scales": {problem.scale_a, problem.scale_b} - {None, "none"}
        or any((problem.scale_c, problem.scale_d, problem.scale_alpha)),
        "the gradient": problem.gradient,
        compute: is_reduced,
    }
    dropped = " and ".join(name for name, is_wanted in lacking.items() if is_wanted)
    remark = f", without {dropped}" if dropped else ""
    return " ".join([f"rocblas-bench -f {function}", *flags]), remark


def as_commands(
    gemms: list[Gemm], command: Callable[[Problem], tuple[str, str]], notes: list[str]
) -> str:
    """Return a command for each problem. Those that have none are added to `notes`."""
    lines = []
    for gemm in gemms:
        try:
            line, remark = command(gemm.problem)
            lines.append(f"{line}  # {counted(gemm.calls, 'call')}{remark}\n")
        except InputError as reason:
            notes.append(f"left out {gemm}: {reason}")
    return "".join(lines)
