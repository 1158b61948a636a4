"""Reads a project's pyproject.toml, setup.py and setup.cfg without running them."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hipship.config.fields import check_requirement
from hipship.config.loader import Recipe, read_toml
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text

VERSION_FILES = ("VERSION", "VERSION.txt", "version.txt")
_VERSION_MODULES = ("__about__.py", "_version.py", "__version__.py", "version.py", "__init__.py")


def read_setup(script: Path) -> tuple[dict[str, object], set[str]]:
    """Return the literal arguments of a setup.py's setup() call, and the modules it imports."""
    try:
        nodes = list(ast.walk(ast.parse(read_user_text(script)))) if script.is_file() else []
    except (SyntaxError, ValueError, RecursionError):
        nodes = []
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    variables = {ast.unparse(node.targets[0]): node.value for node in assignments}
    expressions: list[tuple[object, ast.expr]] = []
    imports = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            imports |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            imports.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup":
            for keyword in node.keywords:
                value = variables.get(ast.unparse(keyword.value), keyword.value)
                if keyword.arg is None and isinstance(value, ast.Dict):  # setup(**arguments)
                    names = [getattr(key, "value", None) for key in value.keys]
                    expressions += zip(names, value.values, strict=True)
                else:
                    expressions.append((keyword.arg, value))
    arguments: dict[str, object] = {}
    for name, expression in expressions:
        with suppress(ValueError, TypeError):
            arguments[str(name)] = ast.literal_eval(expression)
    return arguments, imports


def requirements_of(recipe: Recipe, table: str, key: str) -> list[str]:
    """Return the requirements at `table.key` in the project's pyproject.toml, [] if absent."""
    file = recipe.project / "pyproject.toml"
    try:
        listed = read_toml(file).get(table, {}).get(key, []) if file.exists() else []
        return list(map(check_requirement, listed))
    except (AttributeError, TypeError, ValueError) as error:
        raise BadInputError(f"{file}: {table}.{key} must list requirements: {error}") from error


def packaging_text(project: Path) -> str:
    files = (project / name for name in ("pyproject.toml", "setup.py", "setup.cfg"))
    return "\n".join(read_user_text(file) for file in files if file.is_file())


def dynamic_version_files(project: Path) -> Iterator[str]:
    """Yield the files from which the project's build back end may take a dynamic version."""
    code = packaging_text(project)
    yield "setup.cfg"
    for name in VERSION_FILES:
        if re.search(rf"""(?m)["'/: ]{name}(["']|$)""", code):
            yield name
    words = set(re.findall(r"\w+", code.replace("-", "_")))
    for module in _VERSION_MODULES:
        for parent in (".", "src", "python"):
            for file in sorted(project.glob(f"{parent}/*/{module}")):
                if file.parent.name in words:
                    yield str(file.relative_to(project))
    if "CMakeLists.txt" in code:
        yield "CMakeLists.txt"


def scm_settings(project: Path) -> dict[str, Any]:
    """Return the project's setuptools-scm settings, with hatch-vcs's translated to match."""
    file = project / "pyproject.toml"
    tools = table_at(read_toml(file), "tool") if file.is_file() else {}
    hatch, scm = table_at(tools, "hatch", "version"), table_at(tools, "setuptools_scm")
    return {
        "tag_regex": hatch.get("tag-pattern"),
        **table_at(read_setup(project / "setup.py")[0], "use_scm_version"),
        **table_at(hatch, "raw-options"),
        **scm,
        **{f"git_{key}": value for key, value in table_at(scm, "scm", "git").items()},
    }


def table_at(table: dict[str, Any], *keys: str) -> dict[str, Any]:
    for key in keys:
        inner = table.get(key)
        table = inner if isinstance(inner, dict) else {}
    return table
