"""What a project's CMake files say about it."""

import os
import re
from dataclasses import replace
from pathlib import Path

from hipship.init.project import DetectedFeature, KnownLibrary, Project, known_libraries
from hipship.project.cmake import Call, is_true, read_calls
from hipship.rocm.installation import MULTIARCH

_SWITCH = r"(?:\w+_)?(?:USE|WITH|ENABLE|BUILD|HAVE)_(?:{0})|[A-Z0-9]+_(?:{0})(?:_SUPPORT|_BACKEND)?"
_FOR_HIP = re.compile(_SWITCH.format("HIP|ROCM"), re.IGNORECASE)
_FOR_CUDA = re.compile(_SWITCH.format("CUDA"), re.IGNORECASE)
_UNPACKAGED = re.compile(r"(?i)(^|_)(tests?|testing|examples?|samples?|bench\w*|docs?)$")
_OPTIONAL = re.compile(r"(?i)(^|_)(use|with|enable)_")
_ARCHITECTURES = re.compile(
    r"(?i)(rocm|hip|gpu|gfx|offload|amd)_?(arch|archs|architectures?|targets?)$"
)
_SET_BY_HIPSHIP = ("CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS")
_LANGUAGES = ("C", "CXX", "HIP", "Fortran", "ASM")
_FOR_PYTHON = re.compile(r"(pybind11|nanobind)_add_module|python3?_add_library")
_FIND_HIP = f"/usr/lib/{MULTIARCH}/cmake/hip"
_VERSION = re.compile(r"\d+(\.\d+)*")


def read_cmake(project: Project) -> None:
    calls = [call for call in read_calls(project.directory) if call.arguments and call.may_run({})]
    options = _options(calls)
    _choose_hip(project, calls, options)
    switches = options | {name: bool(value) for name, (value, _) in project.definitions.items()}
    _find_features(project, calls, options, switches)
    switches |= dict.fromkeys((feature.option for feature in project.features), False)
    active = [call for call in calls if call.may_run(switches)]
    project.libraries = list(
        {each.name: each for each in filter(None, map(_needed, active))}.values()
    )
    _read_identity(project, active)
    _read_products(project, active)
    calls_hipcc = any(re.search("hip_add_(library|executable)$", call.name) for call in active)
    is_hip = "HIP" in project.languages or calls_hipcc
    if not is_hip or any("hip::device" in call.arguments for call in active):
        project.definitions["CMAKE_CXX_COMPILER"] = "hipcc", "the kernels are in C++ files"
    if calls_hipcc:
        project.definitions["CMAKE_MODULE_PATH"] = _FIND_HIP, "where Debian has FindHIP.cmake"
    project.source = _outermost(project.directory, active)


def _options(calls: list[Call]) -> dict[str, bool]:
    options: dict[str, bool] = {}
    for call in calls:
        name, *rest = call.arguments
        if call.name in ("option", "cmake_dependent_option"):
            options.setdefault(name, is_true("".join(rest[1:2])) or "${" in "".join(rest[1:2]))
        elif call.name == "set" and call.after("CACHE") == "BOOL" and "FORCE" not in rest:
            options.setdefault(name, is_true(rest[0]))
        elif call.name == "hipship_feature":
            options.setdefault(name, True)
    return {name: on for name, on in options.items() if re.fullmatch(r"[A-Za-z_]\w*", name, re.A)}


def _choose_hip(project: Project, calls: list[Call], options: dict[str, bool]) -> None:
    for name, is_on in options.items():
        if _FOR_HIP.fullmatch(name) and not is_on:
            project.definitions[name] = True, "the project's switch for HIP"
        elif _FOR_CUDA.fullmatch(name) and is_on:
            project.definitions[name] = False, "an SDK has no CUDA"
        elif _UNPACKAGED.search(name) and is_on:
            project.definitions[name] = False, "not part of a package"
    for call in calls:
        name = call.after("CACHE") if call.name == "set_property" else call.arguments[0]
        is_variable = call.name == "set" and call.after("CACHE") == "STRING"
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) or name in _SET_BY_HIPSHIP:
            continue
        if call.name == "set_property" and "STRINGS" in call.arguments:
            choices = ";".join(call.arguments[4:]).split(";")
            for choice in [each for each in choices if each.lower() in ("hip", "rocm")][:1]:
                project.definitions[name] = choice, "the project's choice of back end"
        elif is_variable and _ARCHITECTURES.search(name):
            separator = re.search(r"\w([, ])gfx", call.arguments[1])
            archs = f"{{archs:{separator[1]}}}" if separator else "{archs}"
            project.definitions[name] = archs, "the project's own name for them"


