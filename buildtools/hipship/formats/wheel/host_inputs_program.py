"""Prints hashes of what each binary of a wheel was built from, as CMake and Ninja recorded it.

This program runs in the SDK after the build, under any Python 3.8 or later, so it imports nothing
from hipship. A binary whose origin it can't trace is left out.

    host_inputs_program.py WHEEL BUILD_DIRECTORY WORKSPACE
"""

from __future__ import annotations

import functools
import hashlib
import json
import os
import re
import shlex
import struct
import sys
import zipfile

_ELF, _ARCHIVE = b"\x7fELF\x02\x01", b"!<arch>\n"
# Installing, stripping and patchelf leave these sections alone.
_CODE_SECTIONS = (b".text", b".rodata", b".data")
_SHARED_LIBRARY = re.compile(r"\.so(\.[\d.]+)?$")
_TOOLCHAIN_LIBRARY = re.compile(r"c|m|dl|rt|util|pthread|gcc\w*|stdc\+\+\w*")
# The headers of the compiler, the manylinux sysroot and Python, which don't depend on ROCm.
_TOOLCHAIN_HEADER = re.compile(
    r"/clang/[\d.]+/include/|-conda-linux-gnu/|/include/([\w-]+/)?python3\.\d+\w*/"
)
# Warning flags, and search paths: the files found through those are hashed instead.
_IGNORED_FLAG = re.compile(
    r"-[IL]|-i(system|dirafter|quote)|--(sysroot|gcc-install-dir|rocm-[\w-]+)=|-W(?![alp],)"
    r"|(-Wl,)?(-rpath|--dependency-file)|-Xlinker$|--offload-compress|--\w+-no-unused-arguments"
)
_OUTPUT_FLAGS = ("-o", "-MF", "-MT")
# No depfile lists what the assembler reads.
_ASSEMBLER_INCLUDE = re.compile(rb'\.(?:incbin|include(?:\s|\\t)*\\?")', re.IGNORECASE)


class NinjaBuild:
    """The compile and link commands of the current directory's Ninja build, and their inputs."""

    def __init__(self, workspace: str) -> None:
        self._workspace = os.path.realpath(workspace)
        # With a local SDK, each build has another path, and may reach it through a link.
        self._own_paths = "|".join(map(re.escape, (self._workspace, workspace)))
        self._compiles = _commands_of(r"[A-Z]+_COMPILER__.*")
        self.links = _commands_of(r"[A-Z]+_\w+_LINKER__.*")
        self._headers: dict[str, list[str]] = {}
        for block in _ninja("deps").split("\n\n"):
            heading, *names = block.strip().split("\n    ")
            if names:
                self._headers[_real(heading.rpartition(": #deps")[0])] = list(map(_real, names))

    def add_inputs(self, file: str, found: dict[str, set[str]]) -> None:
        """Add the flags and source hashes behind a built file to `found`, recursively.

        A file that no known command made counts as a source.
        """
        headers = self._headers.get(file, [])
        if file in self._compiles and headers and not any(map(_has_untracked_inputs, headers)):
            flags, files = _flags_and_files(self._compiles[file])
            found["flags"].add(re.sub(self._own_paths, "", " ".join(flags)))
            files += headers
        elif file in self.links:
            flags, files = _flags_and_files(self.links[file])
            found["flags"].update(re.sub(self._own_paths, "", flag) for flag in flags)
        else:
            self._add_contents(file, found)
            return
        for name in dict.fromkeys(files):
            if name != file and not _SHARED_LIBRARY.search(name):
                self.add_inputs(name, found)

    def _add_contents(self, file: str, found: dict[str, set[str]]) -> None:
        if file.startswith(f"{self._workspace}/"):
            name = os.path.relpath(file, self._workspace)
            found["sources"].add(f"{name} {_hash_of(file, self._own_paths)}")
        elif not _TOOLCHAIN_HEADER.search(file):
            found["sdk"].add(f"{os.path.basename(file)} {_hash_of(file, self._own_paths)}")


