"""Finds the patches of a directory and their order, and updates quilt series files."""

import codecs
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.config.loader import Recipe
from hipship.patches.patch import REMOVE_EMPTY, Patch, read_patch
from hipship.util.errors import BadInputError, did_you_mean
from hipship.util.files import decode_text, read_user_text

PATCH_NAME = re.compile(r"[^.].*\.(patch|diff)(\.gz|\.xz|\.bz2)?", re.IGNORECASE)
# Hidden files, backups and others that may look like patches, but are not meant as such.
IGNORED_NAME = re.compile(r"(^|/)\.|(~|\.(orig|bak|rej|spec|disabled))$|-cover-letter\.")
_DIFF_START = re.compile(rb"^--- .*\n\+\+\+ .*\n@@ -", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True)
class Series:
    """The patches of a directory, in the order in which they apply."""

    directory: Path
    patches: list[Patch]
    # The file that gives the order: a quilt series or a spec. Without one, the names do.
    listing: Path | None = None
    is_spec: bool = False
    # The user named one patch file, and the rest of its directory is unknown.
    is_single_patch: bool = False

    @property
    def is_debian(self) -> bool:
        return is_in_debian(self.directory)

    @property
    def series_file(self) -> Path | None:
        return None if self.is_spec else self.listing

    @property
    def names(self) -> list[str]:
        return [patch.name for patch in self.patches]

    @property
    def real_directories(self) -> set[Path]:
        """The series' directory, and those outside it that its symbolic links point into."""
        files = [self.directory / name for name in self.names]
        if self.series_file:
            files.append(self.series_file)
        directories = {self.real_directory_of(file.resolve()) for file in files}
        return {self.directory.resolve(), *directories}

    def real_directory_of(self, real_file: Path) -> Path:
        """Return the series' directory if it holds `real_file`, else that file's parent.

        This is the directory to lock and to write in. `real_file` has its symbolic links resolved.
        """
        own = self.directory.resolve()
        return own if real_file.is_relative_to(own) else real_file.parent


@dataclass(frozen=True)
class PatchSet:
    """The subset of a series whose conditions hold for some cells, and those cells' names."""

    patches: list[Patch]
    cells: Sequence[str] = ()
    # One of the cells builds a Debian package, so Debian's lint rules apply.
    for_debian: bool = False


def open_series(path: Path, known_features: Collection[str] | None = None) -> Series:
    """Read the series at `path`, which is a directory, a series file or a single patch."""
    if not path.exists():
        raise BadInputError(f"{path}: there is no such directory or series file")
    if looks_like_a_patch(path):
        patch = read_single_patch(path, path.name, known_features)
        return Series(path.parent, [patch], is_single_patch=True)
    directory, listing = (path, _listing_in(path)) if path.is_dir() else (path.parent, path)
    entries = _read_listing(listing) if listing else dict.fromkeys(_numbered_patches(directory), ())
    implied = implied_options(directory)
    patches = [
        read_patch(directory / name, name, [*options, *implied], known_features)
        for name, options in entries.items()
    ]
    return Series(directory, patches, listing)


def read_series(directory: Path, known_features: Collection[str] | None = None) -> list[Patch]:
    return open_series(directory, known_features).patches


def recipe_patches(recipe: Recipe) -> list[Patch]:
    return read_series(recipe.patches, recipe.config.features) if recipe.patches else []


def read_single_patch(file: Path, name: str, known_features: Collection[str] | None) -> Patch:
    return read_patch(file, name, implied_options(file.parent), known_features)


def implied_options(directory: Path) -> list[str]:
    """Return -E (remove emptied files) for debian/patches, as dpkg-source does, else nothing."""
    return [REMOVE_EMPTY] if is_in_debian(directory) else []


def is_in_debian(directory: Path) -> bool:
    return any(
        "/debian/patches/" in f"{path}/" for path in (directory.absolute(), directory.resolve())
    )


