"""Parses lists of GEMM shapes: CSV and plain-text tables, JSON, and tune_gemm.py's YAML."""

import csv
import io
import itertools
import json
import re
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from gemm_core._dtypes import default_result_type, known_type, parse_dtype
from gemm_core._errors import InputError
from gemm_core.shapes.shape import Shape, UnsupportedError

_DELIMITERS = ",;\t| "
_TITLE_ROWS = 50
_GAP = r"(?: *[,;\tx\xd7] *| +)"
_BARE_SIZES = re.compile(rf"(\d+){_GAP}(\d+){_GAP}(\d+)[,;\t]*")
# Spreadsheet errors, such as #REF! and #N/A, are not comments.
_COMMENT_OR_RULE = re.compile(r"#(?![A-Z/0]+[!?]$|N/?[AV]$|#+$)|[-:=]+$")
_SIZES = {"m", "n", "k"}

FORMAT, VERSION = "gemm-core-shapes", 1

_YAML_INTEGER = "tag:yaml.org,2002:int"
_JSON_KEY = r'"(?:shapes|gemms)"\s*:\s*\[|^[\s\[]*\{[^{}]*"[mM]"\s*:'


class ListEntry(NamedTuple):
    """One row of a table, or one item of a YAML or JSON list. `place` is usually a line number."""

    place: str
    values: Mapping[str, Any]
    has_config: bool = False
    """Whether unknown keys configure a kernel, as in tune_gemm.py. If not, they are ignored."""


class DefaultTypes(NamedTuple):
    """The element types of matrices a, b and d for a listed GEMM that states none."""

    a: str
    b: str | None
    d: str | None


_ALIASES = {
    "batch": "batch_count batch_size batches",
    "calls": "call_count count",
    "dtype": "type data_type precision input_type",
    "dtype_a": "a_type a_dtype",
    "dtype_b": "b_type b_dtype",
    "dtype_c": "c_type c_dtype",
    "dtype_d": "d_dtype out_type out_dtype output_type dtype_out",
    "dtype_bias": "bias_type bias_dtype",
    "bias": "bias_vector",
    "activation": "activation_type",
    "trans_a": "transpose_a",
    "trans_b": "transpose_b",
    **dict.fromkeys(["m", "n", "k", "col_a", "col_b", "row_major_a", "row_major_b", "trans"], ""),
    **dict.fromkeys(["with_c", "beta", "scale_a", "scale_b", "allow_tf32", "compute_type"], ""),
    **dict.fromkeys(["ld_a", "ld_b", "ld_c", "ld_d", "stride_a", "stride_b", "stride_d"], ""),
    "gradient": "",
}
_KEYS = {
    word.replace("_", ""): key for key, words in _ALIASES.items() for word in (key, *words.split())
}
_YES = {"true", "yes", "y", "1", "1.0", "on", "x", "wahr", "vrai", "verdadero"}
_NO = {"false", "no", "n", "0", "0.0", "off", "none", "-", "falsch", "faux", "falso"}


def key_for(heading: object) -> str | None:
    """Return a column heading's standard name, such as "batch" for "Batch size", or None.

    Case, spaces and a remark in brackets are ignored, so "M (tokens)" is "m".
    """
    word = str(heading)[:80].strip().lower().removeprefix("[0]:")
    if re.fullmatch("d[-_ ]type", word):  # the type of d, not "dtype"
        return "dtype_d"
    return _KEYS.get(re.sub(r"[(\[].*|[\W_]", "", word))


def _whole_number(text: str) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", text):
        raise InputError(f"is {text}, which may or may not mean thousands: write it with no point")
    if re.fullmatch(r"\d{1,3}(?:[,.' _\xa0\u202f\u2019]\d{3})+", text):
        text = re.sub(r"\D", "", text)
    if re.fullmatch(r"\+?\d{1,19}(?:[.,]\d{1,19})?(?:[eE]\+?\d\d?)?", text):
        number = Decimal(text.replace(",", "."))
        if number == int(number):
            return int(number)
    raise InputError(f"must be a whole number, not {text[:40]!r}")


def _boolean(text: str) -> bool:
    if text.lower() not in _YES | _NO:
        raise InputError(f"must be true or false, not {text[:40]!r}")
    return text.lower() in _YES


def _is_transposed(text: str) -> bool:
    return text.upper() in ("T", "C") or _boolean(text)


