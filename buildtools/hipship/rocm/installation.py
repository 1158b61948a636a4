"""Reads a ROCm that is installed under a prefix, without running or loading any of it."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipship.rocm.architectures import sort_archs
from hipship.rocm.libraries import (
    is_rocm_library,
    kernel_directory_of,
    rocm_libraries,
    soname_of,
    stem_of,
)

# Files of a system that may lie in a folder, so that its absolute links start there.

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


# Whose layout a prefix has, which other prefixes belong to it, and where its version is.

MULTIARCH = "x86_64-linux-gnu"
WHEEL_PARTS = ("_rocm_sdk_devel", "_rocm_sdk_core", "_rocm_sdk_libraries*")

# The first that a prefix has decides.
_MARKS = {
    ".spack": "spack",
    "conda-meta": "conda",
    f"lib/{MULTIARCH}/libamdhip64.so*": "debian",
    "lib64/rocm": "fedora",
    ".info/version*": "amd",
    "include/rocm-core": "amd",
    "lib64/libamdhip64.so*": "fedora",
    f"lib/{MULTIARCH}": "debian",
}

_DOTTED = r"(\d+)\.(\d+)(?:\.(\d+))?"
_DEFINED = r"(?s)ROCM_VERSION_MAJOR\s+(\d+).*?_MINOR\s+(\d+)(?:.*?_PATCH\s+(\d+))?"
# HIP's patch field is a build number, not ROCm's third digit.
_OF_HIP = r"(?s)HIP_VERSION_MAJOR=(\d+).*?HIP_VERSION_MINOR=(\d+)"

# ROCm's own statements come first: HIP's version need not be ROCm's.
_VERSION_FILES = {
    ".info/version": _DOTTED,
    ".info/version-*": _DOTTED,
    "include/rocm-core/rocm_version.h": _DEFINED,
    "include/rocm_version.h": _DEFINED,
    "share/hip/version": _OF_HIP,
    "bin/.hipVersion": _OF_HIP,
    "lib/.hipInfo": _OF_HIP,
}


def layout_of(prefix: Path, root: Path) -> str:
    if prefix.name.startswith("_rocm_sdk_"):
        return "wheels"
    return next((_MARKS[mark] for mark in _MARKS if matching([prefix], [mark], root)), "other")


def prefixes_of(prefix: Path, layout: str, root: Path) -> list[Path]:
    """The wheels, and Spack outside a view, give each part of ROCm a prefix of its own."""
    others = []
    if layout == "wheels":
        others = matching([prefix.parent], WHEEL_PARTS, root)
    elif layout == "spack":
        others = list(_spack_relatives(prefix, root))
    return list(dict.fromkeys([prefix, *(resolve(other, root) for other in others)]))


def _spack_relatives(prefix: Path, root: Path) -> Iterator[Path]:
    """The parts of ROCm that this HIP was built with, and those that were built with it."""
    own = _spack_hashes(prefix, root)
    patterns = ("hip*", "roc*", "rccl-*", "miopen-*", "llvm-amdgpu-*", "comgr-*", "hsa*")
    for other in matching([prefix.parent], patterns, root) if own else ():
        theirs = _spack_hashes(other, root)
        if theirs and (theirs[0] in own or own[0] in theirs):
            yield other


def _spack_hashes(prefix: Path, root: Path) -> list[str]:
    """A package's own, then those of all that it depends on."""
    try:
        nodes = json.loads(text_of(prefix / ".spack/spec.json", root))["spec"]["nodes"]
        return [node["hash"] for node in nodes]
    except (ValueError, LookupError, TypeError, RecursionError):
        return []


def release_of(
    prefixes: Sequence[Path], layout: str, runtime: Path | None, root: Path
) -> str | None:
    for text, pattern in _statements(prefixes, layout, runtime, root):
        if found := re.search(pattern, text):
            return ".".join(filter(None, found.groups()))
    return None


