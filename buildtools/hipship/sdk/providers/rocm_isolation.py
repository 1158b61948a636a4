"""Keeps a machine's other ROCms out of a build that has no sandbox."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.rocm.installation import Installation
from hipship.runtime.host import plain_path
from hipship.sdk.providers.installations import SYSTEM_PREFIXES
from hipship.util.cache import Cache
from hipship.util.files import digest_of

# The names of ROCm's headers and CMake packages, in a prefix that holds much else.
_ROCMS = re.compile(
    r"hip(?!ship)|hsa|amd_|amddevicelibs|miopen|rccl|ck$|ck_|composable_kernel|origami"
    r"|roc(m|al|blas|fft|prim|prof|rand|roller|solver|sparse|thrust|tracer|tx|wmma)",
    re.IGNORECASE,
)
# These choose a compiler's or a library's parts by themselves.
_OVERRIDES = re.compile(r"HIP_(CLANG|ROCCLR|LIB|INCLUDE)_\w+|DEVICE_LIB_PATH|HSA_PATH")
_TAKES_NEXT_WORD = re.compile(
    r"-[BDIL]|-i(system|dirafter|nclude|quote)|-Wl,-(rpath(-link)?|L)|--(rocm|hip)-[\w-]*path"
)
_NOT_SEARCHED = ("HOME", "PWD", "OLDPWD", "TMPDIR", "HIPSHIP_CACHE", "_")


@dataclass(frozen=True)
class RocmIsolation:
    own: Installation
    others: Sequence[Installation]

    def cleaned(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Without each entry of a search path, and each flag, that leads into another ROCm."""
        kept = {}
        for name, value in environ.items():
            separator = " " if "FLAGS" in name or name == "CMAKE_ARGS" else ":"
            words = value.split(separator)
            if self.others and "/" in value and name not in _NOT_SEARCHED:
                words = self._without_foreign(words)
            if words and not (self.others and _OVERRIDES.fullmatch(name)):
                kept[name] = separator.join(words)
        return kept

    def _without_foreign(self, words: list[str]) -> list[str]:
        kept: list[str] = []
        for word in words:
            if not any(self._is_foreign(Path(path)) for path in re.findall(r"/[^,;:\"']*", word)):
                kept.append(word)
            elif kept and _TAKES_NEXT_WORD.fullmatch(kept[-1]):
                kept.pop()
        return kept

    def _is_foreign(self, path: Path) -> bool:
        """One ROCm may lie in another's prefix, as in /usr/local. The innermost owns the path."""
        real = Path(os.path.realpath(path))
        holders = {
            prefix: each
            for each in (*self.others, self.own)
            for prefix in each.prefixes
            if real.is_relative_to(prefix)
        }
        prefix = max(holders, key=lambda each: len(each.parts), default=None)
        if prefix is None or holders[prefix] is self.own:
            return False
        parts = real.relative_to(prefix).parts
        return not _is_shared(holders[prefix]) or any(map(_ROCMS.match, parts))

    def is_foreign_header(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        directories = (prefix / "include" for other in self.others for prefix in other.prefixes)
        return any(map(real.is_relative_to, directories)) and self._is_foreign(real)

    @property
    def definitions(self) -> dict[str, str]:
        """CMake compares these as text, so each way to spell a folder counts."""
        whole = [each for other in self.others if not _is_shared(other) for each in other.prefixes]
        whole += [link for link in Path("/opt").glob("rocm*") if link.resolve() in whole]
        packages = [
            spelling
            for other in self.others
            if _is_shared(other)
            for directory in packages_of(other)
            for spelling in (str(directory), str(directory).removeprefix("/usr"))
        ]
        lists = {"CMAKE_IGNORE_PREFIX_PATH": list(map(str, whole)), "CMAKE_IGNORE_PATH": packages}
        return {name: ";".join(dict.fromkeys(paths)) for name, paths in lists.items() if paths}

    def compiler_variables(self, cache: Cache, environ: Mapping[str, str]) -> dict[str, str]:
        """A compiler searches /usr and /usr/local unasked, and before the ROCm that it is given.

        So our headers go first, and after them one that fails for each header of the other ROCm.
        """
        rivals = [other for other in self.others if str(other.prefix) in SYSTEM_PREFIXES]
        if not rivals:
            return {}
        own, foreign = list(headers_of(self.own)), {each: list(headers_of(each)) for each in rivals}

        def fill(entry: Path) -> None:
            for directory in ("own", "foreign", "lib"):
                (entry / directory).mkdir()
            for name, file in {header.name: header for header in reversed(own)}.items():
                (entry / "own" / name).symlink_to(file)
            for name, file in self.own.link_names().items():
                (entry / "lib" / name).symlink_to(file)
            for other, headers in foreign.items():
                _write_refusals(entry / "foreign", other, headers)

        headers = [*own, *(header for listed in foreign.values() for header in listed)]
        state = [(str(each), each.lstat().st_mtime_ns) for each in headers]
        key = digest_of([state, list(map(str, self.own.link_names().values()))])
        view = plain_path(cache.entry("fences", key, fill), "fence")
        env = {
            name: f"{view}/own:{view}/foreign:{environ.get(name, '')}".rstrip(":")
            for name in ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
        }
        return env | {"LDFLAGS": f"-L{view}/lib {environ.get('LDFLAGS', '')}".strip()}


def _is_shared(installation: Installation) -> bool:
    """Whether its prefix also has a system's compilers, or the user's Python."""
    return str(installation.prefix) in SYSTEM_PREFIXES or bool(installation.matching("bin/python3"))


def headers_of(installation: Installation) -> Iterator[Path]:
    return (each for each in installation.matching("include/*") if _ROCMS.match(each.name))


def packages_of(installation: Installation) -> Iterator[Path]:
    return (each for each in installation.cmake_directories() if _ROCMS.match(each.name))


def _write_refusals(directory: Path, other: Installation, headers: Sequence[Path]) -> None:
    for header in headers:
        below = [Path(top, name) for top, _, names in os.walk(header) for name in names]
        for file in below or [header]:
            refusal = directory / file.relative_to(header.parent)
            refusal.parent.mkdir(parents=True, exist_ok=True)
            refusal.write_text(
                f'#error "{refusal.name} is only in another ROCm, that of {other.prefix}"\n'
            )
