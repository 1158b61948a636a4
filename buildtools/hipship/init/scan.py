"""Scans a project's files for what `hipship init` needs to know. Nothing in them is run."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from packaging.licenses import InvalidLicenseExpression, canonicalize_license_expression

from hipship.config.fields import check_requirement
from hipship.config.loader import has_python, read_toml
from hipship.project.cmake import Call, is_true, read_calls
from hipship.project.facts import (
    UNKNOWN_LICENCE,
    DetectedFeature,
    KnownLibrary,
    Project,
    known_libraries,
    package_name,
)
from hipship.project.python import read_setup, table_at
from hipship.project.version import CHANGELOG, GIT, find_origin, read_version
from hipship.rocm.installation import MULTIARCH
from hipship.util import progress
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text
from hipship.util.git import Git
from hipship.util.source_tree import list_names

# The packages that a setup.py often imports without declaring them, by module.
_BUILD_MODULES = {
    **{name: name for name in ("torch", "numpy", "pybind11", "nanobind", "packaging", "psutil")},
    **{"Cython": "cython", "skbuild": "scikit-build", "setuptools_scm": "setuptools-scm"},
}

_SWITCH = r"(?:\w+_)?(?:USE|WITH|ENABLE|BUILD|HAVE)_(?:{0})|[A-Z0-9]+_(?:{0})(?:_SUPPORT|_BACKEND)?"
_HIP_OPTION = re.compile(_SWITCH.format("HIP|ROCM"), re.IGNORECASE)
_CUDA_OPTION = re.compile(_SWITCH.format("CUDA"), re.IGNORECASE)
_UNPACKAGED_OPTION = re.compile(r"(?i)(^|_)(tests?|testing|examples?|samples?|bench\w*|docs?)$")
_FEATURE_OPTION = re.compile(r"(?i)(^|_)(use|with|enable)_")
_ARCHITECTURES = re.compile(
    r"(?i)(rocm|hip|gpu|gfx|offload|amd)_?(arch|archs|architectures?|targets?)$"
)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SET_BY_HIPSHIP = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")
_LANGUAGES = ("C", "CXX", "HIP", "Fortran", "ASM")
_INSTALL_COMMANDS = ("install", "rocm_install", "rocm_install_targets")
_ADDS_PYTHON_MODULE = re.compile(r"(pybind11|nanobind)_add_module|python3?_add_library")
_FIND_HIP = f"/opt/rocm/lib/cmake/hip;/usr/lib/{MULTIARCH}/cmake/hip;/usr/lib64/cmake/hip"

_PROJECT_FILES = ("CMakeLists.txt", "setup.py")
_SOURCE_FILE = re.compile(r".*\.(hip|cu|cuh|c|cc|cpp|cxx|h|hh|hpp|inl)$")
_UNPACKAGED_DIRECTORY = re.compile(r"(?i)(^|/)(tests?|examples?|samples?|benchmarks?|docs?)/")
_INCLUDE = re.compile(rb'#\s*include\s*[<"](\w+)[/.]')
_BYTES_TO_SCAN = 1 << 16

# Each with a phrase of its text. The first match wins, so one that quotes another comes first.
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
_COPYRIGHT = re.compile(r"(?im)^[\W_]*copyright\s+(?:\(c\)\s*|©\s*)?(\d{4}.*)")


def scan_project(directory: Path, name: str | None) -> Project:
    """Read a project's metadata and build needs from its files. `name` overrides its own."""
    project = _with_python(Project(directory, directory))
    if (directory / "CMakeLists.txt").is_file():
        project = _with_cmake(project)
    elif not (project.has_python or any(directory.glob("*[Mm]akefile"))):
        raise _no_project_error(directory)
    project = _with_included_libraries(project)
    project = _with_version(project)
    project = _with_licence(project)
    name = package_name(name or project.name or directory.name)
    summary = " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", project.summary).split())
    has_plain_url = re.fullmatch(r"https?://[\w./~#?=&+-]+", project.homepage)
    return replace(
        project,
        name=name,
        summary=summary if any(map(str.isalnum, summary)) else "",
        homepage=project.homepage if has_plain_url else "",
        maintainer=_maintainer(directory) or f"{name} maintainers <maintainers@example.org>",
    )


