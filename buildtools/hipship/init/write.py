"""Deciding which files a project gets, and writing those that are not there."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from hipship.config.loader import load_recipe, recipe_in
from hipship.init.packaging import (
    TEMPLATES,
    build_dependencies,
    conan_files,
    debian_files,
    python_packages,
    render,
    rpm_files,
)
from hipship.init.project import DetectedFeature, Project, known_libraries, package_name
from hipship.init.recipe import RecipeChoices, recipe_text
from hipship.init.scan import survey
from hipship.util import settings
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text, write_text

MODULE = "cmake/HipshipFeature.cmake"
# What a new repository has before it has a project.
_NO_PROJECT_YET = re.compile(r"(?i)\.|readme|licen[cs]e|copying")


@dataclass
class InitResult:
    written: list[Path] = field(default_factory=list)
    kept: list[Path] = field(default_factory=list)
    project: Project | None = None

    def add(self, directory: Path, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            file = directory / name
            if os.path.lexists(file):
                self.kept.append(file)
                continue
            file.parent.mkdir(parents=True, exist_ok=True)
            write_text(file, text)
            if text.startswith("#!"):
                file.chmod(file.stat().st_mode | (file.stat().st_mode & 0o444) >> 2)
            self.written.append(file)


def add_cmake_module(directory: Path) -> InitResult:
    outcome = InitResult()
    outcome.add(
        directory, {MODULE: (TEMPLATES / "HipshipFeature.cmake").read_text(encoding="utf-8")}
    )
    return outcome


def initialise(
    directory: Path,
    output: Path,
    *,
    name: str | None,
    rocm: Sequence[str],
    archs: Sequence[str],
    formats: Sequence[str],
) -> InitResult:
    for each in (directory, output):
        if each.exists() and not each.is_dir():
            raise BadInputError(f"{each} is not a folder")
    outcome, tests = InitResult(), {}
    if all(_NO_PROJECT_YET.match(each.name) for each in directory.glob("*")):
        name = package_name(name or directory.name)
        outcome = _start_project(directory, name)
        about = f"{name} --about"
        tests = {"command": f"{about} | grep rocBLAS", "describe": about, "gpu-command": name}
    outcome.project = project = survey(directory, name)
    project.tests = tests
    choices = RecipeChoices(output, list(rocm or _sdks(project)), list(archs), ["wheel"])
    if recipe := recipe_in(output):
        _follow(recipe, project, choices)
    epoch = settings.source_date_epoch()
    now = datetime.now(UTC) if epoch is None else datetime.fromtimestamp(epoch, UTC)
    files = _packaging(project, choices, now, outcome)
    if formats:
        choices.formats, choices.later = list(formats), {}
    if "deb" not in choices.formats:
        choices.debian_packages = []
    if recipe:
        outcome.kept.insert(0, recipe)
    else:
        outcome.add(output, {"hipship.toml": recipe_text(project, choices)})
    outcome.add(output, files)
    return outcome


def _start_project(directory: Path, name: str) -> InitResult:
    symbol = re.sub(r"^(?=\d)", "gpu_", name.replace("-", "_"))
    values = {"name": name, "symbol": symbol, "macro": symbol.upper()}
    templates = {
        "CMakeLists.txt": "CMakeLists.txt",
        f"include/{symbol}.h": "header.h",
        "src/axpy.hip": "axpy.hip",
        "src/main.cpp": "main.cpp",
        "cmake/rocblas_probe.cpp": "rocblas_probe.cpp",
        ".gitignore": "gitignore",
    }
    outcome = add_cmake_module(directory)
    outcome.add(
        directory, {name: render(f"starter/{each}", **values) for name, each in templates.items()}
    )
    return outcome


def _sdks(project: Project) -> list[str]:
    names = [
        name
        for name in ("5.7", "6.4", "6.4-lt", "7.2")
        if all(name in (library.sdks or [name]) for library in project.libraries)
    ]
    # Current PyTorch has no build for ROCm 5.7.
    unwanted = ["5.7"] * project.builds_with_torch + ["6.4-lt"] * ("6.4" in names)
    return [name for name in names if name not in unwanted]


def _follow(file: Path, project: Project, choices: RecipeChoices) -> None:
    """Packaging that is added to a recipe must have that recipe's switches."""
    config = load_recipe(file).config
    project.name, choices.archs = package_name(config.package.name), config.matrix.archs
    project.features = [
        DetectedFeature(
            name, each.option, known_libraries().get(str(each.needs).lower()), each.mode != "off"
        )
        for name, each in config.features.items()
    ]


def _packaging(
    project: Project, choices: RecipeChoices, now: datetime, outcome: InitResult
) -> dict[str, str]:
    """Packaging that exists is kept whole. Fills in the formats that will build as they are."""
    files: dict[str, str] = {}

    def existing(pattern: str) -> Path | None:
        places = (choices.directory, project.source)
        found = next((each for place in places for each in sorted(place.glob(pattern))), None)
        outcome.kept += [found] if found else []
        return found

    def offer(name: str, condition: str) -> None:
        if condition:
            choices.later[name] = condition
        else:
            choices.formats.append(name)

    untried = "" if project.stands_alone else "its files are a start: check them, and add it"
    if debian := existing("debian/"):
        series = debian / "patches/series"
        if series.is_file() and re.search(r"(?m)^\s*[^#\s]", read_user_text(series)):
            choices.patches = series.parent
        choices.debian_packages = build_dependencies(debian)
        offer("deb", "")
    else:
        files |= debian_files(project, choices.archs, now)
        choices.debian_packages = python_packages(project) if untried and project.has_python else []
        wanted = f"add it, and to build.packages {', '.join(choices.debian_packages)}"
        offer("deb", untried and (wanted if project.has_python else untried))
    if existing("*.spec"):
        offer("rpm", "add it once the SDKs have what the spec's BuildRequires name")
    else:
        files |= rpm_files(project, choices.archs, now)
        offer(
            "rpm", untried and ("its spec needs Fedora's macros" if project.has_python else untried)
        )
    if existing("conanfile.*"):
        offer("conan", "add it once conanfile.py has the options rocm and gpu_targets")
    elif project.has_cmake:
        files |= conan_files(project, choices.archs, choices.directory)
        offer("conan", untried)
    return files
