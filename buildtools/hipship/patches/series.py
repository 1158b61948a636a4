"""Reading a quilt series."""

import codecs
import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.base.files import decode_text, read_user_bytes, read_user_text
from hipship.base.suggest import did_you_mean
from hipship.patches.conditions import Conditions, parse_conditions

_PATCH_LIMIT = 256 << 20


@dataclass(frozen=True)
class Patch:
    name: str
    contents: bytes
    options: tuple[str, ...]
    conditions: Conditions

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.contents).hexdigest()


def read_series(folder: Path, known_features: Collection[str]) -> list[Patch]:
    series = folder / "series"
    patches: dict[str, Patch] = {}
    for number, line in enumerate(read_user_text(series).split("\n"), start=1):
        words = re.sub(r"(^|\s)#.*", "", line).split()
        if not words:
            continue
        name, *options = words
        if problem := _problem_with(name, options, folder, patches):
            raise BadInputError(f"{series}:{number}: {problem}")
        contents = _as_bytes_of_a_diff(read_user_bytes(folder / name, _PATCH_LIMIT))
        try:
            conditions = parse_conditions(decode_text(contents), known_features)
        except ValueError as error:
            raise BadInputError(f"{folder / name}: {error}") from error
        patches[name] = Patch(name, contents, tuple(options), conditions)
    return list(patches.values())


def _problem_with(name: str, options: list[str], folder: Path, seen: Collection[str]) -> str | None:
    if name in seen:
        return f"{name} is listed twice"
    if "\0" in name or not (folder / name).is_file():
        others = [file for file in folder.rglob("*") if file.is_file() and file.name != "series"]
        hint = did_you_mean(name, [str(file.relative_to(folder)) for file in others])
        return f"there is no patch {name!r}; {hint}"
    for option in options:
        if not re.fullmatch(r"-p\d+|-R", option):
            return f"{option!r} is no option of a series; only -pN and -R are"
    return None


def _as_bytes_of_a_diff(contents: bytes) -> bytes:
    """Undo what editors and shells add: UTF-16, a byte-order mark, a lost last newline."""
    if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        contents = contents.decode("utf-16", errors="replace").encode()
    contents = contents.removeprefix(codecs.BOM_UTF8)
    return contents if contents.endswith(b"\n") else contents + b"\n"
