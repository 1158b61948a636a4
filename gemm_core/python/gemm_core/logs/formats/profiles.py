"""Parses `{key: value}` log lines: the libraries' profile logs, and the GEMM in a rocBLAS error.

They look like YAML, but some releases print stray colons, and people cut and wrap them.
"""

import re
from collections.abc import Iterator

from gemm_core.logs.formats import own_log, values
from gemm_core.logs.records import Activity, Call, Format, Hint, Item, Record, UnreadableError

_PAIR = re.compile(r"\b(\w+):+(?=(\([^()]{0,80}\)|[^,:}]*))")


def _rocblas(pairs: dict[str, str], calls: int) -> Item:
    if not (function := values.ROCBLAS_GEMM.fullmatch(pairs["rocblas_function"])):
        if not pairs["rocblas_function"].isidentifier():
            raise UnreadableError("its function is garbled")
        return Activity("rocblas")
    problem = values.problem_of(pairs, values.PRECISIONS.get(function["precision"]))
    return Call("rocblas", "profile", problem, calls, solution=values.solution_of(pairs))


def _hipblaslt(pairs: dict[str, str], calls: int) -> Call:
    kernel = pairs.get("kernel_name") or pairs.get("solution_name")
    name = "extended-profile" if kernel else "profile"
    problem, solution = values.problem_of(pairs, None), values.solution_of(pairs)
    return Call("hipblaslt", name, problem, calls, solution=solution, kernel=values.word(kernel))


def _read(record: Record) -> Iterator[Item]:
    text, skipped = own_log.without_skipped(record)
    text = {"u": "f", "_": "a"}.get(text[:1], "") + text  # `fragment` omits this letter
    body, brace, after = text.replace('"', "").replace("'", "").partition("}")
    pairs = {key.lower(): value for key, value in _PAIR.findall(body[:16384])}
    if "gemm" not in pairs.get("rocblas_function", "gemm") and "," in body:
        yield Activity("rocblas")
        return
    if not brace:
        raise UnreadableError("its end is missing")
    if "call_count" in after or body.count("transA") > 1:
        raise UnreadableError("it is mixed with another call")
    calls = values.size(pairs.get("call_count", "1"), "call_count")
    if "col_stride_a" in pairs:
        pairs |= {f"ld{x}": pairs[f"col_stride_{x}"] for x in "abcd" if f"col_stride_{x}" in pairs}
        yield Call("rocblas", "error", values.problem_of(pairs, None))
    elif "rocblas_function" in pairs:
        yield _rocblas(pairs, calls)
    elif pairs.get("function") == "others":
        yield Hint("profile-overflow", str(calls))
    elif "backend" in pairs:
        yield from own_log.items("profile", pairs, skipped, calls)
    elif "function" in pairs:
        yield _hipblaslt(pairs, calls)
    else:
        raise UnreadableError("its start is missing")


FORMAT = Format(
    marker=(
        r"\{ ?['\"]?(?:rocblas_function|function['\"]?: ?['\"]?(?:matmul|others)"
        r"|a_type:(?: ?\"|(?= ?\r?\n|$)))"
    ),
    fragment=(
        r"rocblas_function:|unction: matmul(?:,|\r?(?![^\n]))|_type: \"(?<=a_type: \")"
        r"|_count: (?<=call_count: )\d+ ?\}|_stride_d: |, ldb: \d+, "
    ),
    end=re.compile(r"\}"),
    continuation=values.lines_with(r"[:,}]|^\S{1,2000}$"),
    read=_read,
)