def _statements(
    prefixes: Sequence[Path], layout: str, runtime: Path | None, root: Path
) -> Iterator[tuple[str, str]]:
    record = {
        "wheels": (prefixes[0].parent, "rocm_sdk_core-*.dist-info"),
        "conda": (prefixes[0], "conda-meta/hip-runtime-amd-*.json"),
    }.get(layout)
    for file in matching([record[0]], [record[1]], root) if record else ():
        yield file.name, f"-{_DOTTED}"
    for name, pattern in _VERSION_FILES.items():
        for file in matching(prefixes, [name], root):
            yield text_of(file, root), pattern
    if runtime:
        # All that a distro's runtime package says.
        yield runtime.name, r"\.so\.(\d+)\.(\d+)"


# Reading a ROCm that is installed under a prefix. Nothing of it is run or loaded.

RUNTIME = "libamdhip64"
_LIBRARY_DIRECTORIES = (f"lib/{MULTIARCH}", "lib64", "lib")
_LLVMS = ("lib/llvm", "llvm", "lib64/rocm/llvm", "lib/llvm-*", "lib64/llvm*", ".")
_BITCODE = ("lib/clang/*/amdgcn", "lib/clang/*/lib/amdgcn", "amdgcn", "lib*/amdgcn", "lib/*/amdgcn")


@dataclass(frozen=True)
class Library:
    version: str
    soname: str
    archs: list[str]
    path: str


