"""Decides what `hipship init` writes, and writes the files that do not exist yet."""

import json
import os
import re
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
    Project,
    known_libraries,
    package_name,
)
from hipship.registry import DEFAULT_FORMAT, FORMATS
from hipship.util import settings
from hipship.util.errors import BadInputError
from hipship.util.files import write_text
from hipship.util.templates import render_template

_CMAKE_MODULE = "HipshipFeature.cmake"
# The files that a new repository has before it has a project.
_NO_PROJECT_YET = re.compile(r"(?i)\.|readme|licen[cs]e|copying")
_SDKS = ("5.7", "6.4", "6.4-lt", "7.2")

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
    """Return one built-in SDK for each ROCm version that can have the project's libraries."""
    names = set(_SDKS)
    for library in project.libraries:
        names.intersection_update(library.sdks or _SDKS)
    if project.builds_with_torch:
        names.discard("5.7")  # Current PyTorch has no build for it.
    if "6.4" in names:
        names.discard("6.4-lt")
    return [name for name in _SDKS if name in names]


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
    packages = [package for library in project.libraries for package in library.debian]
    package_to_add = {}
    for feature in project.features:
        library = feature.library
        assert library
        # A package that only some SDKs have would cost the matrix the other SDKs.
        if feature.is_default and not library.sdks:
            packages += library.debian
        elif not _is_built_in(library.debian[0], _SDKS[-1:]):
            package_to_add[feature.name] = library.debian[0]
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
        packages=[name for name in dict.fromkeys(packages) if not _is_built_in(name, sdks)],
        package_to_add=package_to_add,
        likely_feature=re.sub(r"(?i).*?(use|with|enable)_", "", first_option, count=1).lower(),
        relative=partial(os.path.relpath, start=init.directory),
        toml=_toml,
    )


def _is_built_in(package: str, sdks: Sequence[str]) -> bool:
    return all(package in builtin_sdks()[name].packages for name in sdks)


def _toml(value: str | bool | list[str]) -> str:
    """Format a value as TOML, by way of JSON. A long list gets one item per line."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > 80 and isinstance(value, list):
        return "[\n" + "".join(f"  {_toml(item)},\n" for item in value) + "]"
    return text
