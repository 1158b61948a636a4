"""Reading a ROCm that is installed under a prefix, in Debian's layout."""

import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hipship.rocm.architectures import sort_archs
from hipship.rocm.libraries import kernel_folder_of, stem_of

MULTIARCH = "x86_64-linux-gnu"
_MAX_LINKS = 40


@dataclass(frozen=True)
class Installation:
    prefix: Path

    @property
    def library_folder(self) -> Path:
        return self.prefix / "lib" / MULTIARCH

    def version(self) -> str | None:
        """Major and minor. HIP's patch field is a build number, not ROCm's third digit."""
        file = self.prefix / "share/hip/version"
        text = file.read_text() if file.exists() else ""
        fields = dict(re.findall(r"^HIP_VERSION_(MAJOR|MINOR)=(\d+)", text, re.MULTILINE))
        return f"{fields['MAJOR']}.{fields['MINOR']}" if len(fields) == 2 else None

    def library_file(self, name: str) -> Path | None:
        """The file that holds a library, whatever links lead to it."""
        found = sorted(self.library_folder.glob(f"{stem_of(name)}.so*"))
        return next((file for file in found if not file.is_symlink()), None)

    def find_soname(self, soname: str) -> Path | None:
        """Any library, also one behind Debian's alternatives or in a folder of its own."""
        candidates = chain([self.library_folder / soname], (self.prefix / "lib").rglob(soname))
        return next(filter(None, map(self._follow_links, candidates)), None)

    def _follow_links(self, file: Path) -> Path | None:
        """An absolute link starts at the root that holds the prefix, not at this machine's."""
        for _ in range(_MAX_LINKS):
            if not file.is_symlink():
                return file if file.is_file() else None
            target = file.readlink()
            start = self.prefix.parent if target.is_absolute() else file.parent
            file = start / str(target).lstrip("/")
        return None

    def cmake_packages(self) -> list[str]:
        folders = (
            self.library_folder / "cmake",
            self.prefix / "lib/cmake",
            self.prefix / "share/cmake",
        )
        return [package.name for folder in folders for package in folder.glob("*/")]

    def library_version(self, file: Path) -> str:
        """From its CMake package, if it has one: Debian's rocBLAS 2.47 is librocblas.so.0.1."""
        name = stem_of(file.name).removeprefix("lib").replace("amdhip64", "hip")
        for config in self.library_folder.glob(f"cmake/{name}/*-config-version.cmake"):
            if version := re.search(r'set\(PACKAGE_VERSION "([^"]+)"', config.read_text()):
                return version[1]
        return file.name.partition(".so.")[2]

    def kernel_archs(self, stem: str) -> list[str]:
        """The architectures for which a library ships kernel files."""
        folder = kernel_folder_of(stem)
        files = (self.library_folder / folder).rglob("Kernels.so-000-*") if folder else ()
        names = (re.search(r"gfx[0-9a-f]+(-\d+)?(-generic)?", file.name) for file in files)
        return sort_archs(name.group() for name in names if name)
