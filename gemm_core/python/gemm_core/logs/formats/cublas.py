"""Parses cuBLAS's API log: a block for each call, with a line for each argument."""

import re
from collections.abc import Iterator

from gemm_core.logs.formats import values
from gemm_core.logs.records import Activity, Call, Format, Item, Record, UnreadableError

_FUNCTION = re.compile(r"cublasStatus_t(?:__cdecl|__stdcall)?(cublas\w{1,60})\(")
_GEMM = re.compile(r"cublas(?:([HSDCZ])g|G)emm(?!t)\w*")
_ARGUMENT = re.compile(r"i!(\w{1,30}):type=[^;]{0,60};val=(-?\d+|[A-Z0-9_x]+(?=\(\d)|)")


def _read(record: Record) -> Iterator[Item]:
    text = record.without_spaces
    name = _FUNCTION.search(text)
    if not name and "!transb" in text:
        raise UnreadableError("its start is missing")
    if not name or not (function := _GEMM.fullmatch(name[1])):
        yield Activity("cublas")
        return
    pairs = [(key.lower(), value) for key, value in _ARGUMENT.findall(text)]
    get = (arguments := dict(pairs)).get
    if len(arguments) < len(pairs):
        raise UnreadableError("it is mixed with another call")
    if "Grouped" in name[1]:
        raise UnreadableError("cuBLAS does not log the sizes of a grouped GEMM")
    last = "batchcount" if "Batched" in name[1] else "ldc"
    if last not in arguments or (record.is_cut and pairs[-1][0] == last and text[-1].isdigit()):
        raise UnreadableError("it is incomplete")
    precision = values.PRECISIONS.get((function[1] or "").lower())
    compute_type = values.compute_type(get("computetype") or None) or precision
    types = {f"{x}_type": values.element_type(get(f"{x}type")) or precision for x in "abc"}
    if {types["a_type"], compute_type} == {"float32"} and "MathMode=CUBLAS_TF32" in text:
        compute_type = "tf32"
    problem = values.problem(
        **{key: values.size(get(key), key) for key in "mnk"},
        **{f"trans_{x}": values.transpose(get(f"trans{x}"), f"trans{x}") for x in "ab"},
        **{f"ld{x}": values.integer(get(f"ld{x}"), f"ld{x}") for x in "abc"},
        **{f"stride_{x}": values.integer(get(f"stride{x}"), "a stride") for x in "abc"},
        **types,
        batch=values.size(get("batchcount", "1"), "batchCount"),
        compute_type=compute_type,
    )
    yield Call("cublas", "api", problem)


def _continuation(text: str, line: str) -> str | None:
    if (start := line.find("i!")) >= 0:
        return line[start:]
    # The first line is long enough to be wrapped, and so is any line that still lacks its value.
    last = text[-200:].rpartition("i!")[2]
    is_open = not re.search(r"called:$|val= ?-?\d+$|\)$|seconds$|MATH$|^ ?Time", last)
    return line if is_open and line else None


FORMAT = Format(
    marker=r"I! cuBLAS",
    fragment=r"! +transb: type=",
    end=re.compile(r"COMPILEDWITH|cublasStatus_tcublas(?!\w?[gG]e[am]m)\w+\("),
    continuation=_continuation,
    read=_read,
)
