"""Reading a project."""

import os
import re
from pathlib import Path

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.base.tree import list_names
from hipship.recipe.version import CHANGELOG, GIT, find_origin, read_version
from hipship.scaffold.init.project import Project, known_libraries, package_name
from hipship.scaffold.init.read_cmake import read_cmake
from hipship.scaffold.init.read_credits import UNKNOWN_LICENCE, read_credits
from hipship.scaffold.init.read_python import read_python

_SOURCES = re.compile(r".*\.(hip|cu|cuh|c|cc|cpp|cxx|h|hh|hpp|inl)$")
_NOT_THE_PRODUCT = re.compile(r"(?i)(^|/)(tests?|examples?|samples?|benchmarks?|docs?)/")
_INCLUDE = re.compile(rb'#\s*include\s*[<"](\w+)[/.]')
_MOST_BYTES = 1 << 16


def survey(directory: Path, name: str | None) -> Project:
    project = Project(directory, directory, has_cmake=(directory / "CMakeLists.txt").is_file())
    read_python(project)
    if project.has_cmake:
        read_cmake(project)
    elif not (project.has_python or any(directory.glob("*[Mm]akefile"))):
        raise _no_project(directory)
    _read_sources(project)
    read_credits(project)
    project.name = package_name(name or project.name or directory.name)
    project.summary = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", project.summary).split())
    if not any(map(str.isalnum, project.summary)):
        project.summary = ""
    if not re.fullmatch(r"https?://[\w./~#?=&+-]+", project.homepage):
        project.homepage = ""
    _read_version(project)
    if project.license == UNKNOWN_LICENCE:
        progress.note(f"found no licence that is known here, so the files say {UNKNOWN_LICENCE}")
    if not project.maintainer:
        project.maintainer = f"{project.name} maintainers <maintainers@example.org>"
    return project


def _read_version(project: Project) -> None:
    def read(origin: str) -> str | None:
        return read_version(origin, project.directory, project.source)

    origin = find_origin(project.directory, project.source)
    if origin == GIT and not read(GIT) and read(CHANGELOG):
        origin = CHANGELOG  # As in a distro's source package, which has no tags.
    version = read(origin) if origin else None
    project.version_from, project.has_version = origin, version is not None
    guesses = filter(None, map(read, (CHANGELOG, GIT, "CMakeLists.txt", "VERSION")))
    project.version = (version or next(guesses, "0.1.0")).rpartition("!")[2]
    if origin is None:
        progress.note(
            f"only the project's build knows its version, so the packaging says {project.version}"
        )
    elif version is None:
        progress.note(f"found no version, so the files say {project.version}")


def _no_project(directory: Path) -> BadInputError:
    names = (
        name for name in list_names(directory) if Path(name).name in ("CMakeLists.txt", "setup.py")
    )
    inner = [
        os.path.relpath((directory / name).parent)
        for name in sorted(names, key=lambda name: (name.count("/"), name))[:200]
        if re.search(rb"(?i)\bhip|rocm", _start_of(directory / name))
    ]
    return BadInputError(
        f"{directory} has no CMakeLists.txt, pyproject.toml, setup.py or Makefile",
        f"Name the project's folder: hipship init {inner[0]}"
        if inner
        else "Name the project's folder, or an empty one for a new project.",
    )


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(_MOST_BYTES)
    except OSError:
        return b""


def _read_sources(project: Project) -> None:
    """CMake names the libraries that it links. Those of headers alone show only in the sources."""
    included: set[bytes] = set()
    for name in list_names(project.directory):
        if _SOURCES.match(name) and not _NOT_THE_PRODUCT.search(name):
            own = set(_INCLUDE.findall(_start_of(project.directory / name)))
            # Thrust in a file for CUDA alone is NVIDIA's.
            included |= own if name.endswith(".hip") or b"hip" in own else own - {b"thrust"}
            included |= {b"hip"} if name.endswith(".hip") else set()
    optional = [feature.library for feature in project.features if feature.library]
    named = {library.name.lower() for library in (*project.libraries, *optional)}
    for name, library in known_libraries().items():
        is_used = (library.headers or name).encode() in included and name not in named
        if is_used and library.is_rocm and not (project.has_cmake and library.links):
            project.libraries.append(library)
    if b"hip" not in included and "HIP" not in project.languages:
        progress.note("found no HIP code: a build without any fails its proof")