def _ninja(*tool: str) -> str:
    with os.popen(shlex.join(["ninja", "-t", *tool])) as stream:
        return stream.read()


def _commands_of(rule_pattern: str) -> dict[str, str]:
    rules = [rule for rule in _ninja("rules").split() if re.fullmatch(rule_pattern, rule)]
    steps = json.loads(_ninja("compdb", "-x", *rules)) if rules else []
    return {_real(step["output"]): step["command"] for step in steps}


def _flags_and_files(command: str) -> tuple[list[str], list[str]]:
    """Return the flags of a command that may affect its output, and the files that it names."""
    flags, files = [], []
    words = shlex.split(command)
    while words:
        word = words.pop(0)
        if word in _OUTPUT_FLAGS:
            del words[:1]
        elif word.startswith("@") and os.path.isfile(word[1:]):
            words[:0] = shlex.split(os.fsdecode(_read(word[1:])))
        elif not _IGNORED_FLAG.match(word) and not os.path.isdir(word) and not _is_program(word):
            if not os.path.isfile(word):
                flags.append(word)
            parts = [word, *re.split("[=,]", word)]
            files += [_real(part) for part in parts if os.path.isfile(part)]
    return flags, files


def _is_program(word: str) -> bool:
    """Tell whether a command's word is a program, such as the compiler, and not an input file."""
    is_input = word.endswith((".o", ".a"))
    return os.path.isabs(word) and not is_input and os.access(word, os.X_OK)


def _code_hash(data: bytes) -> str | None:
    """Hash a binary's code and data, which stripping and patchelf keep. None for other files."""
    if data.startswith(_ARCHIVE):
        return hashlib.sha256(data).hexdigest()
    if not data.startswith(_ELF):
        return None
    digest = hashlib.sha256()
    try:
        table, size, count, names = struct.unpack_from("<40xQ10xHHH", data)
        headers = [struct.unpack_from("<I20xQQ", data, table + size * n) for n in range(count)]
        for name, start, length in headers:
            at = headers[names][1] + name
            if data[at : at + 16].partition(b"\0")[0] in _CODE_SECTIONS:
                digest.update(data[start : start + length])
    except (struct.error, IndexError, OverflowError):
        return None
    return digest.hexdigest() if headers else None


def _may_link_untracked_library(flags: set[str], binary: bytes) -> bool:
    """Tell whether an -l flag may have linked a static library, whose path is then unknown."""
    for flag in flags:
        if re.fullmatch(r"-l\S+", flag) and not _TOOLCHAIN_LIBRARY.fullmatch(flag[2:]):
            # auditwheel puts a hash into the name of a library that it bundles.
            soname = re.escape(f"lib{flag[2:]}") + r"(-[\w.-]+)?\.so"
            if not re.search(soname.encode(), binary):
                return True
    return False


_real = functools.lru_cache(maxsize=None)(os.path.realpath)


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _has_untracked_inputs(file: str) -> bool:
    return not os.path.isfile(file) or bool(_ASSEMBLER_INCLUDE.search(_read(file)))


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _hash_of(file: str, own_paths: str) -> str:
    return hashlib.sha256(re.sub(os.fsencode(own_paths), b"", _read(file))).hexdigest()


def _read(file: str) -> bytes:
    with open(file, "rb") as stream:
        return stream.read()


def main(wheel: str, directory: str, workspace: str) -> None:
    os.chdir(directory)
    record, result = NinjaBuild(workspace), {}
    built = {file: _code_hash(_read(file)) for file in record.links if os.path.isfile(file)}
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.namelist():
            binary = archive.read(member)
            code = _code_hash(binary)
            origins = [file for file in built if code and built[file] == code]
            found: dict[str, set[str]] = {"sdk": set(), "flags": set(), "sources": set()}
            for file in origins:
                record.add_inputs(file, found)
            if origins and not _may_link_untracked_library(found["flags"], binary):
                result[member] = {
                    kind: hashlib.sha256(json.dumps(sorted(texts)).encode()).hexdigest()
                    for kind, texts in found.items()
                }
    json.dump(result, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
