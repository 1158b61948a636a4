"""Formats a log's summary as text, JSON, CSV, or commands for the libraries' benchmarks."""

import csv
import io
import json
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict
from typing import Any

from gemm_core._dtypes import BENCH_TYPES, accumulator_type, short_type
from gemm_core._errors import InputError
from gemm_core._terminal import counted, printable, table
from gemm_core.logs.counting import Gemm
from gemm_core.logs.records import NAMES, Problem
from gemm_core.logs.summary import Summary

_SHOWN_ERRORS = 10

JSON_VERSION = 1
_SCALE_MODES = {"scalar": 1, "vector": 2}


def _types(problem: Problem) -> str:
    a, b, d = (short_type(name or "?") for name in (problem.a_type, problem.b_type, problem.d_type))
    inputs = a if a == b else f"{a},{b}"
    return inputs if inputs == d else f"{inputs}>{d}"


def _traits(gemm: Gemm) -> Iterator[str]:
    """Yield a GEMM's extras, such as "bias" or "lda=520", for the summary table's "with" column."""
    problem = gemm.problem
    if problem.bias:
        is_usual = problem.bias_type in (None, problem.d_type)
        yield "bias" if is_usual else f"bias:{short_type(str(problem.bias_type))}"
    if problem.activation != "none":
        yield problem.activation
    if problem.with_c:
        is_usual = problem.c_type == problem.d_type
        yield "beta" if is_usual else f"beta:{short_type(problem.c_type or '?')}"
    if {problem.scale_a, problem.scale_b} - {None, "none"}:
        yield "scales:" + ",".join(map(str, dict.fromkeys([problem.scale_a, problem.scale_b])))
    flags = ("scale_c", "scale_d", "scale_alpha", "aux", "gradient")
    yield from (name for name in flags if getattr(problem, name))
    if problem.bias_gradient != "none":
        yield f"bias_gradient:{problem.bias_gradient}"
    if problem.compute_type not in (None, "float32", "float64", "int32"):
        yield f"compute:{short_type(str(problem.compute_type))}"
    for operand in "abd":
        ld, stride = (getattr(problem, name + operand) for name in ("ld", "stride_"))
        if ld not in (None, problem.rows(operand)):
            yield f"ld{operand}={ld}"
        if stride not in (None, (ld or 0) * problem.columns(operand)):
            yield f"stride_{operand}={stride}"
    if gemm.failed:
        yield "FAILED"


def _in_pytorch(problem: Problem) -> str:
    """Write the problem as a product of row-major tensors, such as "[17,512] @ [256,512].T"."""
    rows = problem.exchanged()
    batch = f"{problem.batch}," if problem.batch not in (None, 1) else ""

    def operand(first: int, second: int, transpose: str) -> str:
        if transpose == "N":
            return f"[{batch}{first},{second}]"
        attribute = "T" if transpose == "T" else "H"
        return f"[{batch}{second},{first}].{'m' if batch else ''}{attribute}"

    return f"{operand(rows.m, rows.k, rows.trans_a)} @ {operand(rows.k, rows.n, rows.trans_b)}"


def _table(summary: Summary, top: int) -> Iterator[str]:
    total = sum(gemm.flops for gemm in summary.gemms) or 1
    shown, rest = summary.gemms[:top], summary.gemms[top:]
    names_library = len({(gemm.library, gemm.problem.backend) for gemm in summary.gemms}) > 1
    rows = [("work", "calls", "library", "op", "m x n x k", "batch", "types", "in PyTorch", "with")]
    for gemm in shown:
        problem = gemm.problem
        library = NAMES[gemm.library] + (f" {problem.backend}" if problem.backend else "")
        rows.append(
            (
                f"{gemm.flops / total:.1%}",
                "?" if gemm.library == "tunableop" else f"{gemm.calls:,}",
                library if names_library else "",
                problem.trans_a + problem.trans_b,
                f"{problem.m} x {problem.n} x {problem.k}",
                {1: "", None: "?"}.get(problem.batch, str(problem.batch)),
                _types(problem),
                _in_pytorch(problem),
                " ".join(_traits(gemm)),
            )
        )
    yield from table(rows, right=(0, 1, 5))
    if rest:
        share = sum(gemm.flops for gemm in rest) / total
        yield f"and {counted(len(rest), 'more problem')} with {share:.1%} of the work (see --top)"


