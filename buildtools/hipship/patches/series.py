"""Which patches a folder holds, and in which order."""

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
# Files that look like patches, and are meant to be none.
LEFTOVER = re.compile(r"(^|/)\.|(~|\.(orig|bak|rej|spec|disabled))$|-cover-letter\.")
_DIFF_START = re.compile(rb"^--- .*\n\+\+\+ .*\n@@ -", re.MULTILINE)
_COMMENT = re.compile(r"(^|\s)#.*")


@dataclass(frozen=True)
class Series:
    directory: Path
    patches: list[Patch]
    # The file that gives the order: a quilt series or a spec. Without one, the names do.
    listing: Path | None = None
    is_spec: bool = False
    # One patch file was named, and the rest of its folder is unknown.
    is_lone: bool = False

    @property
    def is_debian(self) -> bool:
        return is_in_debian(self.directory)

    @property
    def names(self) -> list[str]:
        return [patch.name for patch in self.patches]

    @property
    def real_directories(self) -> set[Path]:
        """The series' folder, and those outside it that hold the originals of its links."""
        files = [self.directory / name for name in self.names]
        if self.listing and not self.is_spec:
            files.append(self.listing)
        return {
            self.directory.resolve(),
            *(self.real_directory_of(file.resolve()) for file in files),
        }

    def real_directory_of(self, real_file: Path) -> Path:
        """Return the folder to lock, and to write in, for a file whose links are resolved."""
        own = self.directory.resolve()
        return own if real_file.is_relative_to(own) else real_file.parent


def is_in_debian(directory: Path) -> bool:
    return any(
        "/debian/patches/" in f"{path}/" for path in (directory.absolute(), directory.resolve())
    )


def read_series(directory: Path, known_features: Collection[str] | None = None) -> list[Patch]:
    return open_series(directory, known_features).patches


def patches_of(recipe: Recipe) -> list[Patch]:
    return read_series(recipe.patches, recipe.config.features) if recipe.patches else []


def open_series(path: Path, known_features: Collection[str] | None = None) -> Series:
    """`path` is a folder, or its series file."""
    if not path.exists():
        raise BadInputError(f"{path}: there is no such folder or series file")
    if looks_like_a_patch(path):
        return Series(path.parent, [read_lone_patch(path, path.name, known_features)], is_lone=True)
    directory, listing = (path, _listing_in(path)) if path.is_dir() else (path.parent, path)
    entries = _read_listing(listing) if listing else dict.fromkeys(_numbered(directory), ())
    implied = [REMOVE_EMPTY] if is_in_debian(directory) else []
    patches = [
        read_patch(directory / name, name, [*options, *implied], known_features)
        for name, options in entries.items()
    ]
    return Series(directory, patches, listing)


def read_lone_patch(file: Path, name: str, known_features: Collection[str] | None) -> Patch:
    return read_patch(
        file, name, [REMOVE_EMPTY] if is_in_debian(file.parent) else [], known_features
    )


def looks_like_a_patch(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return bool(PATCH_NAME.fullmatch(file.name) or _DIFF_START.search(stream.read(1 << 16)))


def _listing_in(directory: Path) -> Path | None:
    names = ["debian.series", "series"] if is_in_debian(directory) else ["series"]
    return next((directory / name for name in names if os.path.lexists(directory / name)), None)


def by_number(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _numbered(directory: Path) -> list[str]:
    others = [path.name for path in directory.iterdir() if not path.name.startswith(".")]
    if slip := next((name for name in others if Path(name).stem.lower() == "series"), None):
        raise BadInputError(f"{directory / slip}: a series file must be called `series`")
    names = [
        name
        for name in others
        if PATCH_NAME.fullmatch(name)
        or (name[0].isdecimal() and looks_like_a_patch(directory / name))
        if not LEFTOVER.search(name)
    ]
    if others and not names:
        inner = [
            file.parent
            for pattern in ("*/series", "*/*/series")
            for file in directory.glob(pattern)
        ]
        raise BadInputError(
            f"{directory} has no series file, and no *.patch or *.diff",
            f"Did you mean {inner[0]}?" if inner else "",
        )
    return sorted(sorted(names), key=by_number)


def _read_listing(listing: Path) -> Mapping[str, Sequence[str]]:
    entries: dict[str, list[str]] = {}
    for number, line in enumerate(read_user_text(listing).split("\n"), start=1):
        name, options = _split(line, listing.parent)
        if problem := name and _problem_with(name, options, listing.parent, entries):
            raise BadInputError(f"{listing}:{number}: {problem}")
        if name:
            entries[name] = options
    return entries


def names_listed_in(listing: Path) -> set[str]:
    lines = read_user_text(listing).split("\n")
    return {_split(line, listing.parent)[0] for line in lines} - {""}


def _split(line: str, directory: Path, coming: Collection[str] = ()) -> tuple[str, list[str]]:
    """A line's patch, as the disk spells it, and its options."""
    name, *options = re.split(r"\s+(?=-)", _COMMENT.sub("", line).strip())
    latin = os.fsdecode(name.encode("cp1252", errors="replace"))
    spellings = (name, latin, name.replace("\\", "/"))
    name = next(
        (each for each in spellings if each in coming or os.path.isfile(directory / each)), name
    )
    return name and os.path.normpath(name), [re.sub(r"^-p\s+", "-p", each) for each in options]


def _problem_with(
    name: str, options: list[str], directory: Path, seen: Collection[str]
) -> str | None:
    if name in seen:
        return f"{name} is listed twice"
    if name.startswith(("/", "../")):
        return f"{name} lies outside the series' folder"
    if not os.path.isfile(directory / name):
        others = [file for file in directory.rglob("*") if file.is_file() and file.name != "series"]
        hint = did_you_mean(name, [str(file.relative_to(directory)) for file in others])
        return f"there is no patch {name[:200]!r}; {hint}"
    for option in options:
        if not re.fullmatch(r"-p\d{1,3}|-R", option):
            return f"{option!r} is no option of a series; only -pN and -R are"
    return None


def listing_line(patch: Patch) -> str:
    return " ".join([patch.name, *(each for each in patch.options if each != REMOVE_EMPTY)])


def relisted(saved: bytes, directory: Path, patches: Iterable[Patch]) -> bytes:
    """A series file with these patches. A line that stays keeps its bytes and its comments."""
    if saved.startswith((b"\xff\xfe", b"\xfe\xff")):
        saved = decode_text(saved).encode()
    mark = b"\xef\xbb\xbf" if saved.startswith(b"\xef\xbb\xbf") else b""
    ending = b"\r\n" if b"\r\n" in saved else b"\n"
    wanted = {patch.name: patch for patch in patches}
    blocks: dict[str, list[bytes]] = {}
    comments: list[bytes] = []
    for line in saved.removeprefix(mark).splitlines(keepends=True):
        comments.append(line)
        if name := _split(decode_text(line), directory, wanted)[0]:
            blocks[name], comments = comments, []
    # The comments above a patch that goes may be about others too: the next patch inherits them.
    orphans: list[bytes] = []
    for name, block in blocks.items():
        blocks[name], orphans = (
            (orphans + block, []) if name in wanted else ([], orphans + block[:-1])
        )
    last = max((number for number, name in enumerate(wanted) if name in blocks), default=-1)
    parts = [blocks.get(name, [os.fsencode(listing_line(each))]) for name, each in wanted.items()]
    parts.insert(last + 1, orphans + comments)
    lines = [line for part in parts for line in part]
    text = b"".join(line if line.endswith((b"\n", b"\r")) else line + ending for line in lines)
    return saved if list(wanted) == list(blocks) else mark + text
