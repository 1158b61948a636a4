"""Reads, merges and writes tuning files. src/tuning_file.cpp is the library's reader."""

import base64
import json
import os
import re
import zlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from gemm_core._errors import InputError, file_errors
from gemm_core._files import update_lock, write_atomically
from gemm_core.shapes import Shape
from gemm_core.tune.candidates import TRITON
from gemm_core.tune.options import user_directory
from gemm_core.tune.triton_config import Config, parse_config

HEADER, VERSION = "gemm-core tuning ", "1"
LARGEST_BYTES = 256 << 20
_COLUMNS = ("problem", "device", "libraries", "backend", "settings", "kernel", "code_name")


@dataclass(frozen=True)
class Best:
    """The fastest correct kernel of one library or of Triton. `name` is "" for its default."""

    name: str
    kernel: str
    microseconds: float


@dataclass(frozen=True)
class TuningEntry:
    """The result of tuning one shape on one model of GPU.

    The native library reads the fields up to `code_name`. The rest is for reports and exports.
    """

    problem: str
    device: str
    libraries: str
    backend: str
    settings: str
    kernel: str
    code_name: str
    shape: Shape
    source: str
    microseconds: float
    default_backend: str
    default_microseconds: float | None
    """None if the default failed or gave a wrong result."""
    noise: float
    all_libraries: dict[str, str]
    best: dict[str, Best]

    @property
    def identity(self) -> tuple[str, str, str]:
        """The GEMM, device and library versions: the key by which a new result replaces an old."""
        return self.problem, self.device, ", ".join(sorted(self.all_libraries.values()))

    @property
    def is_default(self) -> bool:
        return not self.settings and self.backend == self.default_backend

    @property
    def arch(self) -> str:
        return self.device.rpartition("(")[2].removesuffix(")").partition(",")[0]

    @property
    def triton_config(self) -> Config | None:
        return parse_config(self.best[TRITON].name) if TRITON in self.best else None

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"shape": shape_json(self.shape)}


def shape_json(shape: Shape) -> dict[str, Any]:
    """Return a GEMM shape as a dict of its types and non-default fields, without the call count."""
    return {name: value for name, value in shape.as_json().items() if name != "calls"}


def entry_from_json(values: dict[str, Any]) -> TuningEntry:
    best = {source: Best(**facts) for source, facts in values["best"].items()}
    members: dict[str, Any] = values | {"shape": Shape(**values["shape"]), "best": best}
    return TuningEntry(**members)


def parse_settings(text: str) -> dict[str, str]:
    """Split a back end's settings, such as "epilogue=fused kernel=77", into names and values."""
    return dict(word.partition("=")[::2] for word in text.split())


def stored_number(text: str, what: str) -> int:
    """Parse an integer from a tuning file (maybe another program's), or raise InputError."""
    try:
        return int(text)
    except ValueError:
        raise InputError(f"the tuning file has {text[:40]!r} for {what}, not a number") from None


@dataclass
class Tunings:
    """The contents of a tuning file."""

    entries: list[TuningEntry] = field(default_factory=list)
    """The native library uses the first entry that matches."""
    code: dict[str, bytes] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)
    damaged_lines: list[int] = field(default_factory=list)

    def add(self, newer: "Tunings") -> None:
        latest: dict[tuple[str, str, str], TuningEntry] = {}
        for entry in (*newer.entries, *self.entries):
            latest.setdefault(entry.identity, entry)
        self.entries = list(latest.values())
        self.code |= newer.code
        self.comments = list(dict.fromkeys(self.comments + newer.comments))


def default_path() -> Path:
    """Return the first tuning file that the native library reads."""
    first = next(filter(None, os.environ.get("GEMM_CORE_TUNING", "").split(":")), "none")
    if first == "none":
        return user_directory("XDG_DATA_HOME", ".local/share") / "local.tuning"
    is_directory = first.endswith("/") or os.path.isdir(first)
    return Path(first, "local.tuning") if is_directory else Path(first)