def _with_python(project: Project) -> Project:
    """Return the project with the metadata and requirements of pyproject.toml and setup.py."""
    file, script = project.directory / "pyproject.toml", project.directory / "setup.py"
    tables = read_toml(file) if file.is_file() else {}
    if not has_python(project.directory):
        return project
    stated, (arguments, imports) = table_at(tables, "project"), read_setup(script)
    urls = {name.lower(): url for name, url in table_at(stated, "urls").items()}
    requires = _requirements(table_at(tables, "build-system").get("requires"))
    declared = " ".join(requires).lower().replace("_", "-")
    used = [_BUILD_MODULES[name] for name in sorted(imports & _BUILD_MODULES.keys())]
    used += _requirements(arguments.get("setup_requires"))
    code = read_user_text(script) if script.is_file() else ""
    return replace(
        project,
        has_python=True,
        name=_first_text(stated.get("name"), arguments.get("name")),
        summary=_first_text(stated.get("description"), arguments.get("description")),
        homepage=_first_text(urls.get("homepage"), urls.get("repository"), arguments.get("url")),
        license=_first_text(stated.get("license")),
        back_end_runs_cmake=bool(re.search("(?i)cmake|scikit-build|skbuild", declared + code)),
        python_requires=requires,
        undeclared_requires=[text for text in used if text.lower() not in declared],
        python_dependencies=_requirements(stated.get("dependencies")),
        undeclared_dependencies=_requirements(arguments.get("install_requires")),
    )


def _first_text(*values: object) -> str:
    return next((value for value in values if value and isinstance(value, str)), "")


def _requirements(value: object) -> list[str]:
    """Return the valid requirements in a value that should be a list of them."""
    found = []
    for item in value if isinstance(value, list | tuple) else ():
        with suppress(ValueError, TypeError):
            found.append(check_requirement(item))
    return found


def _with_cmake(project: Project) -> Project:
    """Return the project with the targets, libraries and options of its CMake build for HIP."""
    calls = list(read_calls(project.directory))
    options = _options(calls)
    definitions = _definitions_for_hip(calls, options)
    switches = options | {name: bool(value) for name, (value, _) in definitions.items()}
    undecided = [name for name in options if name not in definitions]
    project = _with_features(project, calls, undecided, switches)
    switches |= {feature.option: False for feature in project.features}
    active = [call for call in calls if call.may_run(switches)]
    project = _with_targets(_with_project_call(project, active), active)
    libraries = {library.name: library for library in map(_required_library, active) if library}
    uses_find_hip = any(re.search("hip_add_(library|executable)$", call.name) for call in active)
    has_hip_sources = "HIP" in project.languages or uses_find_hip
    if not has_hip_sources or any("hip::device" in call.arguments for call in active):
        definitions["CMAKE_CXX_COMPILER"] = "hipcc", "the kernels are in C++ files"
    if uses_find_hip:
        definitions["CMAKE_MODULE_PATH"] = _FIND_HIP, "FindHIP.cmake: AMD, Debian, Fedora"
    return replace(
        project,
        has_cmake=True,
        source=_source_root(project.directory, active),
        libraries=list(libraries.values()),
        definitions=definitions,
    )


def _options(calls: list[Call]) -> dict[str, bool]:
    """Return the CMake options with their defaults. A computed default counts as on."""
    options: dict[str, bool] = {}
    for call in calls:
        name, *rest = call.arguments
        if call.name in ("option", "cmake_dependent_option"):
            default = "".join(rest[1:2])
            options.setdefault(name, is_true(default) or "${" in default)
        elif call.name == "set" and call.after("CACHE") == "BOOL" and "FORCE" not in rest:
            options.setdefault(name, is_true(rest[0]))
        elif call.name == "hipship_feature":
            options.setdefault(name, True)
    return {name: is_on for name, is_on in options.items() if _IDENTIFIER.fullmatch(name)}


def _definitions_for_hip(
    calls: list[Call], options: dict[str, bool]
) -> dict[str, tuple[str | bool, str]]:
    """Return the CMake -D values that select HIP and turn off tests, each with its reason."""
    definitions: dict[str, tuple[str | bool, str]] = {}
    for name, is_on in options.items():
        if _HIP_OPTION.fullmatch(name) and not is_on:
            definitions[name] = True, "the project's switch for HIP"
        elif _CUDA_OPTION.fullmatch(name) and is_on:
            definitions[name] = False, "an SDK has no CUDA"
        elif _UNPACKAGED_OPTION.search(name) and is_on:
            definitions[name] = False, "not part of a package"
    for call in calls:
        name = call.after("CACHE") if call.name == "set_property" else call.arguments[0]
        if not _IDENTIFIER.fullmatch(name) or name in _SET_BY_HIPSHIP:
            continue
        if call.name == "set_property" and "STRINGS" in call.arguments:
            choices = ";".join(call.arguments[4:]).split(";")
            if for_hip := [choice for choice in choices if choice.lower() in ("hip", "rocm")]:
                definitions[name] = for_hip[0], "the project's choice of back end"
        elif call.name == "set" and call.after("CACHE") == "STRING" and _ARCHITECTURES.search(name):
            separator = re.search(r"\w([, ])gfx", call.arguments[1])
            archs = f"{{archs:{separator[1]}}}" if separator else "{archs}"
            definitions[name] = archs, "the project's variable for the architectures"
    return definitions


