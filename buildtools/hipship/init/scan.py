"""Scans a project for its name, version, licence, languages and dependencies."""

import os
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from hipship.config.fields import check_requirement
from hipship.config.loader import has_python, read_toml
from hipship.init.project import Project, known_libraries, package_name
from hipship.init.scan_cmake import read_cmake
from hipship.project.python import read_setup
from hipship.project.version import CHANGELOG, GIT, find_origin, read_version
from hipship.util import progress
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text
from hipship.util.git import Git
from hipship.util.source_tree import list_names

# A project's licence and its holders, and who packages it.

UNKNOWN_LICENCE = "LicenseRef-Unknown"
# By a phrase of its text. The first that fits counts, so one that quotes another comes before it.
_LICENCES = {
    "Apache-2.0 WITH LLVM-exception": r"apache license v2\.0 with llvm exceptions",
    "MPL-2.0": r"^.{0,200}mozilla public license,? (version|v\.) 2\.0",
    "AGPL-3.0-only": r"^.{0,400}gnu affero general public license version 3",
    "LGPL-3.0-only": r"^.{0,400}gnu lesser general public license version 3",
    "LGPL-2.1-only": r"^.{0,400}gnu lesser general public license version 2\.1",
    "GPL-3.0-only": r"^.{0,400}gnu general public license version 3",
    "GPL-2.0-only": r"^.{0,400}gnu general public license version 2",
    "Apache-2.0": r"^.{0,600}apache license,? version 2\.0",
    "BSL-1.0": r"boost software license",
    "NCSA": r"deal with the software without restriction",
    "MIT": r"permission is hereby granted, free of charge",
    "BSD-3-Clause": r"redistribution and use in source and binary forms.*endorse or promote",
    "BSD-2-Clause": r"redistribution and use in source and binary forms",
    "Unlicense": r"free and unencumbered software released into the public domain",
}
_HOLDER = re.compile(r"(?im)^[\W_]*copyright\s+(?:\(c\)\s*|©\s*)?(\d{4}.*)")


def read_credits(project: Project) -> None:
    places = [
        project.directory,
        *(p for p in project.directory.parents if p.is_relative_to(project.source)),
    ]
    files = (file for place in places for file in sorted(place.iterdir()) if file.is_file())
    project.license_file = next(
        (f for f in files if re.match(r"(?i)licen[cs]e|copying", f.name)), None
    )
    text = read_user_text(project.license_file) if project.license_file else ""
    tag = re.search(r"SPDX-License-Identifier: *(.+)", text)
    flat = " ".join(text.lower().split())
    known = (name for name, phrase in _LICENCES.items() if re.search(phrase, flat))
    project.license = _spdx(project.license) or _spdx(tag[1] if tag else "")
    project.license = project.license or next(known, UNKNOWN_LICENCE)
    # The GPL's own text is the Free Software Foundation's.
    holders = (each.strip() for each in _HOLDER.findall(text) if "Free Software F" not in each)
    project.holders = list(dict.fromkeys(holders))[:10]
    name = os.environ.get("DEBFULLNAME") or ask_git(project.directory, "config", "user.name")
    email = os.environ.get("DEBEMAIL") or ask_git(project.directory, "config", "user.email")
    if address := re.search(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", email):
        name = " ".join(re.sub(r"[<>,%\"\\]", " ", name or email.partition("<")[0]).split())
        project.maintainer = f"{name or 'Maintainer'} <{address[0]}>"


def ask_git(directory: Path, *arguments: str) -> str:
    return Git(directory).attempt(*arguments).stdout.strip() if shutil.which("git") else ""


def _spdx(text: str) -> str:
    try:
        return canonicalize_license_expression(text) if text else ""
    except InvalidLicenseExpression:
        return ""


# What a project's pyproject.toml and setup.py say about it. Nothing is run.

# What a setup.py often imports without saying so, by the name of the module.
_BUILD_MODULES = {
    **{name: name for name in ("torch", "numpy", "pybind11", "nanobind", "packaging", "psutil")},
    **{"Cython": "cython", "skbuild": "scikit-build", "setuptools_scm": "setuptools-scm"},
}


def read_python(project: Project) -> None:
    file, script = project.directory / "pyproject.toml", project.directory / "setup.py"
    tables = read_toml(file) if file.is_file() else {}
    project.has_python = has_python(project.directory)
    if not project.has_python:
        return
    stated, (arguments, imports) = _table(tables.get("project")), read_setup(script)

    def text(*candidates: object) -> str:
        return next((each for each in candidates if each and isinstance(each, str)), "")

    project.name = text(stated.get("name"), arguments.get("name"))
    project.summary = text(stated.get("description"), arguments.get("description"))
    urls = {name.lower(): url for name, url in _table(stated.get("urls")).items()}
    project.homepage = text(urls.get("homepage"), urls.get("repository"), arguments.get("url"))
    project.license = text(stated.get("license"))
    project.python_requires = _requirements(_table(tables.get("build-system")).get("requires"))
    project.python_dependencies = _requirements(stated.get("dependencies"))
    project.undeclared_dependencies = _requirements(arguments.get("install_requires"))
    declared = " ".join(project.python_requires).lower().replace("_", "-")
    code = read_user_text(script) if script.is_file() else ""
    project.back_end_runs_cmake = bool(re.search("(?i)cmake|scikit-build|skbuild", declared + code))
    wanted = [_BUILD_MODULES[name] for name in sorted(imports & _BUILD_MODULES.keys())]
    wanted += _requirements(arguments.get("setup_requires"))
    project.undeclared_requires = [each for each in wanted if each.lower() not in declared]


def _table(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _requirements(value: object) -> list[str]:
    found = []
    for each in value if isinstance(value, list | tuple) else ():
        with suppress(ValueError, TypeError):
            found.append(check_requirement(each))
    return found


# Reading a project.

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
