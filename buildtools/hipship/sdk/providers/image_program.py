"""Reports the ROCm files in a container image. It runs in the image, and imports nothing of ours.

image_program.py scan [DIRECTORY...]      print what detection needs, as JSON
image_program.py tables LIBRARY TARGET    copy a library's tables
"""

from __future__ import annotations

import json
import os
import re
import struct
import sys

# The files whose text detection reads, and those that it only needs the names of.
_READ = re.compile(
    r"/(\.info/version[^/]*|rocm_version\.h|share/hip/version|\.hip(Info|Version)"
    r"|\.spack/spec\.json|cmake/[^/]+/[^/]*[vV]ersion\.cmake)$"
)
_NAMED = re.compile(
    r"/(lib[^/]*\.so[^/]*|Kernels\.so-000-[^/]*|hip_runtime\.h|ocml\.bc|clang[^/]*|hipcc[^/]*"
    r"|cmake/[^/]+/[^/]*[cC]onfig\.cmake|conda-meta/hip[^/]*|rocm_sdk_core-[^/]*/METADATA"
    r"|bin/(rocjitsu|mirage)|share/rocjitsu/configs/[^/]*)$"
)
_PREFIX_VARIABLES = (
    "ROCM_PATH",
    "ROCM_HOME",
    "HIP_PATH",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "SPACK_ROOT",
)
# The types of section that are left out: code, data, the full symbol table and relocations.
_BULKY_SECTIONS = (1, 2, 4, 8)


def scan(*more: str) -> None:
    tops = ["/usr", "/opt", "/etc/alternatives", *more, *map(os.environ.get, _PREFIX_VARIABLES)]
    paths = [f"/{name}" for name in os.listdir("/")]
    for top in {os.path.realpath(top) for top in tops if top} - {"/"}:
        for directory, directories, names in os.walk(top):
            paths += [f"{directory}/{name}" for name in directories + names]
    files: dict[str, str] = {}
    links: dict[str, str] = {}
    for path in paths:
        is_wanted = _READ.search(path) or _NAMED.search(path)
        if os.path.islink(path):
            if is_wanted or os.path.isdir(path):
                links[path] = os.path.realpath(path)
                if os.path.isfile(path):
                    files.setdefault(links[path], _text(path))
        elif is_wanted and os.path.isfile(path):
            files[path] = _text(path)
    directories = list(filter(os.path.isdir, os.environ.get("PATH", "").split(":")))
    programs = [name for directory in directories for name in os.listdir(directory)]
    found = {"files": files, "links": links, "programs": programs, "env": dict(os.environ)}
    json.dump(found, sys.stdout)


def _text(path: str) -> str:
    if not _READ.search(path):
        return ""
    with open(path, errors="replace") as stream:
        return stream.read(1 << 22)


def copy_tables(library: str, target: str) -> None:
    """Copy a library's ELF dynamic tables into a sparse file: all of rocBLAS can take 1 GB."""
    with open(library, "rb") as source, open(target, "wb") as copy:
        header = source.read(64)
        table, size, count = struct.unpack("<40xQ10xHH2x", header)
        parts = [(0, 4096), (table, size * count)]
        source.seek(table)
        for _ in range(count):
            kind, offset, length = struct.unpack_from("<4xI16xQQ", source.read(size))
            if kind not in _BULKY_SECTIONS:
                parts.append((offset, length))
        for offset, length in parts:
            source.seek(offset)
            copy.seek(offset)
            copy.write(source.read(length))
        copy.truncate(os.path.getsize(library))


if __name__ == "__main__":
    (scan if sys.argv[1] == "scan" else copy_tables)(*sys.argv[2:])