def looks_like_a_patch(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(PATCH_NAME.fullmatch(file.name) or _DIFF_START.search(stream.read(1 << 16)))


def numeric_sort_key(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def names_listed_in(listing: Path) -> set[str]:
    lines = read_user_text(listing).split("\n")
    return {_parse_line(line, listing.parent)[0] for line in lines} - {""}


def series_line(patch: Patch) -> str:
    return " ".join([patch.name, *(option for option in patch.options if option != REMOVE_EMPTY)])


def updated_series_file(saved: bytes, directory: Path, patches: Iterable[Patch]) -> bytes:
    """Return a series file that lists these patches. Kept lines keep their bytes and comments."""
    if saved.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        saved = decode_text(saved).encode()
    bom = codecs.BOM_UTF8 if saved.startswith(codecs.BOM_UTF8) else b""
    ending = b"\r\n" if b"\r\n" in saved else b"\n"
    wanted = {patch.name: patch for patch in patches}
    blocks: dict[str, list[bytes]] = {}
    comments: list[bytes] = []
    for line in saved.removeprefix(bom).splitlines(keepends=True):
        comments.append(line)
        if name := _parse_line(decode_text(line), directory, wanted)[0]:
            blocks[name], comments = comments, []
    # The comments above a removed patch may be about others too, so the next patch inherits them.
    orphans: list[bytes] = []
    for name, block in blocks.items():
        if name in wanted:
            blocks[name], orphans = orphans + block, []
        else:
            orphans += block[:-1]
    last = max((number for number, name in enumerate(wanted) if name in blocks), default=-1)
    parts = [blocks.get(name, [os.fsencode(series_line(patch))]) for name, patch in wanted.items()]
    parts.insert(last + 1, orphans + comments)
    lines = [line for part in parts for line in part]
    text = b"".join(line if line.endswith((b"\n", b"\r")) else line + ending for line in lines)
    return saved if list(wanted) == list(blocks) else bom + text


def _listing_in(directory: Path) -> Path | None:
    names = ["debian.series", "series"] if is_in_debian(directory) else ["series"]
    return next((directory / name for name in names if os.path.lexists(directory / name)), None)


def _numbered_patches(directory: Path) -> list[str]:
    """Return the patches of a directory that has no series file, ordered by their numbers."""
    others = [path.name for path in directory.iterdir() if not path.name.startswith(".")]
    if misnamed := next((name for name in others if Path(name).stem.lower() == "series"), None):
        raise BadInputError(f"{directory / misnamed}: a series file must be called `series`")
    names = [
        name
        for name in others
        if PATCH_NAME.fullmatch(name)
        or (name[0].isdecimal() and looks_like_a_patch(directory / name))
        if not IGNORED_NAME.search(name)
    ]
    if others and not names:
        inner = [*directory.glob("*/series"), *directory.glob("*/*/series")]
        raise BadInputError(
            f"{directory} has no series file, and no *.patch or *.diff",
            f"Did you mean {inner[0].parent}?" if inner else "",
        )
    return sorted(sorted(names), key=numeric_sort_key)


def _read_listing(listing: Path) -> Mapping[str, Sequence[str]]:
    entries: dict[str, list[str]] = {}
    for number, line in enumerate(read_user_text(listing).split("\n"), start=1):
        name, options = _parse_line(line, listing.parent)
        if not name:
            continue
        if problem := _problem_with_line(name, options, listing.parent, entries):
            raise BadInputError(f"{listing}:{number}: {problem}")
        entries[name] = options
    return entries


def _parse_line(line: str, directory: Path, new: Collection[str] = ()) -> tuple[str, list[str]]:
    """Parse a series line into a patch name ("" if none) and options such as -p0.

    A name saved on Windows is respelled to match a file on disk, or a name in `new`.
    """
    name, *options = re.split(r"\s+(?=-)", _COMMENT.sub("", line).strip())
    if not name:
        return "", []
    # A series that was saved on Windows names its files in Windows-1252, or with backslashes.
    forms = (name, os.fsdecode(name.encode("cp1252", errors="replace")), name.replace("\\", "/"))
    name = next((form for form in forms if form in new or os.path.isfile(directory / form)), name)
    return os.path.normpath(name), [re.sub(r"^-p\s+", "-p", option) for option in options]


def _problem_with_line(
    name: str, options: list[str], directory: Path, seen: Collection[str]
) -> str | None:
    if name in seen:
        return f"{name} is listed twice"
    if name.startswith(("/", "../")):
        return f"{name} lies outside the series' directory"
    if not os.path.isfile(directory / name):
        others = [file for file in directory.rglob("*") if file.is_file() and file.name != "series"]
        hint = did_you_mean(name, [str(file.relative_to(directory)) for file in others])
        return f"there is no patch {name[:200]!r}; {hint}"
    for option in options:
        if not re.fullmatch(r"-p\d{1,3}|-R", option):
            return f"{option!r} is not an option of a series; only -pN and -R are"
    return None
