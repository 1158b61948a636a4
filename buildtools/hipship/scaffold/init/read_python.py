"""What a project's pyproject.toml and setup.py say about it. Nothing is run."""

import re
from contextlib import suppress
from typing import Any

from hipship.base.files import read_user_text
from hipship.recipe.fields import check_requirement
from hipship.recipe.loader import has_python, read_toml
from hipship.recipe.setup_py import read_setup
from hipship.scaffold.init.project import Project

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
