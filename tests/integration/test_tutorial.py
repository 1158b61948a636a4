"""Follows the tutorial and the guides that build something, command by command."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support.checkouts import git
from support.command import ON_THE_HOST
from support.console import follow
from support.patching import GIT_ENVIRONMENT, diff, write_series

PROJECTS = Path(__file__).parent / "projects"


@pytest.fixture
def environment(new_cache):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return {**os.environ, **ON_THE_HOST, "PATH": path, "HIPSHIP_CACHE": str(new_cache())}


def copy_without_recipe(name, destination):
    """Copy a test project as it would be before its owner has used hipship."""
    shutil.copytree(PROJECTS / name, destination)
    pyproject = destination / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().partition("[tool.hipship]")[0])
    return destination


def test_the_tutorial_prints_what_it_shows(environment, tmp_path):
    follow("tutorial.md", tmp_path, environment)


def test_the_wheel_guide_prints_what_it_shows(environment, tmp_path):
    copy_without_recipe("built_for", tmp_path / "built-for")
    follow("guides/wheels.md", tmp_path, environment)


def test_the_packaging_guide_prints_what_it_shows(environment, tmp_path):
    not_upstream = shutil.ignore_patterns("*.py", "pyproject.toml")
    project = shutil.copytree(PROJECTS / "scale", tmp_path / "scale-1.0", ignore=not_upstream)
    header = (project / "src/factor.hpp").read_text()
    patch = "Description: Scale by four\nAuthor: Packager <packager@example.org>\n"
    patch += diff("src/factor.hpp", header, header.replace("3.25f", "4.0f"))
    write_series(project / "debian/patches", {"factor.patch": patch})
    follow("guides/packaging.md", tmp_path, environment)


def test_the_ci_guide_prints_what_it_shows(environment, tmp_path):
    git(copy_without_recipe("scale", tmp_path / "scale"), "init", "--quiet")
    follow("guides/ci.md", tmp_path, environment | GIT_ENVIRONMENT)