def _with_features(
    project: Project, calls: list[Call], options: list[str], switches: dict[str, bool]
) -> Project:
    """Add a recipe feature for each CMake option that guards a ROCm library's find_package."""
    features: dict[str, DetectedFeature] = {}
    others = []
    for option in options:
        if _HIP_OPTION.fullmatch(option) or _CUDA_OPTION.fullmatch(option):
            continue
        provable = []
        for call in calls:
            is_declaration = (call.name, call.arguments[0]) == ("hipship_feature", option)
            is_guarded = is_declaration or call.is_under(option)
            if is_guarded and call.may_run(switches | {option: True}):
                found = _searched_library(call)
                if found and found.is_rocm and found.links and found.links not in features:
                    provable.append(found)
        # An option for the tests may search for a library that the package does not use.
        if provable and not _UNPACKAGED_OPTION.search(option):
            library = provable[0]
            name = library.name.lower()
            features[library.links] = DetectedFeature(name, option, library, switches[option])
        elif _FEATURE_OPTION.search(option) and not re.search("(?i)cuda|nccl", option):
            others.append(option)
    return replace(project, features=list(features.values()), other_options=others)


def _searched_library(call: Call) -> KnownLibrary | None:
    """Return the known library that a find_package call, or a wrapper of it, names, or None."""
    if call.name == "hipship_feature":
        name = call.after("PACKAGE")
    elif re.search(r"find.*(package|dependency)", call.name) and "handle" not in call.name:
        name = call.arguments[0]
    else:
        return None
    library = known_libraries().get(name.lower())
    return replace(library, name=name) if library else None


def _required_library(call: Call) -> KnownLibrary | None:
    library = None if call.name == "hipship_feature" else _searched_library(call)
    return library if library and (library.is_rocm or "REQUIRED" in call.arguments) else None


def _with_project_call(project: Project, calls: list[Call]) -> Project:
    """Add CMake's languages, and project()'s name, summary and URL where none is known yet."""
    stated = next((call for call in calls if call.name == "project"), None)
    languages = []
    for call in calls:
        if call.name in ("project", "enable_language"):
            named = [word for word in call.arguments if word in _LANGUAGES]
            languages += ["C", "CXX"] if call is stated and not named else named
    project = replace(project, languages=list(dict.fromkeys(languages)))
    if stated is None:
        return project
    values = stated.arguments[0], stated.after("DESCRIPTION"), stated.after("HOMEPAGE_URL")
    name, summary, homepage = ("" if "${" in value else value for value in values)
    return replace(
        project,
        name=project.name or name,
        summary=project.summary or summary,
        homepage=project.homepage or homepage,
    )


def _with_targets(project: Project, calls: list[Call]) -> Project:
    """Add whether CMake installs targets, headers and programs, and a library's SOVERSION."""
    installed, programs, sonames, is_for_python = set[str](), set(), [], False
    for call in calls:
        if call.name in _INSTALL_COMMANDS:
            installed.update(call.arguments)
        elif call.name.endswith("add_executable"):
            programs.add(call.arguments[0])
        elif call.name == "set_target_properties":
            name, number = call.after("OUTPUT_NAME") or call.arguments[0], call.after("SOVERSION")
            if re.fullmatch(r"\d+(\.\d+)*", number) and "${" not in name:
                sonames.append((name, number))
        if _ADDS_PYTHON_MODULE.fullmatch(call.name) or "${SKBUILD_PROJECT_NAME}" in call.arguments:
            is_for_python = True
    installs_targets = "TARGETS" in installed
    return replace(
        project,
        installs_targets=installs_targets,
        installs_headers=any(re.search(r"(?i)include|header", word) for word in installed),
        has_programs=bool(programs & installed if installs_targets else programs),
        soname=sonames[0] if sonames else None,
        is_plain_cmake=not project.has_python or (installs_targets and not is_for_python),
    )


def _source_root(directory: Path, calls: list[Call]) -> Path:
    """Return the directory that holds the project and all that its CMake code reaches by `..`."""
    top = next((path for path in (directory, *directory.parents) if (path / ".git").exists()), None)
    paths = [directory]
    for call in calls:
        if call.name in ("install", "set_target_properties"):
            continue
        for word in call.arguments:
            path = Path(os.path.normpath(call.directory / word))
            if ".." not in word.split("/") or "$" in word or directory.is_relative_to(path):
                continue
            if os.path.exists(path) and path.is_relative_to(top or directory.parents[:2][-1]):
                paths.append(path)
    return Path(os.path.commonpath(paths))