def _library(call: Call) -> KnownLibrary | None:
    """Also through a macro of the project's, such as find_package_and_print_version."""
    is_search = re.search(r"find.*(package|dependency)", call.name) and "handle" not in call.name
    name = call.after("PACKAGE") if call.name == "hipship_feature" else call.arguments[0]
    library = known_libraries().get(name.lower())
    return (
        replace(library, name=name)
        if library and (is_search or call.name == "hipship_feature")
        else None
    )


def _needed(call: Call) -> KnownLibrary | None:
    library = None if call.name == "hipship_feature" else _library(call)
    return library if library and (library.is_rocm or "REQUIRED" in call.arguments) else None


def _find_features(
    project: Project, calls: list[Call], options: dict[str, bool], switches: dict[str, bool]
) -> None:
    taken: set[str] = set()
    for option, is_default in options.items():
        if option in project.definitions or any(
            pattern.fullmatch(option) for pattern in (_FOR_HIP, _FOR_CUDA)
        ):
            continue
        own = [
            _library(call)
            for call in calls
            if call.is_under(option)
            or (call.name, call.arguments[0]) == ("hipship_feature", option)
            if call.may_run(switches | {option: True})
        ]
        provable = [each for each in own if each and each.is_rocm and each.links]
        # An option for the tests may search for a library that is no sign of it.
        library = next((each for each in provable if each.links not in taken), None)
        if library and not _UNPACKAGED.search(option):
            taken.add(library.links)
            project.features.append(
                DetectedFeature(library.name.lower(), option, library, is_default)
            )
        elif _OPTIONAL.search(option) and not re.search("(?i)cuda|nccl", option):
            project.other_options.append(option)


def _read_identity(project: Project, calls: list[Call]) -> None:
    stated = next((call for call in calls if call.name == "project"), None)
    languages = []
    for call in calls:
        if call.name in ("project", "enable_language"):
            named = [word for word in call.arguments if word in _LANGUAGES]
            languages += named or (["C", "CXX"] if call is stated else [])
    project.languages = list(dict.fromkeys(languages))
    if stated is None:
        return

    def known(text: str) -> str:
        return "" if "${" in text else text

    project.cmake_package = known(stated.arguments[0])
    project.name = project.name or project.cmake_package
    project.summary = project.summary or known(stated.after("DESCRIPTION"))
    project.homepage = project.homepage or known(stated.after("HOMEPAGE_URL"))


def _read_products(project: Project, calls: list[Call]) -> None:
    installs = [
        call for call in calls if call.name in ("install", "rocm_install", "rocm_install_targets")
    ]
    words = {word for call in installs for word in call.arguments}
    programs = {c.arguments[0] for c in calls if c.name.endswith("add_executable")}
    project.installs = "TARGETS" in words
    project.installs_headers = any(re.search(r"(?i)include|header", word) for word in words)
    project.has_programs = bool(programs & words if project.installs else programs)
    for call in calls:
        if call.name == "set_target_properties" and _VERSION.fullmatch(call.after("SOVERSION")):
            name = call.after("OUTPUT_NAME") or call.arguments[0]
            if not project.soname and "${" not in name:
                project.soname = name, call.after("SOVERSION")
    is_for_python = any(
        _FOR_PYTHON.fullmatch(call.name) or "${SKBUILD_PROJECT_NAME}" in call.arguments
        for call in calls
    )
    project.stands_alone = not project.has_python or (project.installs and not is_for_python)


def _outermost(directory: Path, calls: list[Call]) -> Path:
    """The folder that holds all which the build names by a path with .. in it."""
    top = next((each for each in (directory, *directory.parents) if (each / ".git").exists()), None)
    places = [directory]
    for call in calls:
        for word in call.arguments if call.name not in ("install", "set_target_properties") else ():
            path = Path(os.path.normpath(call.directory / word))
            is_named = ".." in word.split("/") and not directory.is_relative_to(path)
            if is_named and "$" not in word and os.path.exists(path):
                places += [path] if path.is_relative_to(top or directory.parents[:2][-1]) else []
    return Path(os.path.commonpath(places))