def _checksum(text: bytes) -> bytes:
    return b"%08x" % zlib.crc32(text)


def _parse_line(line: bytes, tunings: Tunings) -> None:
    text, _, checksum = line.rpartition(b"\t")
    if checksum != _checksum(text):
        raise ValueError
    match text.decode().split("\t"):
        case ["entry", *columns, facts]:
            values = json.loads(facts) | dict(zip(_COLUMNS, columns, strict=True))
            tunings.entries.append(entry_from_json(values))
        case ["code", name, encoded]:
            tunings.code[name] = base64.b64decode(encoded)
        case _:
            raise ValueError


def read_tunings(path: Path) -> Tunings:
    with file_errors(path):
        if path.stat().st_size > LARGEST_BYTES:
            raise InputError(f"{path} is larger than 256 MiB")
        if not path.is_file():
            raise InputError(f"{path} is not a file")
        lines = path.read_bytes().removeprefix(b"\xef\xbb\xbf").split(b"\n")
    tunings, has_header = Tunings(), False
    for number, line in enumerate((raw.rstrip(b" \t\r") for raw in lines), start=1):
        if line.startswith(b"#"):
            tunings.comments.append(line.decode(errors="surrogateescape"))
        elif line and has_header:
            try:
                _parse_line(line, tunings)
            except (ValueError, TypeError, KeyError, AttributeError):
                tunings.damaged_lines.append(number)
        elif line:
            if not (has_header := line.startswith(HEADER.encode())):
                raise InputError(f"{path} is not a tuning file")
            if line != (HEADER + VERSION).encode():
                raise InputError(f"{path} has a format that only a later gemm-core knows")
    return tunings


def is_tuning_file(path: Path) -> bool:
    with file_errors(path), path.open("rb") as file:
        return bool(re.search(rb"(?m)^(\xef\xbb\xbf)?" + HEADER.encode(), file.read(1 << 16)))


def _serialize(tunings: Tunings) -> bytes:
    rows = []
    for entry in tunings.entries:
        facts = entry.as_json()
        rows.append(["entry", *map(facts.pop, _COLUMNS), json.dumps(facts)])
    for name in sorted({entry.code_name for entry in tunings.entries} & set(tunings.code)):
        rows.append(["code", name, base64.b64encode(tunings.code[name]).decode()])
    texts = ("\t".join(row).encode() for row in rows)
    head = "\n".join([HEADER + VERSION, *tunings.comments, ""]).encode(errors="surrogateescape")
    return head + b"".join(b"%s\t%s\n" % (text, _checksum(text)) for text in texts)


def add_to_file(path: Path, newer: Tunings) -> Tunings:
    """Merge results into a tuning file, under a lock, since other tuners may write to it too."""
    with update_lock(path):
        tunings = read_tunings(path) if os.path.exists(path) else Tunings()
        if tunings.damaged_lines:  # rewriting the file would lose them
            raise InputError(
                f"{path} is damaged at line {tunings.damaged_lines[0]}, and is left as it is; "
                "`gemm-core merge` copies its intact entries to a new file"
            )
        tunings.add(newer)
        if len(text := _serialize(tunings)) > LARGEST_BYTES:
            raise InputError(f"{path} would exceed 256 MiB")
        write_atomically(path, text)
    return tunings


def read_merged(paths: Iterable[Path], notes: list[str]) -> Tunings:
    """Read and merge tuning files. For the same GEMM, device and libraries, the later file wins."""
    tunings = Tunings()
    for path in paths:
        found = read_tunings(path)
        for number in found.damaged_lines[:20]:
            notes.append(f"{path}:{number}: this line is damaged, and is left out")
        missing = {entry.code_name for entry in found.entries} - {"", *found.code, *tunings.code}
        for entry in found.entries:
            if entry.code_name in missing:
                notes.append(f"{path}: {entry.shape} is left out: its code is missing")
        found.entries = [entry for entry in found.entries if entry.code_name not in missing]
        tunings.add(found)
    return tunings
