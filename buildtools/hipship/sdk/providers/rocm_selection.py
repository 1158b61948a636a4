"""Chooses one of the ROCms of a machine or image, points builds at it, and isolates the others."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hipship.config.sdks import SdkSpec
from hipship.rocm.detect import NAMING_VARIABLES, find_installations
from hipship.rocm.installation import Installation
from hipship.runtime.host import plain_path
from hipship.util.cache import Cache
from hipship.util.errors import NotOnMachineError
from hipship.util.files import digest_of

_SYSTEM_PREFIXES = ("/usr", "/usr/local")
# The names of ROCm's headers and CMake packages, in a prefix that holds much else.
_ROCM_NAMES = re.compile(
    r"hip(?!ship)|hsa|amd_|amddevicelibs|miopen|rccl|ck$|ck_|composable_kernel|origami"
    r"|roc(m|al|blas|fft|prim|prof|rand|roller|solver|sparse|thrust|tracer|tx|wmma)",
    re.IGNORECASE,
)
# These variables select parts of a ROCm, whatever ROCM_PATH says.
_PART_VARIABLES = re.compile(r"HIP_(CLANG|ROCCLR|LIB|INCLUDE)_\w+|DEVICE_LIB_PATH|HSA_PATH")
_TAKES_NEXT_WORD = re.compile(
    r"-[BDIL]|-i(system|dirafter|nclude|quote)|-Wl,-(rpath(-link)?|L)|--(rocm|hip)-[\w-]*path"
)
# These variables hold a path, but no build searches it.
_NOT_SEARCHED = ("HOME", "PWD", "OLDPWD", "TMPDIR", "HIPSHIP_CACHE", "_")


def choose_rocm(
    name: str,
    spec: SdkSpec,
    environ: Mapping[str, str],
    root: Path,
    place: str,
    builds: bool = True,
    named_as: str = "",
) -> tuple[Installation, list[Installation]]:
    """Return the ROCm installation under `root` that fits an SDK's spec, and all the others.

    A ROCm that the spec or a variable names is never replaced by another, even if it can't build.
    Errors call the spec's `path` by `named_as`, if that is given.
    """
    variable = next((key for key in NAMING_VARIABLES if environ.get(key, "").strip()), "")
    detected = find_installations(environ, root)
    every = candidates = [found.installation for found in detected]
    if spec.path:
        named = find_installations({"ROCM_PATH": spec.path}, root)
        candidates = [found.installation for found in named if found.source == "ROCM_PATH"]
        place = named_as or spec.path
    elif variable and not spec.rocm:
        candidates = [found.installation for found in detected if found.source == variable]
        place = f"{environ[variable]}, which {variable} names"
    fitting = [rocm for rocm in candidates if spec.rocm in ("", rocm.version())]
    if not fitting:
        wanted = f"ROCm {spec.rocm}".strip()
        raise NotOnMachineError(
            "; ".join([f"SDK {name}: there is no {wanted} in {place}", *map(_describe, every)]),
            "Name its prefix in ROCM_PATH, or in the SDK's `path`. `hipship sdk detect` lists all.",
        )
    chosen = next((rocm for rocm in fitting if not rocm.lacks()), fitting[0])
    if builds and chosen.lacks():
        raise NotOnMachineError(
            f"SDK {name} can't build: {_describe(chosen)}, and lacks {', '.join(chosen.lacks())}",
            chosen.how_to_complete(),
        )
    return chosen, [rocm for rocm in every if rocm.prefix not in chosen.prefixes]


def require_tools(name: str, has: Callable[[str], bool], remedy: str) -> None:
    """Raise an error unless an SDK has CMake and a build tool."""
    tools = {"cmake": has("cmake"), "ninja or make": has("ninja") or has("make")}
    if missing := [tool for tool, is_there in tools.items() if not is_there]:
        message = f"SDK {name} can't build: it lacks {', and '.join(missing)}"
        raise NotOnMachineError(message, remedy)


def _inside(installation: Installation, path: Path) -> str:
    return f"/{path.relative_to(installation.root)}"


def _describe(installation: Installation) -> str:
    version = installation.version() or "of an unknown version"
    return f"ROCm {version} is in {_inside(installation, installation.prefix)}"


def rocm_variables(
    installation: Installation, environ: Mapping[str, str], *, is_alone: bool
) -> dict[str, str]:
    """Return the variables that point clang, hipcc and CMake at a ROCm, and not at /opt/rocm."""
    prefix = _inside(installation, installation.prefix)
    env = {**dict.fromkeys(NAMING_VARIABLES, prefix), "HIP_PLATFORM": "amd"}
    if installation.llvm and installation.device_libraries:
        env["HIP_CLANG_PATH"] = f"{_inside(installation, installation.llvm)}/bin"
        env["HIPCXX"] = f"{env['HIP_CLANG_PATH']}/clang++"
        env["HIP_DEVICE_LIB_PATH"] = _inside(installation, installation.device_libraries)
    # A system's prefix is searched anyway, and must not come before what the user has chosen.
    is_own = prefix not in _SYSTEM_PREFIXES
    needs_library_path = not (is_alone and prefix == "/usr")
    wanted = {
        "PATH": installation.matching("bin") if is_own else [],
        "LD_LIBRARY_PATH": installation.library_directories if needs_library_path else [],
        "CMAKE_PREFIX_PATH": installation.prefixes if is_own else [],
    }
    for variable, directories in wanted.items():
        present = list(filter(None, environ.get(variable, "").split(":")))
        added = [_inside(installation, directory) for directory in directories]
        added = [directory for directory in added if directory not in present]
        path = [*added, *present] if is_own else [*present, *added]
        if path:
            env[variable] = ":".join(path)
    return env


@dataclass(frozen=True)
class RocmIsolation:
    """Keeps a machine's other ROCms out of a build that has no sandbox."""

    own: Installation
    others: Sequence[Installation]

    def cleaned(self, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the environment without the paths and flags that lead into another ROCm."""
        kept = {}
        for name, value in environ.items():
            separator = " " if "FLAGS" in name or name == "CMAKE_ARGS" else ":"
            words = value.split(separator)
            if self.others and "/" in value and name not in _NOT_SEARCHED:
                words = self._without_foreign(words)
            if words and not (self.others and _PART_VARIABLES.fullmatch(name)):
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
        """Tell whether a path belongs to another ROCm. Of nested prefixes, the innermost counts."""
        real = Path(os.path.realpath(path))
        owners = {prefix: rocm for rocm in (*self.others, self.own) for prefix in rocm.prefixes}
        prefix = next((parent for parent in (real, *real.parents) if parent in owners), None)
        if prefix is None or owners[prefix] is self.own:
            return False
        parts = real.relative_to(prefix).parts
        return not _is_shared(owners[prefix]) or any(map(_ROCM_NAMES.match, parts))

    def is_foreign_header(self, path: Path) -> bool:
        real = Path(os.path.realpath(path))
        directories = (prefix / "include" for other in self.others for prefix in other.prefixes)
        return any(map(real.is_relative_to, directories)) and self._is_foreign(real)

    @property
    def definitions(self) -> dict[str, str]:
        """The CMake definitions that ignore the other ROCms.

        CMake compares paths as text, so each alias of a directory is listed too.
        """
        whole: list[Path] = []
        packages: list[str] = []
        for other in self.others:
            if _is_shared(other):
                for directory in map(str, packages_of(other)):
                    packages += [directory, directory.removeprefix("/usr")]
            else:
                whole += other.prefixes
        whole += [link for link in Path("/opt").glob("rocm*") if link.resolve() in whole]
        lists = {"CMAKE_IGNORE_PREFIX_PATH": list(map(str, whole)), "CMAKE_IGNORE_PATH": packages}
        return {name: ";".join(dict.fromkeys(paths)) for name, paths in lists.items() if paths}

    def compiler_variables(self, cache: Cache, environ: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that hide another ROCm in /usr or /usr/local from the compiler.

        A compiler searches those prefixes before the chosen ROCm. So the chosen ROCm's headers go
        first, and after them a stub with an #error for each header of the other ROCm.
        """
        in_system = [other for other in self.others if str(other.prefix) in _SYSTEM_PREFIXES]
        if not in_system:
            return {}
        own = list(headers_of(self.own))
        foreign = {other: list(headers_of(other)) for other in in_system}

        def fill(entry: Path) -> None:
            for directory in ("own", "foreign", "lib"):
                (entry / directory).mkdir()
            for name, file in {header.name: header for header in reversed(own)}.items():
                (entry / "own" / name).symlink_to(file)
            for name, file in self.own.link_names().items():
                (entry / "lib" / name).symlink_to(file)
            for other, headers in foreign.items():
                _write_error_headers(entry / "foreign", other, headers)

        headers = [*own, *(header for listed in foreign.values() for header in listed)]
        state = [(str(header), header.lstat().st_mtime_ns) for header in headers]
        key = digest_of([state, list(map(str, self.own.link_names().values()))])
        links = plain_path(cache.entry("isolation", key, fill), "isolation")
        env = {
            name: f"{links}/own:{links}/foreign:{environ.get(name, '')}".rstrip(":")
            for name in ("C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
        }
        return env | {"LDFLAGS": f"-L{links}/lib {environ.get('LDFLAGS', '')}".strip()}


def _is_shared(installation: Installation) -> bool:
    """Tell whether a ROCm shares its prefix with the system or a Python, as in /usr or conda."""
    has_python = bool(installation.matching("bin/python3"))
    return has_python or str(installation.prefix) in _SYSTEM_PREFIXES


def headers_of(installation: Installation) -> Iterator[Path]:
    return (path for path in installation.matching("include/*") if _ROCM_NAMES.match(path.name))


def packages_of(installation: Installation) -> Iterator[Path]:
    return (path for path in installation.cmake_directories() if _ROCM_NAMES.match(path.name))


def files_in(directory: Path) -> list[Path]:
    return [Path(top, name) for top, _, names in os.walk(directory) for name in names]


def _write_error_headers(directory: Path, other: Installation, headers: Sequence[Path]) -> None:
    for header in headers:
        for file in files_in(header) or [header]:
            stub = directory / file.relative_to(header.parent)
            stub.parent.mkdir(parents=True, exist_ok=True)
            stub.write_text(
                f'#error "{stub.name} is only in another ROCm, that of {other.prefix}"\n'
            )