def _with_included_libraries(project: Project) -> Project:
    """Add the libraries seen only in #include lines: CMake names just those that it links."""
    included: set[bytes] = set()
    for name in list_names(project.directory):
        if _SOURCE_FILE.match(name) and not _UNPACKAGED_DIRECTORY.search(name):
            headers = set(_INCLUDE.findall(_start_of(project.directory / name)))
            if name.endswith(".hip"):
                headers.add(b"hip")
            if b"hip" not in headers:
                headers.discard(b"thrust")  # In a file for CUDA alone it is NVIDIA's.
            included |= headers
    if b"hip" not in included and "HIP" not in project.languages:
        progress.note("found no HIP code: a build without any fails its proof")
    libraries = list(project.libraries)
    optional = [feature.library for feature in project.features if feature.library]
    named = {library.name.lower() for library in (*libraries, *optional)}
    for name, library in known_libraries().items():
        is_used = (library.headers or name).encode() in included and name not in named
        if is_used and library.is_rocm and not (project.has_cmake and library.links):
            libraries.append(library)
    return replace(project, libraries=libraries)


def _with_version(project: Project) -> Project:
    read = partial(read_version, project=project.directory, packaging=project.source)
    origin = find_origin(project.directory, project.source)
    if origin == GIT and not read(GIT) and read(CHANGELOG):
        origin = CHANGELOG  # As in a distro's source package, which has no tags.
    stated = read(origin) if origin else None
    guesses = filter(None, map(read, (CHANGELOG, GIT, "CMakeLists.txt", "VERSION")))
    version = (stated or next(guesses, "0.1.0")).rpartition("!")[2]
    if origin is None:
        progress.note(
            f"only the project's build knows its version, so the packaging says {version}"
        )
    elif stated is None:
        progress.note(f"found no version, so the files say {version}")
    return replace(project, version=version, version_from=origin, has_version=stated is not None)


def _with_licence(project: Project) -> Project:
    """Add the licence and the copyright holders, from the nearest licence file in the source."""
    files: list[Path] = []
    for directory in (project.directory, *project.directory.parents):
        if directory.is_relative_to(project.source):
            files += filter(Path.is_file, sorted(directory.iterdir()))
    file = next((path for path in files if re.match(r"(?i)licen[cs]e|copying", path.name)), None)
    text = read_user_text(file) if file else ""
    tag = re.search(r"SPDX-License-Identifier: *(.+)", text)
    words = " ".join(text.lower().split())
    matches = (name for name, phrase in _LICENCES.items() if re.search(phrase, words))
    licence = (
        _spdx(project.license) or _spdx(tag[1] if tag else "") or next(matches, UNKNOWN_LICENCE)
    )
    if licence == UNKNOWN_LICENCE:
        progress.note(f"found no licence that hipship knows, so the files say {licence}")
    # The Free Software Foundation holds the copyright of the GPL's own text.
    holders = [line.strip() for line in _COPYRIGHT.findall(text) if "Free Software F" not in line]
    holders = list(dict.fromkeys(holders))[:10]
    return replace(project, license=licence, license_file=file, copyright_holders=holders)


def _spdx(text: str) -> str:
    """Return an SPDX licence expression in its canonical form, or "" if the text is not one."""
    try:
        return canonicalize_license_expression(text)
    except InvalidLicenseExpression:
        return ""


def _maintainer(directory: Path) -> str:
    """Return the user as NAME <ADDRESS>, or "" if neither Debian's variables nor git know one."""

    def from_git(key: str) -> str:
        return Git(directory).attempt("config", key).stdout.strip() if shutil.which("git") else ""

    name = os.environ.get("DEBFULLNAME") or from_git("user.name")
    email = os.environ.get("DEBEMAIL") or from_git("user.email")
    address = re.search(r"[\w.+-]+@[\w-]+(\.[\w-]+)+", email)
    if not address:
        return ""
    name = " ".join(re.sub(r"[<>,%\"\\]", " ", name or email.partition("<")[0]).split())
    return f"{name or 'Maintainer'} <{address[0]}>"


def _no_project_error(directory: Path) -> BadInputError:
    """Return the error for a directory with no build file. It suggests a HIP project below."""
    message = f"{directory} has no CMakeLists.txt, pyproject.toml, setup.py or Makefile"
    names = [name for name in list_names(directory) if Path(name).name in _PROJECT_FILES]
    for name in sorted(names, key=lambda name: (name.count("/"), name))[:200]:
        if re.search(rb"(?i)\bhip|rocm", _start_of(directory / name)):
            inner = os.path.relpath((directory / name).parent)
            return BadInputError(message, f"Name the project's directory: hipship init {inner}")
    remedy = "Name the project's directory, or an empty one for a new project."
    return BadInputError(message, remedy)


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(_BYTES_TO_SCAN)
    except OSError:
        return b""
