"""Reads one patch file: its diff, its options, and the header fields that limit it to cells."""

import bz2
import gzip
import hashlib
import io
import lzma
import posixpath
import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from hipship.patches.diff import CorruptDiffError, Diff, FileDiff, parse_diff
from hipship.registry import is_among, parse_formats
from hipship.rocm.architectures import split_list
from hipship.util.errors import BadInputError, likely_typo_of, unknown_name
from hipship.util.files import decode_text, read_user_bytes, without_bom

_ROCM = "X-Hipship-ROCm"
_FEATURES = "X-Hipship-Features"
_FIELDS = ("X-Hipship-Formats", _ROCM, _FEATURES)
_FIRST_WORD = re.compile(r"^(?:# *)?([\w-]+) *(:?)", re.MULTILINE)
_FIELD = re.compile(r"^[# ]*((?:X-)?Hipship[\w-]*) *:(.*(?:\n[ \t]+\S.*)*)", re.M | re.I)
PATCH_LIMIT = 256 << 20
_COMPRESSORS = {".gz": gzip, ".xz": lzma, ".bz2": bz2}
_INDENTED = re.compile(rb"^([ \t]+)--- .*\n\1\+\+\+ ", re.MULTILINE)
# Options of patch beside -pN, -R and -FN. dpkg-source implies -E, and a spec can use any of them.
REMOVE_EMPTY = "-E"
BASENAMES = "--basenames"
DIRECTORY = "-d"


@dataclass(frozen=True)
class Conditions:
    """The formats, ROCm versions and features that a patch's DEP-3 header limits it to."""

    formats: tuple[str, ...] = ()
    rocm: SpecifierSet = field(default_factory=SpecifierSet)
    features: tuple[tuple[str, bool], ...] = ()

    def hold_for(
        self, package_format: str | None, rocm: str | None, features: Mapping[str, bool]
    ) -> bool:
        """Return whether a cell with this format, ROCm and features gets the patch.

        An argument of None, or a feature missing from `features`, satisfies any condition.
        """
        if self.formats and package_format and not is_among(package_format, self.formats):
            return False
        # A CUDA cell's ROCm version is "", which is in no range.
        if self.rocm and rocm is not None and not (rocm and self.rocm.contains(rocm)):
            return False
        return all(features.get(name, wanted) == wanted for name, wanted in self.features)

    def exclude(self, other: "Conditions") -> bool:
        """Return whether two patches' conditions conflict, so that no cell gets both."""
        shares_format = any(is_among(name, other.formats) for name in self.formats)
        if self.formats and other.formats and not shares_format:
            return True
        if any((name, not wanted) in other.features for name, wanted in self.features):
            return True
        versions = (f"{major}.{minor}" for major in range(40) for minor in range(40))
        return bool(self.rocm and other.rocm and not any((self.rocm & other.rocm).filter(versions)))


