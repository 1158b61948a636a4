"""Finds libraries as the dynamic loader would, and tries loading them in a child process."""

import json
import os
import re
import shutil
import signal
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipship.binary.elf import is_x86_64_binary
from hipship.rocm.installation import LIBRARY_DIRECTORIES, resolve
from hipship.util import process

_DEFAULT_DIRECTORIES = [f"{usr}{name}" for name in LIBRARY_DIRECTORIES for usr in ("", "usr/")]
_TIMEOUT = 30
_MARK = "hipship-trial:"
# It creates no rocBLAS or hipBLASLt handle, since without a GPU that ends the process.
_PROGRAM = f"""
import ctypes, json, os, sys
facts = {{}}
try:
    library = ctypes.CDLL(sys.argv[1])
except OSError as error:
    facts["error"] = str(error)
else:
    if "libamdhip64" in os.path.basename(sys.argv[1]) and hasattr(library, "hipGetDeviceCount"):
        count = ctypes.c_int()
        facts["devices"] = 0 if library.hipGetDeviceCount(ctypes.byref(count)) else count.value
print("\\n{_MARK}" + json.dumps(facts), flush=True)
os._exit(0)
"""


@dataclass(frozen=True)
class Loader:
    environ: Mapping[str, str]
    root: Path = Path("/")

    def path_of(self, text: str) -> Path:
        """Return where a path of the inspected system is on this disk, by putting `root` first."""
        return self.root / os.path.abspath(text).lstrip("/")

    @cached_property
    def library_path(self) -> list[Path]:
        """The directories in LD_LIBRARY_PATH. An empty entry is the current directory."""
        text = self.environ.get("LD_LIBRARY_PATH")
        return list(map(self.path_of, re.split("[:;]", text))) if text else []

    def find(
        self, soname: str, first: Sequence[Path] = (), later: Sequence[Path] = ()
    ) -> Path | None:
        """Find a library as ld.so does: in `first` (RPATH), LD_LIBRARY_PATH, `later` (RUNPATH).

        ld.so.cache and the default directories come last. None means that it is not found.
        """
        return (
            self.find_in([*first, *self.library_path, *later], soname)
            or self._first_of(self._cache.get(soname, ()))
            or self.find_in((self.root / directory for directory in _DEFAULT_DIRECTORIES), soname)
        )

    def find_in(self, directories: Iterable[Path], soname: str) -> Path | None:
        return self._first_of(directory / soname for directory in directories)

    def _first_of(self, files: Iterable[Path]) -> Path | None:
        # The loader skips a library for another CPU.
        return next(filter(is_x86_64_binary, (resolve(file, self.root) for file in files)), None)

    @cached_property
    def _cache(self) -> dict[str, list[Path]]:
        file = self.root / "etc/ld.so.cache"
        program = shutil.which("ldconfig", path=f"/usr/sbin:/sbin:{os.defpath}")
        if not (program and file.exists()):
            return {}
        listing = process.run([program, "-p", "-C", file]).stdout
        found: dict[str, list[Path]] = {}
        for soname, path in re.findall(r"(?m)^\s+(\S+) \(.*\) => (.+)$", listing):
            found.setdefault(soname, []).append(self.path_of(path))
        return found


@dataclass(frozen=True)
class LoadResult:
    error: str | None = None
    # For a HIP runtime: how many GPUs it finds.
    devices: int | None = None


def try_loading(library: Path, environ: Mapping[str, str]) -> LoadResult:
    """Load a vendor's library in a child process, since it may abort, exit or hang."""
    command: process.Command = [sys.executable, "-I", "-S", "-c", _PROGRAM, library]
    result = process.run(command, env=environ, timeout=_TIMEOUT)
    if _MARK in result.stdout:
        return LoadResult(**json.loads(result.stdout.rpartition(_MARK)[2].partition("\n")[0]))
    if result.timed_out:
        return LoadResult(f"it hangs for more than {_TIMEOUT} s")
    how = signal.strsignal(-result.status) if result.status < 0 else f"status {result.status}"
    error, last_line = f"it ends the process ({how})", result.stderr.strip().rpartition("\n")[2]
    return LoadResult(f"{error}: {last_line}" if last_line else error)