@dataclass(frozen=True)
class Installation:
    prefix: Path
    # The folder that is / to its links. By default the one that holds a prefix named usr, or /.
    within: Path | None = None

    @cached_property
    def root(self) -> Path:
        above = self.prefix.absolute().parent
        return self.within or (above if self.prefix.name == "usr" else Path("/"))

    @cached_property
    def layout(self) -> str:
        return layout_of(self.prefix, self.root)

    @cached_property
    def prefixes(self) -> list[Path]:
        return prefixes_of(self.prefix, self.layout, self.root)

    @cached_property
    def library_directories(self) -> list[Path]:
        """Those that hold any of ROCm's libraries."""
        return list(dict.fromkeys(file.parent for file in self._library_names))

    @property
    def library_directory(self) -> Path:
        """The HIP runtime's."""
        runtime = self._names_of(RUNTIME)
        return runtime[0].parent if runtime else self.prefix / "lib"

    def release(self) -> str | None:
        """With its third number, where the installation states one."""
        runtime = self._names_of(RUNTIME)
        real = resolve(runtime[0], self.root) if runtime else None
        return release_of(self.prefixes, self.layout, real, self.root)

    def version(self) -> str | None:
        """Major and minor."""
        release = self.release()
        return release and ".".join(release.split(".")[:2])

    def libraries(self) -> dict[str, Library]:
        found = {}
        for stem in filter(self._names_of, rocm_libraries()):
            names = self._names_of(stem)
            file = resolve(names[0], self.root)
            links = [name.name for name in names if resolve(name, self.root) == file]
            found[stem.removeprefix("lib")] = Library(
                self._library_version(stem),
                soname_of(file, links),
                self.kernel_archs(stem),
                str(file),
            )
        return found

    def library_file(self, name: str) -> Path | None:
        """The file that a build would link with, else the newest of that library."""
        names = self._names_of(stem_of(name))
        return resolve(names[0], self.root) if names else None

    def link_names(self) -> dict[str, Path]:
        """The file that `-l` should find under each name, also where there is no such link."""
        stems = filter(self._names_of, rocm_libraries())
        return {f"{stem}.so": self._names_of(stem)[0] for stem in stems}

    def find_soname(self, soname: str) -> Path | None:
        """Any library, also one behind Debian's alternatives or in a folder of its own."""
        return next((resolve(file, self.root) for file in self.named(soname)), None)

    def named(self, library: str) -> Iterator[Path]:
        """The nearest first. One that is not ROCm's may also be the system's."""
        system = [] if is_rocm_library(library) else [self.root / "usr/local", self.root / "usr"]
        prefixes = list(dict.fromkeys([*self.prefixes, *system]))
        for depth in range(4):
            yield from matching(prefixes, [f"lib*/{'*/' * depth}{library}"], self.root)

    def cmake_directories(self) -> list[Path]:
        return self.matching(
            *(f"{directory}/cmake/*" for directory in (*_LIBRARY_DIRECTORIES, "share"))
        )

    def cmake_packages(self) -> list[str]:
        return [directory.name for directory in self.cmake_directories()]

    def kernel_directories(self, stem: str) -> list[Path]:
        """Debian has one for each version of the library, of which only this version's counts."""
        name, files = kernel_directory_of(stem), self._names_of(stem)
        if not (name and files):
            return []
        top = files[0].parent / name
        own = matching([top], [f"{self._library_version(stem)}*/library"], self.root)
        found = own or matching([top], ["library", "*/library"], self.root)
        # Each of the wheels for a family of GPUs has a folder of its own.
        others = [directory for directory in self.library_directories if directory != top.parent]
        found += matching(others, [f"{name}/library"], self.root)
        return [resolve(directory, self.root) for directory in found or [top]]

    def kernel_archs(self, stem: str) -> list[str]:
        """Those for which a library ships kernel files: plain, compressed, or a folder for each."""
        patterns = ("Kernels.so-000-*", "*/Kernels.so-000-*")
        files = matching(self.kernel_directories(stem), patterns, self.root)
        names = (re.search(r"gfx[0-9a-f]+((-\d+)?-generic)?", file.name) for file in files)
        return sort_archs(name.group() for name in names if name)

    @cached_property
    def llvm(self) -> Path | None:
        """The prefix of ROCm's clang: of several, the one that has the device libraries."""
        clangs = self.matching(*(f"{directory}/bin/clang++" for directory in _LLVMS))
        found = [clang.parents[1] for clang in clangs]
        return next((llvm for llvm in found if self._bitcode([llvm])), next(iter(found), None))

    @cached_property
    def device_libraries(self) -> Path | None:
        return self._bitcode(filter(None, [self.llvm])) or self._bitcode(self.prefixes)

    def lacks(self) -> list[str]:
        """What a build needs of ROCm, and this one has not."""
        needs = {
            "the HIP runtime": self._names_of(RUNTIME),
            "the HIP headers": self.matching("include/hip/hip_runtime.h"),
            "HIP's CMake package": {"hip", "hip-lang"} <= set(self.cmake_packages()),
            "a clang": self.llvm,
            "the device libraries": self.device_libraries,
        }
        return [what for what, found in needs.items() if not found]

    def holds(self, path: Path) -> bool:
        """A prefix such as /usr holds much that is not ROCm's, and /opt/rocm may hold others."""
        real = resolve(path, self.root)
        return any(real.is_relative_to(resolve(each, self.root)) for each in self.prefixes)

    def matching(self, *patterns: str) -> list[Path]:
        return matching(self.prefixes, patterns, self.root)

    @cached_property
    def _library_names(self) -> list[Path]:
        directories = [resolve(each, self.root) for each in self.matching(*_LIBRARY_DIRECTORIES)]
        files = [
            directory / name
            for directory in dict.fromkeys(directories)
            for name in (
                os.listdir(directory) if os.access(f"{directory}/", os.R_OK | os.X_OK) else ()
            )
            if is_rocm_library(name) and re.search(r"\.so(\.\d[\w.-]*)?$", name)
        ]
        return [file for file in files if os.path.isfile(resolve(file, self.root))]

    def _names_of(self, stem: str) -> list[Path]:
        """The link for the linker first, if there is one, then the newest."""
        names = [file for file in self._library_names if stem_of(file.name) == stem]
        names.sort(key=lambda file: by_version(Path(file.name)), reverse=True)
        return sorted(names, key=lambda file: file.suffix != ".so")

    def _library_version(self, stem: str) -> str:
        """From its CMake package, if it has one: Debian's rocBLAS 2.47 is librocblas.so.0.1."""
        name, link = stem.removeprefix("lib").replace("amdhip64", "hip"), self._names_of(stem)[0]
        pattern = f"cmake/{name.lower()}/*[cC]onfig*[vV]ersion.cmake"
        for config in matching([link.parent], [pattern], self.root):
            text = text_of(config, self.root)
            if version := re.search(r'set\(PACKAGE_VERSION "([^"]+)"', text):
                return version[1]
        return resolve(link, self.root).name.partition(".so.")[2]

    def _bitcode(self, directories: Iterable[Path]) -> Path | None:
        patterns = [f"{directory}/bitcode/ocml.bc" for directory in _BITCODE]
        return next((file.parent for file in matching(directories, patterns, self.root)), None)
