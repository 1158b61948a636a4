"""The copies of the HIP runtime in a Python environment."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from hipship.rocm.rooted import matching, resolve

_RUNTIME = re.compile(r"libamdhip64(-[0-9a-f]{8})?\.so[.\d-]*\w*")
_SITE_PACKAGES = ("lib*/python3*/site-packages", "lib*/python3*/dist-packages")
# As deep as triton/backends/amd/lib.
_DEEPEST = 4


def environment_of(environ: Mapping[str, str], root: Path) -> Path | None:
    """The active one, else the one that hipship runs in."""
    named = environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX")
    if named:
        return root / os.path.abspath(named).lstrip("/")
    return Path(sys.prefix) if root == Path("/") and sys.prefix != sys.base_prefix else None


def runtimes_in(environment: Path, root: Path) -> list[Path]:
    """One file for each package that has a copy of its own."""
    sites = dict.fromkeys(
        resolve(each, root) for each in matching([environment], _SITE_PACKAGES, root)
    )
    owned = [("", file) for file in matching([environment], ["lib/libamdhip64.so*"], root)]
    owned += [(_owner(file, site), file) for site in sites for file in _search(site, _DEEPEST)]
    by_owner: dict[str, Path] = {}
    for owner, file in owned:
        real = resolve(file, root)
        if os.path.isfile(real) and not any(map(real.samefile, by_owner.values())):
            by_owner.setdefault(owner, real)
    return list(by_owner.values())


def _owner(file: Path, site: Path) -> str:
    """The rocm-sdk wheels are one installation."""
    return re.sub(r"^(_rocm_sdk)_.*", r"\1", file.relative_to(site).parts[0])


def _search(directory: Path, depth: int) -> Iterator[Path]:
    try:
        entries = sorted(os.scandir(directory), key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if _RUNTIME.fullmatch(entry.name):
            yield Path(entry.path)
        elif depth and entry.name not in ("__pycache__", "include") and os.path.isdir(entry):
            yield from _search(Path(entry.path), depth - 1)
