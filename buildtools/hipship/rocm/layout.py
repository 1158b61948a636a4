"""Reading a ROCm that is installed under a prefix. Nothing of it is run or loaded."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hipship.rocm import rooted
from hipship.rocm.architectures import sort_archs
from hipship.rocm.libraries import is_rocm_library, kernel_directory_of, rocm_libraries, stem_of
from hipship.rocm.prefixes import MULTIARCH as MULTIARCH
from hipship.rocm.prefixes import layout_of, prefixes_of, release_of
from hipship.rocm.sonames import soname_of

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
        real = rooted.resolve(runtime[0], self.root) if runtime else None
        return release_of(self.prefixes, self.layout, real, self.root)

    def version(self) -> str | None:
        """Major and minor."""
        release = self.release()
        return release and ".".join(release.split(".")[:2])

    def libraries(self) -> dict[str, Library]:
        found = {}
        for stem in filter(self._names_of, rocm_libraries()):
            names = self._names_of(stem)
            file = rooted.resolve(names[0], self.root)
            links = [name.name for name in names if rooted.resolve(name, self.root) == file]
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
        return rooted.resolve(names[0], self.root) if names else None

    def link_names(self) -> dict[str, Path]:
        """The file that `-l` should find under each name, also where there is no such link."""
        stems = filter(self._names_of, rocm_libraries())
        return {f"{stem}.so": self._names_of(stem)[0] for stem in stems}

    def find_soname(self, soname: str) -> Path | None:
        """Any library, also one behind Debian's alternatives or in a folder of its own."""
        return next((rooted.resolve(file, self.root) for file in self.named(soname)), None)

    def named(self, library: str) -> Iterator[Path]:
        """The nearest first. One that is not ROCm's may also be the system's."""
        system = [] if is_rocm_library(library) else [self.root / "usr/local", self.root / "usr"]
        prefixes = list(dict.fromkeys([*self.prefixes, *system]))
        for depth in range(4):
            yield from rooted.matching(prefixes, [f"lib*/{'*/' * depth}{library}"], self.root)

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
        own = rooted.matching([top], [f"{self._library_version(stem)}*/library"], self.root)
        found = own or rooted.matching([top], ["library", "*/library"], self.root)
        # Each of the wheels for a family of GPUs has a folder of its own.
        others = [directory for directory in self.library_directories if directory != top.parent]
        found += rooted.matching(others, [f"{name}/library"], self.root)
        return [rooted.resolve(directory, self.root) for directory in found or [top]]

    def kernel_archs(self, stem: str) -> list[str]:
        """Those for which a library ships kernel files: plain, compressed, or a folder for each."""
        patterns = ("Kernels.so-000-*", "*/Kernels.so-000-*")
        files = rooted.matching(self.kernel_directories(stem), patterns, self.root)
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
        real = rooted.resolve(path, self.root)
        return any(real.is_relative_to(rooted.resolve(each, self.root)) for each in self.prefixes)

    def matching(self, *patterns: str) -> list[Path]:
        return rooted.matching(self.prefixes, patterns, self.root)

    @cached_property
    def _library_names(self) -> list[Path]:
        directories = [
            rooted.resolve(each, self.root) for each in self.matching(*_LIBRARY_DIRECTORIES)
        ]
        files = [
            directory / name
            for directory in dict.fromkeys(directories)
            for name in (
                os.listdir(directory) if os.access(f"{directory}/", os.R_OK | os.X_OK) else ()
            )
            if is_rocm_library(name) and re.search(r"\.so(\.\d[\w.-]*)?$", name)
        ]
        return [file for file in files if os.path.isfile(rooted.resolve(file, self.root))]

    def _names_of(self, stem: str) -> list[Path]:
        """The link for the linker first, if there is one, then the newest."""
        names = [file for file in self._library_names if stem_of(file.name) == stem]
        names.sort(key=lambda file: rooted.by_version(Path(file.name)), reverse=True)
        return sorted(names, key=lambda file: file.suffix != ".so")

    def _library_version(self, stem: str) -> str:
        """From its CMake package, if it has one: Debian's rocBLAS 2.47 is librocblas.so.0.1."""
        name, link = stem.removeprefix("lib").replace("amdhip64", "hip"), self._names_of(stem)[0]
        pattern = f"cmake/{name.lower()}/*[cC]onfig*[vV]ersion.cmake"
        for config in rooted.matching([link.parent], [pattern], self.root):
            text = rooted.text_of(config, self.root)
            if version := re.search(r'set\(PACKAGE_VERSION "([^"]+)"', text):
                return version[1]
        return rooted.resolve(link, self.root).name.partition(".so.")[2]

    def _bitcode(self, directories: Iterable[Path]) -> Path | None:
        patterns = [f"{directory}/bitcode/ocml.bc" for directory in _BITCODE]
        return next(
            (file.parent for file in rooted.matching(directories, patterns, self.root)), None
        )
