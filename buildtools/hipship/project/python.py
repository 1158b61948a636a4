"""Reads a project's pyproject.toml and setup.py without running them."""

import ast
from contextlib import suppress
from pathlib import Path

from hipship.config.fields import check_requirement
from hipship.config.loader import Recipe, read_toml
from hipship.util.errors import BadInputError
from hipship.util.files import read_user_text

# Reading a setup.py without running it.


def read_setup(script: Path) -> tuple[dict[str, object], set[str]]:
    """The arguments of setup() that are spelled out, and the modules that it imports."""
    try:
        nodes = list(ast.walk(ast.parse(read_user_text(script)))) if script.is_file() else []
    except (SyntaxError, ValueError, RecursionError):
        nodes = []
    named = {
        ast.unparse(node.targets[0]): node.value for node in nodes if isinstance(node, ast.Assign)
    }
    arguments: dict[str, object] = {}
    imports = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            imports |= {each.name.partition(".")[0] for each in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            imports.add(node.module.partition(".")[0])
        elif isinstance(node, ast.Call) and ast.unparse(node.func).split(".")[-1] == "setup":
            for keyword in node.keywords:
                value = named.get(ast.unparse(keyword.value), keyword.value)
                pairs = [(keyword.arg, value)]
                if keyword.arg is None and isinstance(value, ast.Dict):
                    pairs = [
                        (getattr(k, "value", None), v)
                        for k, v in zip(value.keys, value.values, strict=True)
                    ]
                for name, each in pairs:
                    with suppress(ValueError, TypeError):
                        arguments[str(name)] = ast.literal_eval(each)
    return arguments, imports


# What a project's Python packaging asks for.


def requirements_of(recipe: Recipe, table: str, key: str) -> list[str]:
    """A list of requirements from the project's pyproject.toml, if it has them."""
    file = recipe.project / "pyproject.toml"
    try:
        listed = read_toml(file).get(table, {}).get(key, []) if file.exists() else []
        return list(map(check_requirement, listed))
    except (AttributeError, TypeError, ValueError) as error:
        raise BadInputError(f"{file}: {table}.{key} is no list of requirements: {error}") from error