@dataclass(frozen=True)
class Patch:
    """A patch file, with the options that its series or spec gives it."""

    name: str
    # Decompressed, and without what editors add. `saved` has the bytes of the file itself.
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
        """The diff of each file, reversed if the patch has -R."""
        return reverse_diffs(self.diff.files) if "-R" in self.options else self.diff.files

    @property
    def strip(self) -> int | None:
        """The N of `patch -pN`, or None if file names lose all their directories."""
        return None if BASENAMES in self.options else int(self._value("-p") or 1)

    @property
    def fuzz(self) -> int:
        return int(self._value("-F") or 0)

    @property
    def directory(self) -> str:
        return self._value(DIRECTORY)

    @property
    def why_dpkg_refuses(self) -> str | None:
        """The dpkg-source rule that the patch breaks, such as "no binary patch", or None."""
        if self.strip != 1 or "-R" in self.options:
            return "no -R, and no other level than -p1"
        if any(file.binary for file in self.files):
            return "no binary patch"
        if any(file.dialect == "context" for file in self.files):
            return "no context diff"
        if re.search(rb"(?m)^(--- |\+\+\+ |@@ -)", self.diff.header + self.diff.footer):
            return "no line like a diff's in the description"
        return None

    def stripped(self, written: str) -> str | None:
        """Return a diff's file name after -p and -d, or None if it has too few directories."""
        parts = re.split("/+", written)
        kept = parts[-1:] if self.strip is None else parts[self.strip :]
        return posixpath.join(self.directory, "/".join(kept)) if any(kept) else None

    def name_of(self, file: FileDiff) -> str:
        """Return the likeliest name of the file that a diff changes, without looking at a tree."""
        names = [self.stripped(name) or name for name in (file.new, file.old) if name]
        candidates = names[:1] if file.move else names
        return posixpath.normpath(min(candidates, key=name_length, default="?"))

    def _value(self, flag: str) -> str:
        return next((word[2:] for word in reversed(self.options) if word.startswith(flag)), "")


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
    """Parse the bytes of a patch file. Without `features`, a condition may name any feature."""
    origin = origin or name
    try:
        contents = _without_editor_changes(_decompressed(name, saved))
        diff = parse_diff(contents)
        if not diff.files and (indent := _INDENTED.search(contents)):
            contents = re.sub(b"(?m)^" + indent[1], b"", contents)
            diff = parse_diff(contents)
        if contents.strip() and not diff.files:
            raise ValueError("holds no unified, context or git diff")
        conditions = _parse_conditions(decode_text(diff.header), features)
    except CorruptDiffError as error:
        remedy = "The patch was cut short, or edited by hand. Fetch or make it again."
        raise BadInputError(f"{origin}:{error.line}: {error}", remedy) from error
    except (ValueError, OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise BadInputError(f"{origin}: {error}") from error
    patch = Patch(name, contents, tuple(options), conditions, saved)
    vars(patch)["diff"] = diff  # Fills the cached property.
    return patch


def compressed_for(name: str, contents: bytes) -> bytes:
    """Compress a patch if its file name ends in .gz, .xz or .bz2, or else return it as is."""
    compressor = _COMPRESSORS.get(Path(name).suffix)
    if compressor is gzip:
        return gzip.compress(contents, mtime=0)
    return bytes(compressor.compress(contents)) if compressor else contents


def reverse_diffs(files: Sequence[FileDiff]) -> list[FileDiff]:
    return [file.reversed() for file in reversed(files)]


def name_length(name: str) -> tuple[int, int, int]:
    """Return the sort key by which GNU patch prefers one file name to another."""
    return name.count("/"), len(posixpath.basename(name)), len(name)


def _decompressed(name: str, saved: bytes) -> bytes:
    compressor = _COMPRESSORS.get(Path(name).suffix)
    if compressor is None:
        return saved
    with compressor.open(io.BytesIO(saved)) as stream:
        contents: bytes = stream.read(PATCH_LIMIT + 1)
    if len(contents) > PATCH_LIMIT:
        raise ValueError(f"unpacks to more than the limit of {PATCH_LIMIT >> 20} MiB")
    return contents


def _without_editor_changes(contents: bytes) -> bytes:
    """Undo UTF-16, a byte-order mark and a lost last newline. All other bytes stay as they are."""
    contents = without_bom(contents)
    if b"\n" not in contents:
        contents = contents.replace(b"\r", b"\n")
    return contents if contents.endswith(b"\n") or not contents else contents + b"\n"


def _parse_conditions(header: str, known_features: Collection[str] | None) -> Conditions:
    """Parse a header's X-Hipship-* fields. A typo raises ValueError, lest it be ignored."""
    starts = [f"{name}:" for name in _FIELDS]
    for start in map("".join, _FIRST_WORD.findall(header)):
        if 10 < len(start) < 30 and (meant := likely_typo_of(start, starts)):
            raise ValueError(f"{start!r} is not a field; did you mean {meant!r}?")
    values: dict[str, list[str]] = {name.lower(): [] for name in _FIELDS}
    for name, value in _FIELD.findall(header):
        if name.lower() not in values:
            raise ValueError(unknown_name("field", name, _FIELDS))
        if not split_list([value]):
            raise ValueError(f"{name} is empty")
        values[name.lower()].append(value)
    formats, ranges, features = values.values()
    return Conditions(
        formats=tuple(parse_formats(formats)),
        rocm=_parse_range(" ".join(ranges)),
        features=tuple(_parse_feature(word, known_features) for word in split_list(features)),
    )


def _parse_range(text: str) -> SpecifierSet:
    clauses = split_list([re.sub(r"([<>=!~])\s+", r"\1", text)])
    problem = (
        f"{_ROCM}: {text.strip()!r} is not a range of X.Y versions, such as '>=6.0, <7' or '7.2'"
    )
    # An SDK's version has two parts, and no SDK could match two exact versions.
    if re.search(r"\d\.\d+\.\d", text) or sum(clause[0].isdigit() for clause in clauses) > 1:
        raise ValueError(problem)
    try:
        return SpecifierSet(",".join(map(_as_specifier, clauses)))
    except InvalidSpecifier:
        raise ValueError(problem) from None


def _as_specifier(clause: str) -> str:
    """Convert a version bound to PEP 440. `7` means any 7.Y; Debian's `<<`, `>>` and `=` work."""
    version = clause.lstrip("<>=!~")
    operator = clause.removesuffix(version)
    operator = {"": "==", "=": "==", "<<": "<", ">>": ">"}.get(operator, operator)
    if not version.isdecimal():
        return operator + version
    if operator in (">", "<="):
        return {">": ">=", "<=": "<"}[operator] + str(int(version) + 1)
    return f"{operator}{version}.*" if operator in ("==", "!=") else operator + version


def _parse_feature(word: str, known: Collection[str] | None) -> tuple[str, bool]:
    name = word.removeprefix("!")
    if known is not None and name not in known:
        raise ValueError(f"{_FEATURES}: {unknown_name('feature', name, known)}")
    return name, name == word
