"""Reads shapes from any file that states them, recognised by its content."""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import MISSING, fields, replace
from typing import NamedTuple

from gemm_core._errors import InputError
from gemm_core.logs import sources
from gemm_core.logs.terminal import Progress
from gemm_core.shapes import documents, tables
from gemm_core.shapes.dtypes import parse_dtype
from gemm_core.shapes.entries import DefaultTypes, Entry, is_column_major, shape_of
from gemm_core.shapes.shape import Shape, UnsupportedError

MAX_FILE_BYTES = 16 << 20  # of any file but a log

_Reader = Callable[[str], Iterator[Entry]]


class ShapeList(NamedTuple):
    shapes: list[Shape]
    notes: list[str]
    """What was left out, and why."""


def _decoded(data: bytes) -> str:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.removeprefix(b"\xef\xbb\xbf").decode("cp1252", "replace")
    # Markdown's fences and // comments become empty lines, so that the others keep their numbers.
    return re.sub(r"(?m)^(?:```|//).*", "", text.replace("\ufeff", "").rstrip("\x1a"))


def _is_log(head: bytes) -> bool:
    from gemm_core.logs.summary import LogReader

    log = LogReader()
    log.read("", [re.sub(rb"(?m)(?:^| )#.*", b"", head)])
    summary = log.summary()
    # A cell with the name of a rocBLAS function looks like a record.
    return bool(summary.gemms or summary.active - {"rocblas"})


def _reader_for(head: bytes) -> _Reader | None:
    text = _decoded(head)
    if documents.is_json(text):
        return documents.json_entries
    is_table = tables.is_table(text)
    # A log may hold a table of the program's own, and a list may name a function or a tool.
    if not (is_table or documents.is_yaml(text)) or _is_log(head):
        return None
    return tables.table_entries if is_table else documents.yaml_entries


def _entries(name: str, reader: _Reader, head: bytes, rest: Iterable[bytes]) -> list[Entry]:
    data = bytearray(head)
    try:
        for block in rest:
            data += block
            if len(data) > MAX_FILE_BYTES:
                raise InputError(f"{name}: a list of shapes may have {MAX_FILE_BYTES >> 20} MiB")
    except sources.DamagedError as error:
        raise InputError(f"{name}: {error}") from error
    try:
        return list(reader(_decoded(bytes(data))))
    except InputError as error:
        raise InputError(f"{name}:{error}") from error


def _listed(name: str, entries: list[Entry], types: DefaultTypes, found: ShapeList) -> None:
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


def merged(found: ShapeList) -> ShapeList:
    """Equal shapes become one, at the place of the first, with their calls summed."""
    distinct: dict[Shape, Shape] = {}
    for shape in found.shapes:
        if earlier := distinct.get(shape):
            if earlier.config and shape.config and earlier.config != shape.config:
                found.notes.append(f"{shape} is listed again with other keys; the first are kept")
            config = earlier.config or shape.config
            shape = replace(shape, calls=earlier.calls + shape.calls, config=config)
        distinct[shape] = shape
    return ShapeList(list(distinct.values()), list(dict.fromkeys(found.notes)))


def read_shapes(
    paths: Iterable[sources.FileName],
    *,
    dtype_a: str = "float16",
    dtype_b: str | None = None,
    dtype_d: str | None = None,
) -> ShapeList:
    """The shapes of logs, shapes files, CSV and tune_gemm.py's YAML.

    The types are for files that state none. Without them, b is as a, and d as `matmul` makes it.
    Raises ValueError, with the file and line, for bad input or if no shape is left.
    """
    from gemm_core.logs.summary import LogReader  # which needs this package in its turn

    b, d = (dtype and parse_dtype(dtype) for dtype in (dtype_b, dtype_d))
    types = DefaultTypes(parse_dtype(dtype_a), b, d)
    found, log = ShapeList([], []), LogReader()
    names = sources.files_in(paths)
    progress = Progress(names)
    for path in names:
        name, blocks = sources.label(path), sources.text_blocks(path, progress.advance)
        head = next(blocks, b"")
        reader = _reader_for(head)
        if reader is None:
            log.read(name, itertools.chain([head], blocks))
        else:
            _listed(name, _entries(name, reader, head, blocks), types, found)
    progress.finish()
    if log.files:
        summary = log.summary()
        shapes, notes = summary.shapes(types.a)
        found.shapes.extend(shapes)
        found.notes.extend([*notes, *summary.warnings()])
        if not summary.gemms:
            found.notes.append(
                f"{', '.join(log.files[:3])}: found no GEMM of a log, and no table or list with "
                "M, N and K; `gemm-core log` says how to get a log"
            )
    if not found.shapes:
        raise InputError("\n".join(["there is no shape to run", *found.notes]))
    return merged(found)


def shapes_file_text(shapes: Iterable[Shape]) -> str:
    """The shapes file: JSON with a line for each shape, which omits what is at its default."""
    always = {"dtype_a", "dtype_b", "dtype_d", "calls"}
    lines = []
    for shape in shapes:
        entry = {
            each.name: getattr(shape, each.name)
            for each in fields(shape)
            if each.default_factory is MISSING
            and (each.name in always or getattr(shape, each.name) != each.default)
        }
        lines.append(f"\n  {json.dumps(entry)}")
    head = f'"format": "{documents.FORMAT}", "version": {documents.VERSION}'
    return f'{{{head}, "shapes": [{",".join(lines)}\n]}}\n'
