"""Reads GEMM shapes from logs, CSV, JSON and YAML, telling the formats apart by content."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from os import PathLike
from typing import TYPE_CHECKING, NamedTuple

from gemm_core._dtypes import default_result_type, parse_dtype
from gemm_core._errors import InputError
from gemm_core._files import DamagedError, decode_text, display_name, files_in, text_blocks
from gemm_core._terminal import ReadProgress
from gemm_core.shapes import lists
from gemm_core.shapes.lists import DefaultTypes, ListEntry, is_column_major, shape_of
from gemm_core.shapes.shape import Shape, UnsupportedError

MAX_FILE_BYTES = 16 << 20  # logs have no limit

if TYPE_CHECKING:
    from gemm_core.logs.records import Problem
    from gemm_core.logs.summary import LogReader, Summary

_Reader = Callable[[str], Iterator[ListEntry]]


class ShapeList(NamedTuple):
    shapes: list[Shape]
    notes: list[str]
    """What was left out, and why."""


def _decoded(data: bytes) -> str:

    # Markdown fences and // comments become empty lines, which keeps the line numbers.
    return re.sub(r"(?m)^(?:```|//).*", "", decode_text(data).rstrip("\x1a"))


def _log_reader() -> "LogReader":
    # Its patterns are slow to compile, and the tuner's workers need this package only for `Shape`.
    from gemm_core.logs.summary import LogReader

    return LogReader()


def _is_log(head: bytes) -> bool:
    log = _log_reader()
    log.read("", [re.sub(rb"(?m)(?:^| )#.*", b"", head)])
    summary = log.summary()
    # A table cell with the name of a rocBLAS function looks like a log record.
    return bool(summary.gemms or summary.active - {"rocblas"})


def _reader_for(head: bytes) -> _Reader | None:
    """Choose the JSON, table or YAML parser from a file's first bytes. None means it is a log."""
    text = _decoded(head)
    if lists.is_json(text):
        return lists.json_entries
    is_table = lists.is_table(text)
    # A log may contain the program's own table, and a list may name a function or a tool.
    if not (is_table or lists.is_yaml(text)) or _is_log(head):
        return None
    return lists.table_entries if is_table else lists.yaml_entries


def _read_entries(
    name: str, reader: _Reader, head: bytes, rest: Iterable[bytes]
) -> list[ListEntry]:
    data = bytearray(head)
    try:
        for block in rest:
            data += block
            if len(data) > MAX_FILE_BYTES:
                raise InputError(f"{name}: a list of shapes may have {MAX_FILE_BYTES >> 20} MiB")
    except DamagedError as error:
        raise InputError(f"{name}: {error}") from error
    try:
        return list(reader(_decoded(bytes(data))))
    except InputError as error:
        raise InputError(f"{name}:{error}") from error


def _add_entries(
    name: str, entries: list[ListEntry], types: DefaultTypes, found: ShapeList
) -> None:
    if not entries:
        found.notes.append(f"{name}: it lists no shapes")
    elif is_column_major(entries[0].values) and "library" not in entries[0].values:
        found.notes.append(f"{name}: it names transposes, so its sizes are read as column-major")
    for entry in entries:
        try:
            found.shapes.append(shape_of(entry, types))
        except UnsupportedError as reason:
            found.notes.append(f"{name}:{entry.place}: left out: {reason}")
        except InputError as error:
            raise InputError(f"{name}:{entry.place}: {error}") from error


def _merge_equal(found: ShapeList) -> ShapeList:
    """Merge equal shapes into the first of them, adding up their calls."""
    distinct: dict[Shape, Shape] = {}
    for shape in found.shapes:
        if earlier := distinct.get(shape):
            if earlier.config and shape.config and earlier.config != shape.config:
                found.notes.append(f"{shape} is listed again with other keys; the first are kept")
            config = earlier.config or shape.config
            shape = replace(shape, calls=earlier.calls + shape.calls, config=config)
        distinct[shape] = shape
    return ShapeList(list(distinct.values()), list(dict.fromkeys(found.notes)))


