"""The arguments that several commands share, and their shell completion."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hipship.util import settings
from hipship.util.cache import Cache
from hipship.util.errors import HipshipError

# Every command loads this module, and the recipe's model is slow to import. So imports are late.
if TYPE_CHECKING:
    from hipship.config.model import RecipeFile
    from hipship.plan.selection import Selection

DEFAULT_OUTPUT = Path("dist")


def _recipe(context: typer.Context) -> "RecipeFile | None":
    """Return the recipe on the command line that is being completed, if it can be read."""
    from hipship.config.loader import find_recipe, load_recipe

    # While a flag lacks its value, the words before it may be left unparsed.
    named = context.params.get("recipe") or next(iter(context.args), None)
    try:
        return load_recipe(find_recipe(Path(named) if named else None)).config
    except (HipshipError, OSError):
        return None


def sdks(context: typer.Context) -> list[str]:
    """Return the names of SDKs, for shell completion."""
    from hipship.config.sdks import builtin_sdks

    recipe = _recipe(context)
    return list(builtin_sdks() | (recipe.sdk if recipe else {}))


def _complete_features(context: typer.Context) -> list[str]:
    recipe = _recipe(context)
    return list(recipe.features) if recipe else []


def _complete_tiers(context: typer.Context) -> list[str]:
    from hipship.config.model import EVENT_TIERS

    recipe = _recipe(context)
    return list(dict.fromkeys([*EVENT_TIERS, *(recipe.tiers if recipe else ())]))


def _complete_archs() -> list[str]:
    from hipship.rocm.architectures import known_archs

    return list(known_archs())


def _complete_formats() -> list[str]:
    from hipship.registry import FORMATS

    return list(FORMATS)


def _complete_executors() -> list[str]:
    from hipship.executors.base import EXECUTORS

    return list(EXECUTORS)


def path(text: str | Path) -> Path:
    """Parse a path. An empty one is refused: an unset variable in a script must not mean `.`."""
    if text == "":
        raise typer.BadParameter("it is empty")
    return Path(text)


RecipeArgument = Annotated[
    Path | None,
    typer.Argument(
        help="A directory with hipship.toml. Default: this one, or else the only one in recipes/.",
        metavar="RECIPE",
        show_default=False,
    ),
]
Rocm = Annotated[
    list[str] | None,
    typer.Option(
        "--rocm",
        metavar="V",
        autocompletion=sdks,
        help="Use this SDK, such as 7.2, in place of the matrix's. Repeatable.",
    ),
]
Cuda = Annotated[
    list[str] | None,
    typer.Option(
        "--cuda", metavar="V", help="Use this machine's CUDA toolkit, such as 13. Repeatable."
    ),
]
Only = Annotated[
    list[str] | None,
    typer.Option(
        "--only",
        metavar="SDK",
        autocompletion=sdks,
        help="Keep only this SDK's cells of the matrix. Repeatable.",
    ),
]
Axes = Annotated[
    list[str] | None,
    typer.Option(
        "--axis",
        metavar="NAME=V",
        help="Set the values of an axis, such as python=3.12. Repeatable.",
    ),
]
Tier = Annotated[
    str | None,
    typer.Option(
        "--tier",
        metavar="NAME",
        autocompletion=_complete_tiers,
        help="Keep only the cells of this tier of the recipe.",
    ),
]
Executor = Annotated[
    str,
    typer.Option(
        "--executor",
        metavar="local|slurm",
        autocompletion=_complete_executors,
        help="Run cells on this machine, or as Slurm jobs.",
    ),
]
Arch = Annotated[
    list[str] | None,
    typer.Option(
        "--arch",
        metavar="A",
        autocompletion=_complete_archs,
        help="Use this GPU architecture, family or list of them. Repeatable.",
    ),
]
Formats = Annotated[
    list[str] | None,
    typer.Option(
        "--format",
        metavar="F",
        autocompletion=_complete_formats,
        help="Use this package format. Repeatable.",
    ),
]
With = Annotated[
    list[str] | None,
    typer.Option(
        "--with",
        metavar="F",
        autocompletion=_complete_features,
        help="Turn a feature on, and fail if an SDK lacks it.",
    ),
]
Without = Annotated[
    list[str] | None,
    typer.Option(
        "--without", metavar="F", autocompletion=_complete_features, help="Turn a feature off."
    ),
]
Output = Annotated[
    Path,
    typer.Option("--output", metavar="DIR", parser=path, help="The directory for the artifacts."),
]
Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        "-j",
        min=1,
        metavar="N",
        help="The limit on compiler processes, over all cells. Default: by cores and free memory.",
    ),
]
Offline = Annotated[
    bool,
    typer.Option(
        "--offline",
        callback=lambda wanted: settings.go_offline() if wanted else None,
        help="Download nothing, and fail if the cache lacks something.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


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
    """Load the recipe, and return the cells that the flags choose."""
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
