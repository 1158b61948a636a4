"""The kinds of cache entry, and how to tell hipship's entries from other files."""

import functools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.util.files import read_data_file


@dataclass(frozen=True)
class Kind:
    """A directory of the cache. cache_kinds.toml explains the fields."""

    name: str
    entries: Sequence[Sequence[str]]
    has_records: bool = False
    is_shared: bool = False
    is_transient: bool = False
    is_backup: bool = False
    is_named: bool = False

    def is_entry(self, parts: Sequence[str]) -> bool:
        """Tell whether a path in this kind's directory has the name of an entry."""
        return any(
            len(patterns) == len(parts) and all(map(re.fullmatch, patterns, parts))
            for patterns in self.entries
        )

    def find(self, root: Path) -> list[Path]:
        """Return this kind's entries in a cache. Links inside the directory are not hipship's."""
        found = []
        for patterns in self.entries:
            paths = [root / self.name]
            for pattern in patterns:
                paths = [child for path in paths for child in _children(path, pattern)]
            found += paths
        return found


def _children(directory: Path, pattern: str) -> list[Path]:
    try:
        with os.scandir(directory) as children:
            names = [child.name for child in children if not child.is_symlink()]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [directory / name for name in sorted(names) if re.fullmatch(pattern, name)]


@functools.cache
def kinds() -> dict[str, Kind]:
    table = read_data_file(__file__, "cache_kinds.toml")
    return {name: Kind(name, **row) for name, row in table.items()}
