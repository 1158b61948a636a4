"""Installs further Python versions from conda-forge. They run in any SDK, and on the host."""

import json
import os
import sys
from pathlib import Path

from hipship.python_env.sysroot import conda_channel, fetch_conda, unpack_conda
from hipship.sdk.lock import WheelSet
from hipship.util import process
from hipship.util.cache import Cache
from hipship.util.documents import read_document, write_document
from hipship.util.downloads import DownloadStore, PinnedFile
from hipship.util.errors import failure
from hipship.util.files import digest_of
from hipship.util.settings import require_network

PREFIX = "/opt/hipship/cpython"

# It runs in its own process and ends with _exit, since the solver's threads can crash at shutdown.
_SOLVE = """
import asyncio, json, os, sys
import rattler

channel, version, cache = sys.argv[1:]
oldest = rattler.VirtualPackageOverrides(libc=rattler.Override.string("2.28"))
try:
    records = asyncio.run(rattler.solve(
        [channel],
        [f"python {version}.*"],
        gateway=rattler.Gateway(cache_dir=cache),
        platforms=["linux-64", "noarch"],
        virtual_packages=rattler.VirtualPackage.detect(oldest),
        constraints=[f"python_abi {version}.* *_cp{version.replace('.', '')}"],
    ))
except Exception as error:
    print("error:", " ".join(str(error).split()), file=sys.stderr, flush=True)
    os._exit(1)
print(json.dumps([
    {"path": f"{file.subdir}/{file.file_name}", "size": file.size, "sha256": file.sha256.hex()}
    for file in records
]), flush=True)
os._exit(0)
"""


def resolve_python(cache: Cache, version: str, *, update: bool) -> list[PinnedFile]:
    """Return the conda packages of a Python version's newest release, cached until `update`."""

    def fill(entry: Path) -> None:
        require_network(f"Python {version}")
        with cache.scratch() as scratch:
            result = process.run([sys.executable, "-c", _SOLVE, conda_channel(), version, scratch])
        if not result.ok:
            remedy = "Check the version, the network and HIPSHIP_CONDA_CHANNEL."
            raise failure(f"finding Python {version} in conda-forge", result.stderr, None, remedy)
        files = sorted(json.loads(result.stdout), key=lambda file: file["path"])
        write_document(entry / "python.json", WheelSet(requires=[], files=files))

    key = f"python-{version}"
    if update and (cache.root / "wheel-sets" / key).exists():
        require_network(f"the newest Python {version}")
        cache.discard(cache.root / "wheel-sets" / key)
    entry = cache.entry("wheel-sets", key, fill)
    return read_document(entry / "python.json", WheelSet, f"Delete {entry}.").files


def ensure_python(cache: Cache, files: list[PinnedFile]) -> Path:
    """Install conda's Python and pip in the cache. Return the directory to mount at PREFIX."""

    def fill(entry: Path) -> None:
        fetch_conda(cache, "download Python", files)
        for file in files:
            unpack_conda(cache, file, entry)
            _fill_in_prefix(entry)
        # No scripts: they would name this scratch directory, and `python3 -m pip` needs none.
        result = process.run([entry / "bin/python3", "-I", "-m", "ensurepip", "--altinstall"])
        if not result.ok:
            raise failure("installing pip in conda-forge's Python", result.output)
        DownloadStore(cache).record_in(entry, files)

    return cache.entry("python", digest_of([file.sha256 for file in files]), fill)


def _fill_in_prefix(prefix: Path) -> None:
    """Replace conda's prefix placeholder with PREFIX in the package that was just unpacked.

    Only text files are changed: builds read Python's paths from those.
    """
    for path in json.loads((prefix / "info/paths.json").read_bytes())["paths"]:
        if path.get("file_mode") == "text" and "prefix_placeholder" in path:
            file, placeholder = prefix / path["_path"], os.fsencode(path["prefix_placeholder"])
            file.write_bytes(file.read_bytes().replace(placeholder, os.fsencode(PREFIX)))
