"""Parses rocBLAS's trace and internal log: a function and its comma-separated arguments."""

import re
from collections.abc import Iterator

from gemm_core.logs.formats import values
from gemm_core.logs.records import Activity, Call, Format, Item, Record, UnreadableError

_FIRST = ("transa", "transb", "m", "n", "k", "alpha")
_INTERNAL = (*_FIRST, "a", "lda", "b", "ldb", "beta", "c", "ldc", "d", "ldd")
_COMPLEX = re.compile(r"\(([^(),]{1,40}),([^(),]{1,40})\)")
_TRANSPOSES = re.compile(r",[NTC],[NTC],")
_CELLS = re.compile(r"\S*allowed(?= )|[^ ,]*,(?:[^ ]|, )*(?: *\[.*)?$")


def _argument_names(function: re.Match[str]) -> list[str]:
    names = list(_FIRST)
    for operand in "abcd" if function["ex"] else "abc":
        names += ["beta", "c"] if operand == "c" else [operand]
        if function["ex"]:
            names.append(f"{operand}_type")
        names.append(f"ld{operand}")
        if function["strided"]:
            names.append(f"stride_{operand}")
    if function["batched"]:
        names.append("batch_count")
    if function["ex"]:
        names += ["compute_type", "algo", "solution_index"]
    return names


def _arguments(names: list[str], cells: list[str], record: Record) -> dict[str, str]:
    if len(cells) < len(names):
        raise UnreadableError(f"it ends before {names[len(cells)]}")
    arguments = dict(zip(names, cells, strict=False))
    if len(cells) == len(names):
        # Old releases end with a number, which other output may follow and a crash may cut.
        last = arguments[names[-1]] = re.split(r"[^-\d]", cells[-1], maxsplit=1)[0]
        is_whole = names[-1] == "ldc" and values.size(last, "ldc") >= values.size(cells[2], "m")
        if record.is_cut and not is_whole:
            raise UnreadableError("the log ends inside it")
    return arguments


def _read(record: Record) -> Iterator[Item]:
    text = _COMPLEX.sub(r"(\1;\2)", record.text[:4096])
    name, *cells = (cell.strip() for cell in text.split(","))
    if not name:
        raise UnreadableError("its start is missing")
    if backend := re.fullmatch(r"rocblas_gemm_([a-z]+)_backend", name):
        problem = values.problem_of(_arguments(list(_INTERNAL), cells, record), None)
        yield Call("rocblas", "internal", problem._replace(batch=None, backend=backend[1]))
    elif function := values.ROCBLAS_GEMM.fullmatch(name):
        arguments = _arguments(_argument_names(function), cells, record)
        problem = values.problem_of(arguments, values.PRECISIONS.get(function["precision"]))
        yield Call("rocblas", "trace", problem, solution=values.solution_of(arguments))
    else:
        yield Activity("rocblas")


def _continuation(text: str, line: str) -> str | None:
    if _TRANSPOSES.search(line) and _TRANSPOSES.search(text):
        return None  # another call, whose name is lost
    cells = _CELLS.match(line)
    return cells[0] if cells else None


FORMAT = Format(
    marker=r"rocblas_(?<!function: rocblas_)(?!status_)\w{1,60},",
    fragment=r",[NTC],[NTC],\d+,\d+,\d+,[^,\n]{1,40},0x",
    end=re.compile(r"atomics_(?:not_)?allowed|^rocblas_(?!\w{0,2}gemm)"),
    continuation=_continuation,
    read=_read,
)