def _paragraph(text: str, first: str, indent: str) -> str:
    width = min(shutil.get_terminal_size((100, 0)).columns, 100)
    return textwrap.fill(
        printable(text),
        max(width, 40),
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _errors(summary: Summary) -> Iterator[str]:
    yield f"{counted(summary.error_count, 'error')}:"
    shown = summary.errors[:_SHOWN_ERRORS]
    printed = {None, *(advice.message for advice in summary.advice)}
    for error in shown:
        times = f" ({error.count:,} times)" if error.count > 1 else ""
        yield printable(f"  {error.file}:{error.line}: {error.message}{times}")
        if error.explanation not in printed:
            printed.add(error.explanation)
            yield _paragraph(str(error.explanation), "    ", "    ")
    if rest := summary.error_count - sum(error.count for error in shown):
        yield f"  and {rest:,} more"


def _how_to_log(summary: Summary) -> Iterator[str]:
    yield "Run the program as `gemm-core trace -- COMMAND`, or set a library's variable:"
    yield from (f"  {name:<10} {variables}" for name, variables in summary.log_variables().items())


def _sections(summary: Summary, top: int, was_traced: bool) -> Iterator[Iterable[str]]:
    lines = [summary.answer()]
    if any(gemm.library == "hipblaslt" and gemm.formats == ["trace"] for gemm in summary.gemms):
        lines.append("rocblaslt_matmul is hipBLASLt's internal name: it does not mean rocBLAS.")
    if "tunableop" in summary.calls_by_library():
        lines.append("TunableOp does not count calls, so each of its problems is counted once.")
    yield lines
    if summary.gemms:
        yield _table(summary, top)
    elif not was_traced:
        yield _how_to_log(summary)
    elif not summary.errors:
        yield ["All logs were on. A library cannot log a GEMM that Triton or other code runs."]
    if summary.error_count:
        yield _errors(summary)
    if summary.unreadable_count:
        heading = f"{counted(summary.unreadable_count, 'record')} could not be read:"
        yield [heading, *(f"  {warning}" for warning in summary.warnings())]
    if summary.advice:
        yield ["Advice:", *(_paragraph(advice.message, "- ", "  ") for advice in summary.advice)]


def as_text(summary: Summary, top: int, was_traced: bool = False) -> str:
    """Return the summary as text. `top` is the number of rows in the table, or 0 for all."""
    sections = _sections(summary, top or len(summary.gemms), was_traced)
    return "\n\n".join("\n".join(section) for section in sections) + "\n"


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
    """Return a log's summary as CSV, with one row for each distinct GEMM.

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
    """Return the hipblaslt-bench command for a GEMM, and "" where `rocblas_bench` has a remark."""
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
    flags += [
        f"--compute_type {_bench_type(problem.compute_type or accumulator_type(problem.a_type))}"
    ]
    flags += [f"--activation_type {problem.activation}"]
    return " ".join(["hipblaslt-bench", *flags]), ""


def rocblas_bench(problem: Problem) -> tuple[str, str]:
    """Return the rocblas-bench command for a GEMM, and a remark such as ", without bias", or ""."""
    if problem.is_fp8:
        raise InputError("rocBLAS has no FP8")
    function = "gemm_ex" if problem.batch == 1 else "gemm_strided_batched_ex"
    flags = _shared_flags(problem, "transpose")
    compute = problem.compute_type or accumulator_type(problem.a_type)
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
    """Return a benchmark command line for each GEMM. One that has none is reported in `notes`."""
    lines = []
    for gemm in gemms:
        try:
            line, remark = command(gemm.problem)
            lines.append(f"{line}  # {counted(gemm.calls, 'call')}{remark}\n")
        except InputError as reason:
            notes.append(f"left out {gemm}: {reason}")
    return "".join(lines)
