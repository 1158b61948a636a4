"""The committed pins cover what the repository takes from PyPI."""

import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hipship.config.loader import load_recipe
from hipship.formats.base import get_format
from hipship.registry import FORMATS
from support.command import REPOSITORY

CONSTRAINTS = REPOSITORY / "ci/constraints.txt"


def requirements():
    projects = REPOSITORY.glob("tests/integration/projects/*/pyproject.toml")
    for file in (REPOSITORY / "pyproject.toml", REPOSITORY / "gemm_core/pyproject.toml", *projects):
        tables = tomllib.loads(file.read_text())
        yield from tables["build-system"]["requires"]
        yield from tables["project"].get("dependencies", [])
        for extra in tables["project"].get("optional-dependencies", {}).values():
            yield from extra
    recipe = load_recipe(REPOSITORY / "recipes/gemm-core/hipship.toml")
    yield from recipe.config.test.requires
    for format_ in map(get_format, FORMATS):
        yield from format_.needs(recipe).python


@pytest.mark.parametrize("python", ["3.11.0", "3.12.0", "3.13.0", "3.14.0"])
def test_every_requirement_has_a_pin_that_meets_it(python):
    pins = {}
    for line in CONSTRAINTS.read_text().splitlines():
        if not line.startswith("#"):
            pin = Requirement(line)
            if not pin.marker or pin.marker.evaluate({"python_full_version": python}):
                pins[pin.name] = str(pin.specifier).removeprefix("==")
    for requirement in map(Requirement, requirements()):
        version = pins.get(canonicalize_name(requirement.name))
        assert version, f"{requirement} has no pin: run `make update-pins`"
        assert version in requirement.specifier


def test_no_file_of_pins_names_a_server():
    locks = REPOSITORY / "recipes/gemm-core", REPOSITORY / "tests/data/pythons"
    for file in (CONSTRAINTS, *(directory / "hipship.lock" for directory in locks)):
        assert "://" not in file.read_text()
