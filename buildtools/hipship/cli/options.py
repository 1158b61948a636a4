"""The arguments that several commands share, and their shell completion."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hipship.util import settings
from hipship.util import settings as network
from hipship.util.cache import Cache
from hipship.util.errors import HipshipError

# The values that a shell offers for flags. Every command loads this, so its imports are late.

if TYPE_CHECKING:
    from hipship.config.model import RecipeFile


def _recipe(context: typer.Context) -> "RecipeFile | None":
    """One that can't be read offers nothing of its own."""
    from hipship.config.loader import find_recipe, load_recipe

    # While a flag lacks its value, the words before it may be left unparsed.
    named = context.params.get("recipe") or next(iter(context.args), None)
    try:
        return load_recipe(find_recipe(Path(named) if named else None)).config
    except (HipshipError, OSError):
        return None


def sdks(context: typer.Context) -> list[str]:
    from hipship.config.sdks import builtin_sdks

    recipe = _recipe(context)
    return list(builtin_sdks() | (recipe.sdk if recipe else {}))


def features(context: typer.Context) -> list[str]:
    recipe = _recipe(context)
    return list(recipe.features) if recipe else []


def tiers(context: typer.Context) -> list[str]:
    from hipship.config.model import EVENT_TIERS

    recipe = _recipe(context)
    return list(dict.fromkeys([*EVENT_TIERS, *(recipe.tiers if recipe else ())]))


def archs() -> list[str]:
    from hipship.rocm.architectures import known_archs

    return list(known_archs())


def formats() -> list[str]:
    from hipship.registry import FORMATS

    return list(FORMATS)


def executors() -> list[str]:
    from hipship.executors.base import EXECUTORS

    return list(EXECUTORS)


# The arguments that several commands share.

if TYPE_CHECKING:
    from hipship.plan.selection import Selection


def path(text: str | Path) -> Path:
    """An unset variable in a CI script must not mean this folder, with whatever is left in it."""
    if text == "":
        raise typer.BadParameter("it is empty")
    return Path(text)


RecipeArgument = Annotated[
    Path | None,
    typer.Argument(
        help="A folder with hipship.toml. Default: this folder, else the only one in recipes/.",
        metavar="RECIPE",
        show_default=False,
    ),
]
Rocm = Annotated[
    list[str] | None,
    typer.Option("--rocm", metavar="V", autocompletion=sdks, help="An SDK. Repeats."),
]
Cuda = Annotated[
    list[str] | None,
    typer.Option(
        "--cuda", metavar="V", help="A CUDA toolkit of this machine, such as 13. Repeats."
    ),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        "--only",
        metavar="SDK",
        autocompletion=sdks,
        help="Keep this SDK's cells, and add none. Repeats.",
    ),
]
Axes = Annotated[
    list[str] | None,
    typer.Option(
        "--axis", metavar="NAME=V", help="A value of an axis, such as python=3.12. Repeats."
    ),
]
Tier = Annotated[
    str | None,
    typer.Option("--tier", metavar="NAME", autocompletion=tiers, help="One of the recipe's tiers."),
]
Executor = Annotated[
    str,
    typer.Option(
        "--executor",
        metavar="local|slurm",
        autocompletion=executors,
        help="Where cells run.",
    ),
]
Arch = Annotated[
    list[str] | None,
    typer.Option(
        "--arch",
        metavar="A",
        autocompletion=archs,
        help="An architecture, family or list of them. Repeats.",
    ),
]
Formats = Annotated[
    list[str] | None,
    typer.Option(
        "--format",
        metavar="F",
        autocompletion=formats,
        help="A package format. Repeats.",
    ),
]
With = Annotated[
    list[str] | None,
    typer.Option("--with", metavar="F", autocompletion=features, help="A feature that must be on."),
]
Without = Annotated[
    list[str] | None,
    typer.Option("--without", metavar="F", autocompletion=features, help="A feature to turn off."),
]
Output = Annotated[
    Path, typer.Option("--output", metavar="DIR", parser=path, help="Where artifacts go.")
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        "-j",
        min=1,
        metavar="N",
        help="Compiler processes across all cells. Default: by cores and free memory.",
    ),
]
Offline = Annotated[
    bool,
    typer.Option(
        "--offline",
        callback=lambda wanted: network.go_offline() if wanted else None,
        help="Download nothing: what the cache lacks is an error.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]

DEFAULT_OUTPUT = Path("dist")


def open_cache() -> Cache:
    return Cache(settings.cache_directory())


def read_selection(
    recipe: Path | None,
    rocm: list[str] | None = None,
    arch: list[str] | None = None,
    formats: list[str] | None = None,
    enable: list[str] | None = None,
    disable: list[str] | None = None,
    cuda: list[str] | None = None,
    tier: str | None = None,
    only: list[str] | None = None,
    axes: list[str] | None = None,
) -> "Selection":
    # The recipe's model is slow to import, and some commands read no recipe.
    from hipship.config.loader import find_recipe, load_recipe
    from hipship.plan.selection import select

    return select(
        load_recipe(find_recipe(recipe)),
        rocm=rocm or (),
        arch=arch or (),
        formats=formats or (),
        enable=enable or (),
        disable=disable or (),
        cuda=cuda or (),
        tier=tier,
        only=only or (),
        axes=axes or (),
    )
