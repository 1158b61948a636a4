"""Where the dynamic loader would find a library. Nothing is loaded here."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipship.rocm.installation import MULTIARCH, resolve
from hipship.util import process

_DEFAULT_DIRECTORIES = (
    f"lib/{MULTIARCH}",
    f"usr/lib/{MULTIARCH}",
    "lib64",
    "usr/lib64",
    "lib",
    "usr/lib",
)
# The loader passes over a library for another kind of machine.
_FOR_X86_64 = re.compile(rb"\x7fELF\x02.{13}\x3e\0", re.DOTALL)


@dataclass(frozen=True)
class Loader:
    environ: Mapping[str, str]
    root: Path = Path("/")

    def place(self, text: str) -> Path:
        """A path as a program on that system means it."""
        return self.root / os.path.abspath(text).lstrip("/")

    @cached_property
    def library_path(self) -> list[Path]:
        """An empty entry is the current folder."""
        text = self.environ.get("LD_LIBRARY_PATH")
        return list(map(self.place, re.split("[:;]", text))) if text else []

    def find(
        self, soname: str, first: Sequence[Path] = (), later: Sequence[Path] = ()
    ) -> Path | None:
        """A binary's RPATH comes `first`, and its RUNPATH `later`: after LD_LIBRARY_PATH."""
        return (
            self.find_in([*first, *self.library_path, *later], soname)
            or self._first_of(self._cache.get(soname, ()))
            or self.find_in((self.root / directory for directory in _DEFAULT_DIRECTORIES), soname)
        )

    def find_in(self, directories: Iterable[Path], soname: str) -> Path | None:
        return self._first_of(directory / soname for directory in directories)

    def _first_of(self, files: Iterable[Path]) -> Path | None:
        return next(filter(_is_loadable, (resolve(file, self.root) for file in files)), None)

    @cached_property
    def _cache(self) -> dict[str, list[Path]]:
        file = self.root / "etc/ld.so.cache"
        program = shutil.which("ldconfig", path=f"/usr/sbin:/sbin:{os.defpath}")
        listing = (
            process.run([program, "-p", "-C", file]).stdout if program and file.exists() else ""
        )
        found: dict[str, list[Path]] = {}
        for soname, path in re.findall(r"(?m)^\s+(\S+) \(.*\) => (.+)$", listing):
            found.setdefault(soname, []).append(self.place(path))
        return found


def _is_loadable(file: Path) -> bool:
    try:
        if not file.is_file():
            return False
        with file.open("rb") as stream:
            return bool(_FOR_X86_64.match(stream.read(20)))
    except OSError:
        return False
