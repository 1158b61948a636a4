"""What is known of a project, for the files that are written for it."""

import functools
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from hipship.util.files import read_table


@dataclass(frozen=True)
class KnownLibrary:
    # As the project spells it.
    name: str
    is_rocm: bool
    debian: list[str]
    fedora: list[str]
    links: str = ""
    headers: str = ""
    sdks: list[str] = field(default_factory=list)


@functools.cache
def known_libraries() -> dict[str, KnownLibrary]:
    table = read_table(__file__, "packages.toml")
    return {
        name: KnownLibrary(name, group == "rocm", **row)
        for group, rows in table.items()
        for name, row in rows.items()
    }


@dataclass(frozen=True)
class DetectedFeature:
    name: str
    option: str
    # None for one of an existing recipe's that needs no package we know.
    library: KnownLibrary | None
    is_default: bool


@dataclass
class Project:
    directory: Path
    # Above `folder` if the build reaches out of that.
    source: Path
    name: str = ""
    version: str = ""
    # As the recipe's key. None if only the project's build can tell its version.
    version_from: str | None = None
    # False for a project that has no version yet.
    has_version: bool = False
    summary: str = ""
    homepage: str = ""
    license: str = ""
    license_file: Path | None = None
    holders: list[str] = field(default_factory=list)
    maintainer: str = ""
    languages: list[str] = field(default_factory=list)

    has_cmake: bool = False
    has_python: bool = False
    back_end_runs_cmake: bool = False
    # Whether CMake alone makes something to package, without Python's back end.
    stands_alone: bool = False
    installs: bool = False
    installs_headers: bool = False
    has_programs: bool = False
    # The name and SOVERSION of its first shared library that has one.
    soname: tuple[str, str] | None = None
    cmake_package: str = ""

    libraries: list[KnownLibrary] = field(default_factory=list)
    features: list[DetectedFeature] = field(default_factory=list)
    # Options that look like features, for which no proof is known.
    other_options: list[str] = field(default_factory=list)
    # Each with the reason for it.
    definitions: dict[str, tuple[str | bool, str]] = field(default_factory=dict)

    python_requires: list[str] = field(default_factory=list)
    undeclared_requires: list[str] = field(default_factory=list)
    python_dependencies: list[str] = field(default_factory=list)
    undeclared_dependencies: list[str] = field(default_factory=list)
    # The recipe's [test], where the project is ours.
    tests: dict[str, str] = field(default_factory=dict)

    @property
    def subdirectory(self) -> str:
        return str(self.directory.relative_to(self.source))

    @property
    def description(self) -> str:
        return self.summary or "GPU code for AMD's ROCm"

    @property
    def builds_with_torch(self) -> bool:
        return names_torch([*self.python_requires, *self.undeclared_requires])


def names_torch(requirements: list[str]) -> bool:
    return any(re.match(r"(?i)\s*torch(?![\w.-])", text) for text in requirements)


def package_name(text: str) -> str:
    """One that Debian, Fedora, Conan and PyPI all take."""
    letters = unicodedata.normalize("NFKD", text).casefold().replace("+", "p")
    unaccented = "".join(each for each in letters if not unicodedata.combining(each))
    name = "-".join(re.findall(r"[a-z0-9]+", unaccented))[:60].strip("-")
    return name if len(name) > 1 else f"{name}-project" if name else "project"
