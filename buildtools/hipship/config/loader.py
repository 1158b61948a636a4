"""Finds and reads a recipe, and reports each mistake in it with its key and a fix."""

import os
import re
import tomllib
import typing
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Tag, ValidationError
from pydantic_core import ErrorDetails

from hipship.config.model import RECIPE_VERSION, RecipeFile
from hipship.config.sdks import SdkTable, builtin_sdks
from hipship.config.validation import Location, check_rules
from hipship.rocm.architectures import split_list
from hipship.util.errors import BadInputError, did_you_mean, unknown_name
from hipship.util.files import read_user_text

# What pydantic puts among the keys: `[key]`, and our names for the members of a union.
_TAG = re.compile(r"\[[a-z]+\]")
_EXPECTED = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a table",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "list_type": "a list",
    "model_type": "a table",
    "string_type": "text in quotes",
}


@dataclass(frozen=True)
class Recipe:
    """A validated recipe, and the paths that it names."""

    file: Path
    config: RecipeFile

    @property
    def directory(self) -> Path:
        return self.file.parent

    @property
    def is_fetched(self) -> bool:
        """Whether the source is downloaded. Then it is in the cache, and must not be changed."""
        return not isinstance(self.config.package.source, str)

    @cached_property
    def source(self) -> Path:
        """The source's directory. An archive or a git revision is fetched on first use."""
        source = self.config.package.source
        if isinstance(source, str):
            return self._path(source)
        from hipship.config.fetch import fetch_source  # Slow to import.

        return fetch_source(source, self.directory)

    @property
    def project(self) -> Path:
        """The directory of the project's pyproject.toml or CMakeLists.txt."""
        directory = self.source / self.config.package.subdirectory
        if why := _why_no_directory(directory):
            raise BadInputError(f"{self.file}: package.subdirectory: {why}")
        return directory

    @property
    def additions(self) -> dict[str, Path]:
        """The files that `package.add` copies into the source, keyed by their paths there."""
        return {
            os.path.normpath(f"{directory}/{Path(written).name}"): self._path(written)
            for directory, listed in self.config.package.add.items()
            for written in listed
        }

    @property
    def patches(self) -> Path | None:
        return self._path(self.config.package.patches) if self.config.package.patches else None

    @property
    def sdks(self) -> SdkTable:
        builtin = builtin_sdks()
        named = {name: builtin[name] for name in self.config.matrix.rocm if name in builtin}
        return builtin | named | self.config.sdk

    @property
    def matrix_sdks(self) -> list[str]:
        return parse_sdk_names(self.config.matrix.rocm, self.sdks)

    def _path(self, written: str) -> Path:
        return (self.directory / os.path.expanduser(written)).resolve()


def load_recipe(file: Path) -> Recipe:
    """Read a hipship.toml or a pyproject.toml. Raise one error for all its mistakes."""
    table = read_toml(file)
    prefix: Location = ()
    if file.name == "pyproject.toml":
        table, prefix = _tool_table(table) or {}, ("tool", "hipship")
    version = table.get("version") if isinstance(table, dict) else None
    if isinstance(version, int) and version > RECIPE_VERSION:
        raise BadInputError(
            f"{file}: recipe format {version} is newer than this hipship reads", "Upgrade hipship."
        )
    try:
        recipe = Recipe(file.absolute(), RecipeFile.model_validate(table))
        problems = _check_references(recipe)
    except ValidationError as error:
        problems = model_problems(RecipeFile, error)
    if problems:
        raise BadInputError(list_problems(file, problems, prefix))
    return recipe


def parse_sdk_names(values: Iterable[str], known: Collection[str]) -> list[str]:
    """Return the SDK names in lists such as `6.4,rocm7.2`, or raise ValueError."""
    names = []
    for word in split_list(values):
        name = word if word in known else word.lower().removeprefix("rocm").removeprefix("-")
        if name not in known:
            message = unknown_name("SDK", word, known)
            if re.fullmatch(r"\d+\.\d+", name):
                message += f' (To add it, write [sdk."{name}"] and rocm = "{name}" in the recipe.)'
            if "/" in name:
                message += (
                    " (For a ROCm in a directory, set ROCM_PATH to it and name the SDK local.)"
                )
            if name.startswith("cuda"):
                message += " (A CUDA toolkit is named by --cuda or matrix.cuda.)"
            raise ValueError(message)
        names.append(name)
    return list(dict.fromkeys(names))


def find_default_recipe(directory: Path) -> Path | None:
    """Return the directory's own recipe, or else the only one under its recipes/."""
    if own := recipe_in(directory):
        return own
    found = list(filter(None, map(recipe_in, sorted(directory.glob("recipes/*/")))))
    if len(found) > 1:
        names = ", ".join(str(file.parent.relative_to(directory)) for file in found)
        raise BadInputError(f"there are several recipes: {names}", "Name the one that you mean.")
    return found[0] if found else None


def find_recipe(argument: Path | None) -> Path:
    """Return the recipe's file for a command's argument: a file, a directory, a name or none."""
    if argument is None:
        found = find_default_recipe(Path.cwd())
    elif argument.is_file():
        found = argument
    else:
        found = recipe_in(argument) or recipe_in(Path("recipes") / argument)
    if found is None:
        others = [str(directory) for directory in Path("recipes").glob("*/")]
        hint = ""
        if argument and others:
            hint = f"; {did_you_mean(f'recipes/{argument.name}', others)}"
        raise BadInputError(
            f"no recipe in {argument or Path.cwd()}{hint}",
            "A recipe is a directory with hipship.toml, or with [tool.hipship] in pyproject.toml.",
        )
    return found


