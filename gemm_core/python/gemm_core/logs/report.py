"""The summary for people: the answer, the table, the errors and the advice."""

import shutil
import textwrap
from collections.abc import Iterable, Iterator

from gemm_core._dtypes import short_type
from gemm_core._terminal import counted, printable, table
from gemm_core.logs.problem import Problem
from gemm_core.logs.records import NAMES
from gemm_core.logs.summary import Summary
from gemm_core.logs.tally import Gemm

_SHOWN_ERRORS = 10


def _types(problem: Problem) -> str:
    a, b, d = (short_type(name or "?") for name in (problem.a_type, problem.b_type, problem.d_type))
    inputs = a if a == b else f"{a},{b}"
    return inputs if inputs == d else f"{inputs}>{d}"


def _traits(gemm: Gemm) -> Iterator[str]:
    """Yield the words of the table's "with" column."""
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
