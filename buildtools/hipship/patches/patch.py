"""One patch, read as people save it."""

import bz2
import codecs
import gzip
import hashlib
import io
import lzma
import re
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipship.base.errors import BadInputError
from hipship.base.files import decode_text, read_user_bytes
from hipship.patches.conditions import Conditions, parse_conditions
from hipship.patches.diff.model import CorruptDiffError, Diff, FileDiff
from hipship.patches.diff.parser import parse_diff

PATCH_LIMIT = 256 << 20
_COMPRESSORS = {".gz": gzip, ".xz": lzma, ".bz2": bz2}
_INDENTED = re.compile(rb"^([ \t]+)--- .*\n\1\+\+\+ ", re.MULTILINE)

# Options beside -pN, -R and -FN. dpkg-source gives -E, and a spec can ask for any of them.
REMOVE_EMPTY = "-E"
BASENAMES = "--basenames"
DIRECTORY = "-d"


@dataclass(frozen=True)
class Patch:
    name: str
    # Without what editors add. `saved` is the file itself.
    contents: bytes
    options: tuple[str, ...]
    conditions: Conditions
    saved: bytes = b""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.contents).hexdigest()

    @cached_property
    def diff(self) -> Diff:
        return parse_diff(self.contents)

    @property
    def header(self) -> str:
        return decode_text(self.diff.header)

    @cached_property
    def files(self) -> list[FileDiff]:
        """What the patch does, after -R."""
        return undoing(self.diff.files) if "-R" in self.options else self.diff.files

    @property
    def strip(self) -> int | None:
        """Leading folders to drop from names; None for all."""
        return None if BASENAMES in self.options else int(self._value("-p") or 1)

    @property
    def fuzz(self) -> int:
        return int(self._value("-F") or 0)

    @property
    def directory(self) -> str:
        return self._value(DIRECTORY)

    @property
    def why_dpkg_refuses(self) -> str | None:
        if self.strip != 1 or "-R" in self.options:
            return "no -R, and no other level than -p1"
        if any(file.binary for file in self.files):
            return "no binary patch"
        if any(file.dialect == "context" for file in self.files):
            return "no context diff"
        if re.search(rb"(?m)^(--- |\+\+\+ |@@ -)", self.diff.header + self.diff.footer):
            return "no line like a diff's in the description"
        return None

    def _value(self, flag: str) -> str:
        return next((each[2:] for each in reversed(self.options) if each.startswith(flag)), "")


def undoing(files: Sequence[FileDiff]) -> list[FileDiff]:
    return [file.reversed() for file in reversed(files)]


def read_patch(
    file: Path, name: str, options: Sequence[str], features: Collection[str] | None
) -> Patch:
    return make_patch(name, read_user_bytes(file, PATCH_LIMIT), options, features, str(file))


def make_patch(
    name: str,
    saved: bytes,
    options: Sequence[str] = (),
    features: Collection[str] | None = None,
    origin: str = "",
) -> Patch:
    """Without `features`, a condition may name any."""
    origin = origin or name
    try:
        contents = _as_bytes_of_a_diff(_unpacked(name, saved))
        diff = parse_diff(contents)
        if not diff.files and (indent := _INDENTED.search(contents)):
            contents = re.sub(b"(?m)^" + indent[1], b"", contents)
            diff = parse_diff(contents)
        if contents.strip() and not diff.files:
            raise ValueError("holds no unified, context or git diff")
        conditions = parse_conditions(decode_text(diff.header), features)
    except CorruptDiffError as error:
        remedy = "The patch was cut short, or edited by hand. Fetch or make it again."
        raise BadInputError(f"{origin}:{error.line}: {error}", remedy) from error
    except (ValueError, OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise BadInputError(f"{origin}: {error}") from error
    patch = Patch(name, contents, tuple(options), conditions, saved)
    vars(patch)["diff"] = diff
    return patch


def packed(name: str, contents: bytes) -> bytes:
    """The bytes to save under that name."""
    compressor = _COMPRESSORS.get(Path(name).suffix)
    if compressor is gzip:
        return gzip.compress(contents, mtime=0)
    return bytes(compressor.compress(contents)) if compressor else contents


def _unpacked(name: str, saved: bytes) -> bytes:
    compressor = _COMPRESSORS.get(Path(name).suffix)
    if compressor is None:
        return saved
    with compressor.open(io.BytesIO(saved)) as stream:
        contents: bytes = stream.read(PATCH_LIMIT + 1)
    if len(contents) > PATCH_LIMIT:
        raise ValueError(f"unpacks to more than the limit of {PATCH_LIMIT >> 20} MiB")
    return contents


def _as_bytes_of_a_diff(contents: bytes) -> bytes:
    """Undo what editors and shells add: UTF-16, a byte-order mark, a lost last newline."""
    if contents.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        contents = contents.decode("utf-16", errors="replace").encode()
    contents = contents.removeprefix(codecs.BOM_UTF8)
    if b"\n" not in contents:
        contents = contents.replace(b"\r", b"\n")
    return contents if contents.endswith(b"\n") or not contents else contents + b"\n"
