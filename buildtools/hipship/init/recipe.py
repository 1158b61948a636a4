"""The recipe that a project starts with: short, and with the reason for each guess."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.config.sdks import builtin_sdks
from hipship.init.project import DetectedFeature, Project, names_torch
from hipship.init.scan import UNKNOWN_LICENCE


@dataclass
class RecipeChoices:
    directory: Path
    rocm: list[str]
    archs: list[str]
    formats: list[str]
    # For each format that is left out, what it takes.
    later: dict[str, str] = field(default_factory=dict)
    # What the project's own debian/ asks for.
    debian_packages: list[str] = field(default_factory=list)
    patches: Path | None = None


def recipe_text(project: Project, choices: RecipeChoices) -> str:
    parts = [
        [
            "# `hipship matrix` lists the cells, and `hipship build` makes and proves them.",
            "version = 1",
        ],
        ["[package]", *_package(project, choices)],
        ["[matrix]", *_matrix(project, choices)],
        ["[build]", *_build(project, choices)],
        [
            "[build.definitions]",
            *(
                f"{_line(name, value)}  # {why}"
                for name, (value, why) in project.definitions.items()
            ),
        ],
        *_features(project),
        ["[test]", *_test(project)],
    ]
    kept = (lines for lines in parts if len(lines) > 1)
    return "\n".join("".join(f"{line}\n" for line in lines) for lines in kept)


def _line(key: str, value: str | bool | Sequence[str] | Mapping[str, str]) -> str:
    """JSON's strings and lists are TOML's too."""
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > 80 and isinstance(value, list):
        items = (f"  {json.dumps(each, ensure_ascii=False)},\n" for each in value)
        text = f"[\n{''.join(items)}]"
    return f"{key} = {text}"


def _package(project: Project, choices: RecipeChoices) -> Iterator[str]:
    yield _line("name", project.name)
    if project.source != choices.directory:
        yield _line("source", os.path.relpath(project.source, choices.directory))
    if project.source != project.directory:
        yield f"{_line('subdirectory', project.subdirectory)}  # the build uses files beside it"
    if choices.patches:
        yield _line("patches", os.path.relpath(choices.patches, choices.directory))
    if project.version_from:
        yield f"{_line('version-from', project.version_from)}  # for every format"
    if project.version_from and not project.has_version:
        yield f"{_line('version', project.version)}  # until the first git tag"
    if not project.has_python and project.summary:
        yield _line("summary", project.summary)
    if not project.has_python and project.license != UNKNOWN_LICENCE:
        yield _line("license", project.license)


def _matrix(project: Project, choices: RecipeChoices) -> Iterator[str]:
    yield _line("rocm", choices.rocm)
    yield f"{_line('archs', choices.archs)}  # an SDK leaves out those that it lacks"
    yield _line("formats", choices.formats)
    yield from (f"# {name}: {why}" for name, why in choices.later.items())
    if project.builds_with_torch:
        yield 'python = ["3.12"]'
        yield '# torch = ["2.9"]  # a wheel for each; without this, for the newest of the index'
    elif project.has_python:
        yield """# python = ["3.12", "3.13"]  # a wheel for each; without this, for the SDK's"""


def _build(project: Project, choices: RecipeChoices) -> Iterator[str]:
    optional = (each.library for each in project.features if _gets_its_packages(each))
    libraries = [*project.libraries, *filter(None, optional)]
    wanted = [*(name for each in libraries for name in each.debian), *choices.debian_packages]
    if packages := [name for name in dict.fromkeys(wanted) if not _is_built_in(name, choices.rocm)]:
        yield "# Debian packages to add to each SDK."
        yield _line("packages", packages)
    if external := [each.links for each in project.libraries if each.links and not each.is_rocm]:
        yield f"{_line('external-libraries', external)}  # a wheel takes the machine's"
    if project.undeclared_requires:
        yield f"{_line('requires', project.undeclared_requires)}  # setup.py uses these"
    if project.builds_with_torch or names_torch(
        project.python_dependencies + project.undeclared_dependencies
    ):
        yield "# Fill this in: PyPI's PyTorch is for CUDA. PyTorch's own site gives the index for"
        yield "# ROCm on its page for installing, after --index-url. Write {rocm} for the version."
        yield '# indexes.torch = "https://example.org/whl/rocm{rocm}"'
    if project.has_cmake and project.has_python and not project.back_end_runs_cmake:
        yield "# Python's back end doesn't run CMake, and packs what these leave in the source."
        configure = 'cmake -B "$HIPSHIP_BUILD_DIR" -G Ninja -DCMAKE_BUILD_TYPE=Release'
        yield _line("before-wheel", [configure, 'cmake --build "$HIPSHIP_BUILD_DIR"'])
    if not (project.has_cmake or project.has_python):
        yield "# The wheel holds what these put in $HIPSHIP_PREFIX."
        commands = [
            'make -j "$MAX_JOBS"',
            'make install PREFIX="$HIPSHIP_PREFIX" prefix="$HIPSHIP_PREFIX"',
        ]
        yield _line("before-wheel", commands)


def _gets_its_packages(feature: DetectedFeature) -> bool:
    """Not if that would cost the matrix an SDK."""
    return feature.is_default and not (feature.library and feature.library.sdks)


def _is_built_in(package: str, sdks: list[str]) -> bool:
    return all(package in builtin_sdks()[name].packages for name in sdks)


def _features(project: Project) -> Iterator[list[str]]:
    for feature in project.features:
        library = feature.library
        assert library
        lines = [f"[features.{feature.name}]", 'mode = "auto"  # on wherever the SDK has it']
        if not (_gets_its_packages(feature) or _is_built_in(library.debian[0], ["7.2"])):
            lines[-1] += f": add {library.debian[0]} to build.packages"
        lines += [_line("option", feature.option), _line("needs", library.name)]
        yield [*lines, f'proof = {{ links = "{library.links}" }}']
    if project.other_options:
        option, *others = project.other_options
        name = re.sub(r"(?i).*?(use|with|enable)_", "", option, count=1).lower()
        yield [
            "# This looks like a feature. To make it one, say what proves it.",
            *(
                [f"# So do {', '.join(others[:8])}{' and more' * (len(others) > 8)}."]
                if others
                else []
            ),
            f"# [features.{name}]",
            f"# {_line('option', option)}",
            f'# proof = {{ links = "lib{name}.so" }}  # or symbol, file or command',
        ]


def _test(project: Project) -> Iterator[str]:
    if project.undeclared_dependencies:
        yield _line("requires", project.undeclared_dependencies)
    yield from (_line(key, command) for key, command in project.tests.items())
    if not project.tests:
        yield "# `hipship test` installs the packages and loads each library. To run more:"
        if project.has_python:
            yield '# command = "pytest {source}/tests"  # with "pytest" in test.requires'
        else:
            yield '# command = "sh {source}/tests/run.sh"'
