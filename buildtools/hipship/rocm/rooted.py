"""Files of a system that may lie in a folder, so that its absolute links start there."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

_MAX_LINKS = 40
_TEXT_LIMIT = 4 << 20


def resolve(path: Path, root: Path) -> Path:
    """Like realpath in a chroot. A circle of links gives a path that does not exist."""
    path = path.absolute()
    if root == Path("/") or not path.is_relative_to(root):
        return Path(os.path.realpath(path))
    here, ahead, links = root, list(path.relative_to(root).parts), 0
    while ahead and links <= _MAX_LINKS:
        name = ahead.pop(0)
        if name == "/":
            here = root
        elif name == "..":
            here = here if here == root else here.parent
        elif os.path.islink(here / name):
            ahead[:0] = (here / name).readlink().parts
            links += 1
        else:
            here /= name
    return Path(os.devnull, "circle") if ahead else here


def matching(directories: Iterable[Path], patterns: Iterable[str], root: Path) -> list[Path]:
    """What exists, by pattern, then by folder, then the highest version first."""
    directories = list(directories)
    return [
        path
        for pattern in patterns
        for directory in directories
        for path in sorted(_glob(directory, pattern), key=by_version, reverse=True)
        if os.path.exists(resolve(path, root))
    ]


def _glob(directory: Path, pattern: str) -> list[Path]:
    """A folder that we may not read holds nothing for us."""
    try:
        return list(directory.glob(pattern)) if "*" in pattern else [directory / pattern]
    except OSError:
        return []


def by_version(path: Path) -> list[tuple[int, str]]:
    """Puts rocm-7.2 before rocm-7.12, and that before rocm-10.0."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"(\d+)|(\D+)", str(path))]


def text_of(file: Path, root: Path) -> str:
    real = resolve(file, root)
    try:
        if real.is_file():
            with real.open("rb") as stream:
                return stream.read(_TEXT_LIMIT).decode(errors="replace")
    except OSError:
        pass
    return ""
