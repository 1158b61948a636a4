"""CSV as spreadsheets save it, and tables as people type them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator

from gemm_core._errors import InputError
from gemm_core.shapes.entries import ListEntry, key_for

_DELIMITERS = ",;\t| "
_TITLE_ROWS = 50
_GAP = r"(?: *[,;\tx\xd7] *| +)"
_BARE_SIZES = re.compile(rf"(\d+){_GAP}(\d+){_GAP}(\d+)[,;\t]*")
# Spreadsheet errors, such as #REF! and #N/A, are not comments.
_COMMENT_OR_RULE = re.compile(r"#(?![A-Z/0]+[!?]$|N/?[AV]$|#+$)|[-:=]+$")
_SIZES = {"m", "n", "k"}


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        text = re.sub(r"(?m)^ +", "", text)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [cell.strip() for cell in row]
    except csv.Error as error:
        raise InputError(f"{reader.line_num}: {error}") from error


def _is_header(row: list[str]) -> bool:
    return set(map(key_for, row[:1000])) >= _SIZES


def _delimiter(text: str) -> str | None:
    """Return the delimiter that splits one of the first lines into a header, or None."""
    for line in text[: 1 << 16].splitlines()[:_TITLE_ROWS]:
        for delimiter in _DELIMITERS:
            cells = line.split(delimiter)
            # A title may mention "M, N and K", but it has other words too.
            is_prose = delimiter == " " and not all(key_for(cell) for cell in cells if cell)
            if _is_header(cells) and not is_prose:
                return delimiter
    return None


def _content_lines(text: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(map(str.strip, text.splitlines()), start=1)
    return ((number, line) for number, line in lines if line and not line.startswith("#"))


def is_table(text: str) -> bool:
    first = [line for _, line in itertools.islice(_content_lines(text), 3)]
    return bool(_delimiter(text) or (first and all(map(_BARE_SIZES.fullmatch, first))))


def table_entries(text: str) -> Iterator[ListEntry]:
    """Parse CSV, a typed table or bare sizes. Error messages start with the line number."""
    delimiter = _delimiter(text)
    if delimiter is None:
        for number, line in _content_lines(text):
            if not (sizes := _BARE_SIZES.fullmatch(line)):
                raise InputError(f"{number}: a table with no header has only M, N and K in a row")
            yield ListEntry(str(number), dict(zip("MNK", sizes.groups(), strict=True)))
        return
    header: list[str] = []
    for number, row in _rows(text, delimiter):
        if _is_header(row):
            header, names = row, [cell for cell in row if key_for(cell)]
            if len(set(names)) < len(names):
                raise InputError(f"{number}: a column is named twice")
            continue
        first = next(filter(None, row), None)
        if not header or first is None or _COMMENT_OR_RULE.match(first):
            continue
        values = {name: cell for name, cell in zip(header, row, strict=False) if name}
        sizes_given = sum(bool(cell) for name, cell in values.items() if key_for(name) in _SIZES)
        is_remark = sizes_given < 3 and not any(re.match(r"[-+]?\d", cell) for cell in row)
        if is_remark or re.fullmatch(r"(?i)(grand |sub)?totals?:?|sum:?", first):
            continue
        if any(row[len(header) :]):
            raise InputError(f"{number}: this row has more cells than the header")
        yield ListEntry(str(number), values)
