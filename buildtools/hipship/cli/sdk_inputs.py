"""The arguments of the `sdk` commands, and the SDKs that they name."""

from pathlib import Path
from typing import Annotated

import typer

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.cli import completion, options
from hipship.matrix.selection import parse_flag
from hipship.recipe.loader import (
    Recipe,
    find_default_recipe,
    find_recipe,
    load_recipe,
    parse_sdk_names,
)
from hipship.recipe.sdks import builtin_sdks
from hipship.sdk.installed import Sdk
from hipship.sdk.inventory import (
    cached_directories,
    id_of,
    names_of,
    use_cached,
)
from hipship.sdk.toolbox import SdkRequest

Names = Annotated[
    list[str], typer.Argument(metavar="V", help="Names of SDKs.", autocompletion=completion.sdks)
]
Name = Annotated[
    str,
    typer.Argument(
        metavar="V", help="An SDK's name, or its id from `list`.", autocompletion=completion.sdks
    ),
]
RecipeOption = Annotated[
    Path | None,
    typer.Option("--recipe", help="The recipe whose SDKs, packages and lock apply, if any."),
]


def one_sdk(word: str, recipe: Recipe | None, provider: str = "") -> Sdk:
    cache = options.open_cache()
    cached = {name for directory in cached_directories(cache) for name in names_of(directory)}
    specs = recipe.sdks if recipe else builtin_sdks()
    name, *others = parse_flag(
        "SDK", [word], lambda names: parse_sdk_names(names, {*specs, *cached})
    )
    if others:
        raise BadInputError(f"this command takes one SDK, not {word!r}")
    directories = cached_directories(cache, name)
    sdk = None if name in specs else use_cached(cache, directories[0])
    if provider not in ("", actual := (sdk or specs[name]).provider):
        raise BadInputError(f"SDK {name} is of the {actual} provider, and this takes {provider}'s")
    sdk = sdk or SdkRequest.of(recipe, name).install(cache).sdk
    if not (recipe and name in specs) and len(ids := cached_directories(cache, name)) > 1:
        rest = ", ".join(names_of(each)[1] for each in ids if names_of(each)[1] != id_of(sdk))
        progress.note(f"taking SDK {id_of(sdk)}; to take another, name its id or a recipe: {rest}")
    return sdk


def recipe_of(argument: Path | None, *, may_be_ambiguous: bool = False) -> Recipe | None:
    if argument:
        return load_recipe(find_recipe(argument))
    try:
        default = find_default_recipe(Path.cwd())
    except BadInputError:
        if may_be_ambiguous:
            return None
        raise
    return load_recipe(default) if default else None


def sdk_names(values: list[str], recipe: Recipe | None) -> list[str]:
    known = recipe.sdks if recipe else builtin_sdks()
    return parse_flag("SDK", values, lambda names: parse_sdk_names(names, known))