def recipe_in(directory: Path) -> Path | None:
    """Return a directory's hipship.toml, or its pyproject.toml if that has [tool.hipship]."""
    own, shared = directory / "hipship.toml", directory / "pyproject.toml"
    if own.is_file():
        return own
    return shared if shared.is_file() and _tool_table(read_toml(shared)) is not None else None


def _tool_table(pyproject: dict[str, Any]) -> Any:
    tools = pyproject.get("tool")
    return tools.get("hipship") if isinstance(tools, dict) else None


def read_toml(file: Path) -> dict[str, Any]:
    """Read a user's TOML file, with floats as text."""
    text = read_user_text(file)
    try:
        # Unquoted versions stay as typed: 7.10 is not 7.1.
        return tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        message = f"{file}: not valid TOML: {error}"
        if place := re.search(r"at line (\d+)", str(error)):
            line = text.split("\n")[int(place[1]) - 1]
            message += f": {line.strip()[:120]!r}"
        raise BadInputError(message) from error
    except RecursionError as error:
        raise BadInputError(f"{file}: nested too deeply") from error


def has_python(project: Path) -> bool:
    """Tell whether a project has a setup.py, or a pyproject.toml with more than tool settings."""
    file = project / "pyproject.toml"
    tables = read_toml(file).keys() if file.is_file() else set()
    return bool(tables & {"project", "build-system"}) or (project / "setup.py").is_file()


def _check_references(recipe: Recipe) -> list[tuple[Location, str]]:
    """Return the mistakes in what a recipe refers to: other keys, SDKs and paths."""
    problems = check_rules(recipe.config, recipe.sdks)
    try:
        parse_sdk_names(recipe.config.matrix.rocm, recipe.sdks)
    except ValueError as error:
        problems.append((("matrix", "rocm"), str(error)))
    source = None if recipe.is_fetched else recipe.source
    for key, directory in (("source", source), ("patches", recipe.patches)):
        if directory and (why := _why_no_directory(directory)):
            problems.append((("package", key), why))
    for path in recipe.additions.values():
        if not path.exists():
            problems.append((("package", "add"), f"{path} does not exist"))
    return problems


def _why_no_directory(directory: Path) -> str:
    if directory.is_dir():
        return ""
    siblings = [path.name for path in directory.parent.glob("[!.]*/")]
    hint = f"; {did_you_mean(directory.name, siblings)}" if siblings else ""
    return f"{directory} is not a directory{hint}"


def list_problems(
    file: Path, problems: Iterable[tuple[Location, str]], prefix: Location = ()
) -> str:
    """Return a line for each mistake in a TOML file, with its key."""
    return "\n".join(f"{file}: {_dotted((*prefix, *at))}: {why}" for at, why in problems)


def _dotted(location: Location) -> str:
    """Return the location of a validation error as a dotted TOML key, such as sdk."7.2".path."""
    keys = (key for key in location if isinstance(key, str) and not _TAG.fullmatch(key))
    return ".".join(key if re.fullmatch(r"[\w-]+", key) else f'"{key}"' for key in keys)


def model_problems(model: type[BaseModel], error: ValidationError) -> list[tuple[Location, str]]:
    """Turn a pydantic error into pairs of a key's path and a message in plain words."""
    problems = error.errors()
    # A mistyped key also leaves the right one missing, which is not a second mistake.
    mistyped_in = {item["loc"][:-1] for item in problems if item["type"] == "extra_forbidden"}
    return [
        (problem["loc"], _message(model, problem))
        for problem in problems
        if problem["type"] != "missing" or problem["loc"][:-1] not in mistyped_in
    ]


def _message(model: type[BaseModel], problem: ErrorDetails) -> str:
    kind, location, value = problem["type"], problem["loc"], problem["input"]
    if kind == "extra_forbidden":
        key = str(location[-1])
        if len(location) == 3 and location[0] == "sdk" and isinstance(value, dict):
            return f'a name with a dot needs quotes; did you mean [sdk."{location[1]}.{key}"]?'
        return unknown_name("key", key, _keys_at(model, location[:-1]))
    if kind == "missing":
        return "this key is required"
    if kind == "too_short":
        return "give at least one"
    if kind == "literal_error":
        choices = re.findall(r"[\w.-]+", problem["ctx"]["expected"].replace(" or ", " "))
        return f"{value!r} is not allowed; {did_you_mean(str(value), choices)}"
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, not {value!r}"
    return problem["msg"].removeprefix("Value error, ")


def _keys_at(model: type[BaseModel], location: Location) -> list[str]:
    """Return the keys allowed in the TOML table at this path of keys, for suggesting a fix."""
    section: Any = model
    for key in location:
        if typing.get_origin(section) in (dict, list):
            section = typing.get_args(section)[-1]
        elif _TAG.fullmatch(str(key)):
            members = typing.get_args(section)
            section = next(member for member in members if Tag(str(key)) in member.__metadata__)
        else:
            section = section.model_fields[str(key).replace("-", "_")].annotation
        if typing.get_origin(section) is typing.Annotated:
            section = typing.get_args(section)[0]
    return [field.alias for field in section.model_fields.values()]
