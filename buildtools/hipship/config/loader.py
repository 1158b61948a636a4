"""Finding a recipe and reading it."""

import os
import re
import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from hipship.config import validation
from hipship.config.model import RECIPE_VERSION, RecipeFile
from hipship.config.sdks import SdkSpec, builtin_sdks
from hipship.config.validation import check_rules
from hipship.rocm.architectures import split_list
from hipship.util.errors import BadInputError, did_you_mean, unknown
from hipship.util.files import read_user_text


@dataclass(frozen=True)
class Recipe:
    file: Path
    config: RecipeFile

    @property
    def directory(self) -> Path:
        return self.file.parent

    @property
    def is_fetched(self) -> bool:
        """Then the source lies in the cache, and nothing may change it."""
        return not isinstance(self.config.package.source, str)

    @cached_property
    def source(self) -> Path:
        """An archive or a git revision is fetched on first use."""
        source = self.config.package.source
        if isinstance(source, str):
            return self._path(source)
        from hipship.config.fetch import fetch_source  # Slow to import.

        return fetch_source(source, self.directory)

    @property
    def project(self) -> Path:
        """The folder of the project's pyproject.toml or CMakeLists.txt."""
        directory = self.source / self.config.package.subdirectory
        if why := _why_no_directory(directory):
            raise BadInputError(f"{self.file}: package.subdirectory: {why}")
        return directory

    @property
    def additions(self) -> dict[str, Path]:
        """By their names in the source."""
        return {
            os.path.normpath(f"{directory}/{Path(written).name}"): self._path(written)
            for directory, listed in self.config.package.add.items()
            for written in listed
        }

    @property
    def patches(self) -> Path | None:
        return self._path(self.config.package.patches) if self.config.package.patches else None

    @property
    def sdks(self) -> dict[str, SdkSpec]:
        return builtin_sdks() | self.config.sdk

    @property
    def matrix_sdks(self) -> list[str]:
        return parse_sdk_names(self.config.matrix.rocm, self.sdks)

    def _path(self, written: str) -> Path:
        return (self.directory / os.path.expanduser(written)).resolve()


def parse_sdk_names(values: Iterable[str], known: Collection[str]) -> list[str]:
    """Also takes a name as cells and folders spell it: `rocm7.2`. Raises ValueError."""
    names = []
    for word in split_list(values):
        name = word if word in known else word.lower().removeprefix("rocm").removeprefix("-")
        if name not in known:
            message = unknown("SDK", word, known)
            if re.fullmatch(r"\d+\.\d+", name):
                message += f' (To add it, write [sdk."{name}"] and rocm = "{name}" in the recipe.)'
            if "/" in name:
                message += " (For a ROCm in a folder, set ROCM_PATH to it and name the SDK local.)"
            if name.startswith("cuda"):
                message += " (A CUDA toolkit is named by --cuda or matrix.cuda.)"
            raise ValueError(message)
        names.append(name)
    return list(dict.fromkeys(names))


def find_default_recipe(directory: Path) -> Path | None:
    """The folder's own recipe, else the only one under its recipes/."""
    if own := recipe_in(directory):
        return own
    found = list(filter(None, map(recipe_in, sorted(directory.glob("recipes/*/")))))
    if len(found) > 1:
        names = ", ".join(str(file.parent.relative_to(directory)) for file in found)
        raise BadInputError(f"there are several recipes: {names}", "Name the one that you mean.")
    return found[0] if found else None


def find_recipe(argument: Path | None) -> Path:
    if argument is None:
        found = find_default_recipe(Path.cwd())
    elif argument.is_file():
        found = argument
    else:
        found = recipe_in(argument) or recipe_in(Path("recipes") / argument)
    if found is None:
        others = [str(directory) for directory in Path("recipes").glob("*/")]
        hint = (
            f"; {did_you_mean(f'recipes/{argument.name}', others)}" if argument and others else ""
        )
        raise BadInputError(
            f"no recipe in {argument or Path.cwd()}{hint}",
            "A recipe is a folder with hipship.toml, or with [tool.hipship] in pyproject.toml.",
        )
    return found


def recipe_in(directory: Path) -> Path | None:
    own, shared = directory / "hipship.toml", directory / "pyproject.toml"
    if own.is_file():
        return own
    return shared if shared.is_file() and _tool_table(read_toml(shared)) is not None else None


def _tool_table(pyproject: dict[str, Any]) -> Any:
    tools = pyproject.get("tool")
    return tools.get("hipship") if isinstance(tools, dict) else None


def read_toml(file: Path) -> dict[str, Any]:
    text = read_user_text(file)
    try:
        # Unquoted versions stay as typed: 7.10 is not 7.1.
        return tomllib.loads(text, parse_float=str)
    except tomllib.TOMLDecodeError as error:
        place = re.search(r"at line (\d+)", str(error))
        line = f": {text.split(chr(10))[int(place[1]) - 1].strip()[:120]!r}" if place else ""
        raise BadInputError(f"{file}: not valid TOML: {error}{line}") from error
    except RecursionError as error:
        raise BadInputError(f"{file}: nested too deeply") from error


def has_python(project: Path) -> bool:
    """Return whether a Python back end builds the project. Settings of tools don't count."""
    file = project / "pyproject.toml"
    tables = read_toml(file).keys() if file.is_file() else set()
    return bool(tables & {"project", "build-system"}) or (project / "setup.py").is_file()


def load_recipe(file: Path) -> Recipe:
    table = read_toml(file)
    prefix: validation.Location = ()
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
        problems = validation.describe(RecipeFile, error)
    if problems:
        raise BadInputError(
            "\n".join(f"{file}: {validation.dotted((*prefix, *at))}: {why}" for at, why in problems)
        )
    return recipe


def _check_references(recipe: Recipe) -> list[tuple[validation.Location, str]]:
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
    return f"{directory} is not a folder{hint}"