def _unless_none(word: str | None) -> str | None:
    return None if word == "none" else word


def _shape_of_problem(problem: "Problem", calls: int, default_type: str | None) -> Shape:
    """Convert a logged column-major GEMM to a row-major `Shape`, or raise InputError."""
    rows = problem.exchanged()
    if problem.gradient:
        raise UnsupportedError("gemm-core has no gradient epilogues")
    if not problem.flops:
        raise UnsupportedError("it is empty")
    if (dtype := rows.a_type or default_type) is None:
        raise UnsupportedError("the log does not state its types")
    return Shape(
        *(rows.m, rows.n, rows.k, rows.batch or 1),
        dtype_a=dtype,
        dtype_b=rows.b_type or dtype,
        dtype_c=rows.c_type if rows.with_c else None,
        dtype_d=rows.d_type or default_result_type(dtype),
        col_a=rows.trans_a != "N",
        col_b=rows.trans_b != "N",
        bias=rows.bias,
        dtype_bias=rows.bias_type,
        activation=_unless_none(rows.activation),
        with_c=bool(rows.with_c),
        scale_a=_unless_none(rows.scale_a),
        scale_b=_unless_none(rows.scale_b),
        calls=calls,
        allow_tf32=rows.compute_type == "tf32",
        ld_a=rows.lda,
        ld_b=rows.ldb,
        ld_d=rows.ldd,
        stride_a=rows.stride_a,
        stride_b=rows.stride_b,
        stride_d=rows.stride_d,
    )


def shapes_in_log(summary: "Summary", default_type: str | None = None) -> ShapeList:
    """Return the logged GEMMs that gemm-core can run, most total FLOPs first.

    `default_type` is used where the log states no types.
    """
    found = ShapeList([], [])
    for gemm in summary.gemms:
        try:
            found.shapes.append(_shape_of_problem(gemm.problem, gemm.calls, default_type))
        except InputError as reason:
            found.notes.append(f"left out {gemm}: {reason}")
    found = _merge_equal(found)
    found.shapes.sort(key=lambda shape: -shape.flops * shape.calls)
    return found


def read_shapes(
    paths: Iterable[str | PathLike[str]],
    *,
    dtype_a: str = "float16",
    dtype_b: str | None = None,
    dtype_d: str | None = None,
) -> ShapeList:
    """Read the shapes in logs, shapes files, CSV and tune_gemm.py's YAML.

    The types apply to files that give none. By default b has the type of a, and d the type that
    `matmul` returns. Raises ValueError, with the file and line, for bad input or if no shape is
    left.
    """

    b, d = (dtype and parse_dtype(dtype) for dtype in (dtype_b, dtype_d))
    types = DefaultTypes(parse_dtype(dtype_a), b, d)
    found, log = ShapeList([], []), _log_reader()
    names = files_in(paths)
    progress = ReadProgress(names)
    for path in names:
        name, blocks = display_name(path), text_blocks(path, progress.advance)
        head = next(blocks, b"")
        reader = _reader_for(head)
        if reader is None:
            log.read(name, itertools.chain([head], blocks))
        else:
            _add_entries(name, _read_entries(name, reader, head, blocks), types, found)
    progress.finish()
    if log.files:
        summary = log.summary()
        shapes, notes = shapes_in_log(summary, types.a)
        found.shapes.extend(shapes)
        found.notes.extend([*notes, *summary.warnings()])
        if not summary.gemms:
            found.notes.append(
                f"{', '.join(log.files[:3])}: found no GEMM of a log, and no table or list with "
                "M, N and K; `gemm-core log` says how to get a log"
            )
    if not found.shapes:
        raise InputError("\n".join(["there is no shape to run", *found.notes]))
    return _merge_equal(found)


def shapes_file_text(shapes: Iterable[Shape]) -> str:
    """Return the text of a shapes file: JSON with one line for each shape."""
    lines = [f"\n  {json.dumps(shape.as_json())}" for shape in shapes]
    head = f'"format": "{lists.FORMAT}", "version": {lists.VERSION}'
    return f'{{{head}, "shapes": [{",".join(lines)}\n]}}\n'