def _nonzero(text: str) -> bool:
    if not re.fullmatch(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?", text):
        raise InputError(f"must be a number, not {text[:40]!r}")
    return bool(re.match(r"[-+0.,]*[1-9]", text))


def _word(text: str) -> str | None:
    return None if text.lower() in _NO else re.sub(r"\W", "?", text.lower()[:40])


def _scale(text: str) -> str | None:
    word = _word(text)
    kinds = {"1": "scalar", "true": "scalar", "tensor": "scalar", "2": "vector"}
    return word and kinds.get(word, word)


def _type(text: str) -> str:
    if text.lower() == "tf32":
        return "tf32"
    return known_type(text) or parse_dtype(text)


def _other_operand(key: str) -> str:
    """Swap m with n or a with b in a field name ("ld_a" to "ld_b"), for column- to row-major."""
    swaps = {"m": "n", "n": "m", "a": "b", "b": "a"}
    return re.sub(r"^[mn]$|(?<=_)[ab]$", lambda found: swaps[found[0]], key)


def is_column_major(values: Mapping[str, Any]) -> bool:
    """Tell whether a listed GEMM has a trans_a or trans_b, and so BLAS's column-major sizes."""
    return any(key_for(key) in ("trans_a", "trans_b") for key in values)


def shape_of(entry: ListEntry, defaults: DefaultTypes) -> Shape:
    """Convert a table row or a JSON or YAML item to a `Shape`. A bad value raises InputError."""
    given: dict[str, tuple[str, str]] = {}
    config = {}
    in_blas_terms = is_column_major(entry.values)
    for heading, value in entry.values.items():
        if (key := key_for(heading)) is None:
            if isinstance(value, str | int | float):
                config[str(heading)] = value
        elif isinstance(value, list | dict | set):
            raise InputError(f"{heading} must be a single value")
        elif value is not None and (text := str(value).strip().removeprefix("'")):
            key = _other_operand(key) if in_blas_terms else key
            if given.setdefault(key, (heading, text))[1] != text:
                raise InputError(f"{given[key][0]} and {heading} disagree")

    def get(key: str, convert: Callable[[str], Any], default: Any = None) -> Any:
        try:
            return convert(given[key][1]) if key in given else default
        except InputError as error:
            raise InputError(f"{given[key][0]}: {error}") from None

    if missing := [key for key in "mnk" if key not in given]:
        names = map(_other_operand, missing) if in_blas_terms else missing
        raise InputError(f"{' and '.join(names).upper()} must be given")
    if get("gradient", _boolean):
        raise UnsupportedError("gemm-core has no gradient epilogues")
    fields = {
        key: get(key, _whole_number) for key in given if re.fullmatch(r"[mnk]|batch|calls", key)
    }
    fields |= {key: get(key, _whole_number) for key in given if key.startswith(("ld_", "stride_"))}
    fields.setdefault("ld_d", fields.pop("ld_c", None))

    # tune_gemm.py writes T for row-major, and its `trans` is rowMajorA followed by rowMajorB.
    orders = get("trans", str.upper, "TT")
    if not re.fullmatch("[TN]{2}", orders):
        raise InputError(f"trans must be TN, TT, NN or NT, not {orders[:40]!r}")
    for operand, order in zip("ab", orders, strict=True):
        by_row = get(f"row_major_{operand}", _is_transposed, order == "T")
        by_column = get(f"trans_{operand}", _is_transposed, not by_row)
        fields[f"col_{operand}"] = get(f"col_{operand}", _boolean, by_column)
        fields[f"scale_{operand}"] = get(f"scale_{operand}", _scale)

    common = get("dtype", _type)
    a, b = get("dtype_a", _type, common), get("dtype_b", _type, common)
    d = get("dtype_d", _type, get("dtype_c", _type))
    if a is None and b is None:
        a, b, d = defaults.a, defaults.b, d or defaults.d
    is_tf32 = "tf32" in (a, get("compute_type", str.lower))
    a, b, d = ("float32" if name == "tf32" else name for name in (a or b, b or a, d))
    bias = get("bias", _boolean, False)
    return Shape(
        **fields,
        dtype_a=a,
        dtype_b=b,
        dtype_d=d or default_result_type(a),
        dtype_c=get("dtype_c", _type),
        bias=bias,
        dtype_bias=get("dtype_bias", _type) if bias else None,
        activation=get("activation", _word),
        with_c=get("with_c", _boolean, get("beta", _nonzero, False)),
        allow_tf32=get("allow_tf32", _boolean, is_tf32),
        config=config if entry.has_config else {},
    )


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
    """Return a table's delimiter, found from a header line with M, N and K, or None."""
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
    """Parse CSV, a text table or "M N K" lines. Error messages start with the line number."""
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


def is_json(text: str) -> bool:
    return bool(re.match(r"\s*(?:\[\s*)?\{", text) and re.search(_JSON_KEY, text))


def is_yaml(text: str) -> bool:
    content = (line.lstrip() for line in text.splitlines())
    first = next((line for line in content if line and not line.startswith(("#", "---", "%"))), "")
    is_list_or_map = re.match(r"-(?:\s|$)|[\[{]|\w+:", first)
    keys = {key.lower() for key in re.findall(r"""\b([MNKmnk])\W? ?:""", text)}
    return bool(is_list_or_map) and len(keys) > 1


def json_entries(text: str) -> Iterator[ListEntry]:
    """Parse a shapes file or `gemm-core log --json`. Error messages start with the line number."""
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(f"{error.lineno}: not valid JSON: {error.msg}") from error
    except ValueError as error:
        raise InputError("1: a number has too many digits") from error
    except RecursionError as error:
        raise InputError("1: nested too deeply") from error
    entries = document
    if isinstance(document, dict):
        if str(version := document.get("version", VERSION)) != str(VERSION):
            raise InputError(
                f"1: this file has format version {version!r}, and this gemm-core reads {VERSION}"
            )
        entries = document.get("shapes", document.get("gemms", [document]))
    if not isinstance(entries, list):
        raise InputError("1: the shapes must be a list")
    # The JSON parser keeps no line numbers, but each entry has exactly one "m".
    lines = [n for n, line in enumerate(text.split("\n"), 1) if re.search(r'"[mM]"\s*:', line)]
    for index, entry in enumerate(entries):
        place = str(lines[index]) if len(lines) == len(entries) else f"entry {index + 1}"
        if not isinstance(entry, dict):
            raise InputError(f"{place}: an entry must be an object with m, n and k")
        yield ListEntry(place, entry, has_config=entries is document)


def _tidy_yaml(text: str) -> str:
    """Fix what typing and pasting do to YAML: curly quotes, tabs, `{M:17}` and stray indents."""
    text = text.translate({0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0xA0: " "})
    text = re.sub(r"([{,] *\w+ *:)(?=\S)", r"\1 ", text.expandtabs(2))
    has_block_maps = re.search(r"""(?m)^[- ]*['"]?\w+['"]? *:""", text)
    return text if has_block_maps else re.sub(r"(?m)^ +(?=- +\{)", "", text)


def _yaml_integer(loader: Any, node: Any) -> int:
    """Read an integer. Unlike in YAML 1.1, a leading zero does not make it octal."""
    if len(node.value) > 1000:  # Python could not convert it, or not print it
        raise InputError(f"{node.start_mark.line + 1}: a number has too many digits")
    return int(node.value if node.value.isdecimal() else loader.construct_yaml_int(node))


def yaml_entries(text: str) -> Iterator[ListEntry]:
    """Parse tune_gemm.py's YAML. Error messages start with the line number."""
    try:
        import yaml  # slow to import, and only recommended by the deb and the rpm
    except ModuleNotFoundError as error:
        raise InputError("1: install PyYAML to read a YAML file") from error
    line = 1
    try:
        loader: Any = yaml.SafeLoader(_tidy_yaml(text))
        loader.yaml_constructors = loader.yaml_constructors | {_YAML_INTEGER: _yaml_integer}
        while loader.check_node():
            root = loader.get_node()
            for node in root.value if root.id == "sequence" else [root]:
                line = node.start_mark.line + 1
                if node.id == "mapping":
                    keys = [key.value for key, _ in node.value if key.id == "scalar"]
                    if len(set(keys)) < len(keys):
                        raise InputError(f"{line}: a key is given twice")
                    yield ListEntry(str(line), loader.construct_document(node), has_config=True)
                elif node.value:
                    raise InputError(f"{line}: an entry must be a map with M, N and K")
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        raise InputError(f"{mark.line + 1 if mark else 1}: not valid YAML: {problem}") from error
    except RecursionError as error:
        raise InputError("1: nested too deeply") from error
    except InputError:
        raise
    except ValueError as error:  # PyYAML lets these through, as for the date 2026-13-01
        raise InputError(f"{line}: not valid YAML: {error}") from error
