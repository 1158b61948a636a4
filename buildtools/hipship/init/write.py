"""Decides what `hipship init` writes, and writes the files that do not exist yet."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from hipship.config.loader import load_recipe, recipe_in
from hipship.config.sdks import builtin_sdks
from hipship.formats.base import InitContext, Starter, get_format
from hipship.init.scan import scan_project
from hipship.project.facts import (
    UNKNOWN_LICENCE,
    DetectedFeature,
    KnownLibrary,
    Project,
    known_libraries,
    package_name,
)
from hipship.registry import DEFAULT_FORMAT, FORMATS
from hipship.sdk.provider import get_provider
from hipship.util import progress, settings
from hipship.util.errors import BadInputError
from hipship.util.files import write_text
from hipship.util.templates import render_template

_CMAKE_MODULE = "HipshipFeature.cmake"
# The files that a new repository has before it has a project.
_NO_PROJECT_YET = re.compile(r"(?i)\.|readme|licen[cs]e|copying")
_DEBIAN_SDKS = ("5.7", "6.4", "6.4-lt", "7.2")
# For a project that needs a library which Debian lacks.
_AMD_SDK = "amd-7.2"

_render = partial(render_template, __package__)


@dataclass(frozen=True)
class InitResult:
    written: Sequence[Path]
    # The files that were there already.
    kept: Sequence[Path]
    project: Project | None = None


def initialise(
    directory: Path,
    output: Path,
    *,
    name: str | None,
    rocm: Sequence[str],
    archs: Sequence[str],
    formats: Sequence[str],
) -> InitResult:
    """Write a recipe and packaging into `output`. An empty `directory` first gets a new project.

    With no `rocm` or no `formats`, the recipe has those that the project is likely to build in.
    """
    for path in (directory, output):
        if path.exists() and not path.is_dir():
            raise BadInputError(f"{path} is not a directory")
    started = InitResult([], [])
    is_new = all(_NO_PROJECT_YET.match(path.name) for path in directory.glob("*"))
    if is_new:
        name = package_name(name or directory.name)
        started = _start_project(directory, name)
    project = scan_project(directory, name)
    if recipe := recipe_in(output):
        project, archs = _follow_recipe(recipe, project)
    epoch = settings.source_date_epoch()
    now = datetime.now(UTC) if epoch is None else datetime.fromtimestamp(epoch, UTC)
    init, starters = InitContext(project, output, archs, now), {}
    for format_name in FORMATS:
        if starter := get_format(format_name).starter(init):
            starters[format_name] = starter
    files, kept = {}, list(started.kept)
    if recipe:
        kept.insert(0, recipe)
    else:
        sdks = rocm or _likely_sdks(project)
        files["hipship.toml"] = _recipe(init, sdks, formats, starters, is_new)
    for starter in starters.values():
        files.update(starter.files)
        if starter.existing:
            kept.append(starter.existing)
    packaging = _write_missing(output, files)
    return InitResult([*started.written, *packaging.written], [*kept, *packaging.kept], project)


def add_cmake_module(directory: Path) -> InitResult:
    """Write the CMake module for AUTO/ON/OFF options, and nothing else."""
    return _write_missing(directory, {f"cmake/{_CMAKE_MODULE}": _render(_CMAKE_MODULE)})


def _start_project(directory: Path, name: str) -> InitResult:
    symbol = re.sub(r"^(?=\d)", "gpu_", name.replace("-", "_"))
    templates = {
        "CMakeLists.txt": "CMakeLists.txt",
        f"include/{symbol}.h": "header.h",
        "src/axpy.hip": "axpy.hip",
        "src/main.cpp": "main.cpp",
        "cmake/rocblas_probe.cpp": "rocblas_probe.cpp",
        ".gitignore": "gitignore",
    }
    files = {f"cmake/{_CMAKE_MODULE}": _render(_CMAKE_MODULE)}
    for file, template in templates.items():
        files[file] = _render(f"new_project/{template}.jinja", name=name, symbol=symbol)
    return _write_missing(directory, files)


def _write_missing(directory: Path, files: Mapping[str, str]) -> InitResult:
    written, kept = [], []
    for name, text in files.items():
        file = directory / name
        if os.path.lexists(file):
            kept.append(file)
            continue
        file.parent.mkdir(parents=True, exist_ok=True)
        write_text(file, text)
        if text.startswith("#!"):
            mode = file.stat().st_mode
            file.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
        written.append(file)
    return InitResult(written, kept)


def _follow_recipe(file: Path, project: Project) -> tuple[Project, Sequence[str]]:
    """Return the project with a recipe's name and features, and that recipe's GPU targets."""
    config = load_recipe(file).config
    features = []
    for name, feature in config.features.items():
        library = known_libraries().get(str(feature.needs).lower())
        features.append(DetectedFeature(name, feature.option, library, feature.mode != "off"))
    name = package_name(config.package.name)
    return replace(project, name=name, features=features), config.matrix.archs


def _likely_sdks(project: Project) -> list[str]:
    """Return one of Debian's SDKs for each ROCm version that suits the project, or else AMD's."""
    names = list(_DEBIAN_SDKS)
    for library in project.libraries:
        names = _sdks_suiting(library, names)
    if project.builds_with_torch and "5.7" in names:
        names.remove("5.7")  # Current PyTorch has no build for it.
    if "6.4" in names:
        names.remove("6.4-lt")
    return names or [_AMD_SDK]


def _sdks_suiting(library: KnownLibrary, sdks: Sequence[str]) -> list[str]:
    """Return those of the SDKs to which `init` may add a library without being asked to."""
    return [name for name in sdks if name not in library.avoid_sdks and _can_have(name, library)]


def _can_have(sdk: str, library: KnownLibrary) -> bool:
    """Tell whether a built-in SDK's provider has packages for a library."""
    spec = builtin_sdks()[sdk]
    try:
        get_provider(spec.provider).package_names(spec, library.recipe_packages)
    except BadInputError:
        return False
    return True


