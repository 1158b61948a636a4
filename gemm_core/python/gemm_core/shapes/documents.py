"""The shapes file, the JSON of `gemm-core log`, and tune_gemm.py's YAML."""

import json
import re
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from gemm_core._errors import InputError
from gemm_core.shapes.entries import ListEntry

FORMAT, VERSION = "gemm-core-shapes", 1

_JSON_KEY = r'"(?:shapes|gemms)"\s*:\s*\[|^[\s\[]*\{[^{}]*"[mM]"\s*:'
_FLAT_MAP = re.compile(r"- +\{([^{}\[\]#]*)\}\s*(?:#.*)?")
_PLAIN_PAIR = re.compile(r"""\s*(['"]?)(\w+)\1\s*:\s*(?:(['"])([\w. -]*)\3|([\w.+-]+))\s*""")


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


def _yaml_scalar(quoted: str | None, plain: str) -> Any:
    if quoted is not None:
        return quoted
    if re.fullmatch(r"-?\d{1,19}", plain):
        return int(plain)
    if re.fullmatch(r"-?\d+\.\d+", plain):
        return float(plain)
    return {"true": True, "false": False, "null": None}.get(plain.lower(), plain)


def _parse_flat_yaml(text: str) -> list[ListEntry] | None:
    """Parse YAML that has a flat map on each line, or return None for any other style.

    This is what tune_gemm.py writes, and it must be readable without the optional PyYAML.
    """
    entries = []
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if line in ("", "---", "...") or line.startswith("#"):
            continue
        if not (flat := _FLAT_MAP.fullmatch(line)):
            return None
        values = {}
        for part in flat[1].rstrip(", ").split(","):
            if not (pair := _PLAIN_PAIR.fullmatch(part)) or pair[2] in values:
                return None
            values[pair[2]] = _yaml_scalar(pair[4], pair[5])
        entries.append(ListEntry(str(number), values, has_config=True))
    return entries


def _construct(loader: Any, node: Any) -> dict[str, Any]:
    values: dict[str, Any] = loader.construct_document(node)
    for value in (*values, *values.values()):
        # Hexadecimal gets past Python's limit on digits, and then could not be printed.
        if isinstance(value, int) and value.bit_length() > 10_000:
            raise InputError(f"{node.start_mark.line + 1}: a number has too many digits")
    return values


def _parse_with_pyyaml(text: str) -> Iterator[ListEntry]:
    try:
        yaml = import_module("yaml")
    except ModuleNotFoundError as error:
        raise InputError(
            "1: install PyYAML to read this, or write each entry on a line of its own, "
            "as - {M: 17, N: 5120, K: 5120, rowMajorA: T, rowMajorB: N}"
        ) from error
    line = 1
    try:
        loader = yaml.SafeLoader(text.expandtabs(2))
        while loader.check_node():
            root = loader.get_node()
            for node in root.value if root.id == "sequence" else [root]:
                line = node.start_mark.line + 1
                if node.id == "mapping":
                    keys = [key.value for key, _ in node.value if key.id == "scalar"]
                    if len(set(keys)) < len(keys):
                        raise InputError(f"{line}: a key is given twice")
                    yield ListEntry(str(line), _construct(loader, node), has_config=True)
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


def yaml_entries(text: str) -> Iterator[ListEntry]:
    """Parse tune_gemm.py's YAML. Error messages start with the line number."""
    text = text.translate({0x2018: "'", 0x2019: "'", 0x201C: '"', 0x201D: '"', 0xA0: " "})
    entries = _parse_flat_yaml(text)
    return _parse_with_pyyaml(text) if entries is None else iter(entries)