def _packages_by_sdks(project: Project, sdks: Sequence[str]) -> dict[tuple[str, ...], list[str]]:
    """Return the packages of the project's libraries and default features, by the SDKs to get them.

    A required library that an SDK lacks gets a note, and no error, since it is only a guess.
    """
    packages: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for library in project.libraries:
        able = tuple(name for name in sdks if _can_have(name, library))
        packages[able] += library.recipe_packages
        if lacking := [name for name in sdks if name not in able]:
            progress.note(
                f"the project seems to need {library.neutral_name}, "
                f"which {' and '.join(lacking)} can't have"
            )
    for feature in project.features:
        if feature.library and feature.is_default:
            packages[tuple(_sdks_suiting(feature.library, sdks))] += feature.library.recipe_packages
    return {names: list(dict.fromkeys(listed)) for names, listed in packages.items() if names}


def _recipe(
    init: InitContext,
    sdks: Sequence[str],
    formats: Sequence[str],
    starters: Mapping[str, Starter],
    is_new: bool,
) -> str:
    """Return the text of a new hipship.toml, with comments that explain each guessed value."""
    project, todo = init.project, {}
    if not formats:
        todo = {name: starter.todo for name, starter in starters.items() if starter.todo}
        formats = [DEFAULT_FORMAT, *(name for name in starters if name not in todo)]
    packages_by_sdks = _packages_by_sdks(project, sdks)
    packages = packages_by_sdks.pop(tuple(sdks), [])
    for name, starter in starters.items():
        if name in formats:
            packages += starter.packages
    first_option = project.other_options[0] if project.other_options else ""
    return _render(
        "hipship.toml.jinja",
        project=project,
        directory=init.directory,
        is_new=is_new,
        has_licence=project.license != UNKNOWN_LICENCE,
        patches=next((starter.patches for starter in starters.values() if starter.patches), None),
        sdks=list(sdks),
        archs=list(init.archs),
        formats=list(formats),
        todo=todo,
        packages=list(dict.fromkeys(packages)),
        packages_by_sdks=packages_by_sdks,
        likely_feature=re.sub(r"(?i).*?(use|with|enable)_", "", first_option, count=1).lower(),
        relative=partial(os.path.relpath, start=init.directory),
        toml=_toml,
    )


def _toml(value: str | bool | list[str]) -> str:
    """Format a value as TOML, by way of JSON. A long list gets one item per line."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > 80 and isinstance(value, list):
        return "[\n" + "".join(f"  {_toml(item)},\n" for item in value) + "]"
    return text
