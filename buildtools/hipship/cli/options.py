"""The arguments that several commands share, and their shell completion."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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


def option(
    name: str,
    metavar: str | None,
    text: str,
    complete: Callable[..., Any] | None = None,
    **more: Any,
) -> Any:
    """Declare a flag with its help text, and the function that completes its values in a shell."""
    return typer.Option(name, metavar=metavar, help=text, autocompletion=complete, **more)


def path_option(name: str, metavar: str, text: str) -> Any:
    return option(name, metavar, text, parser=path)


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
    option("--rocm", "V", "Use this SDK, such as 7.2, in place of the matrix's. Repeatable.", sdks),
]
Cuda = Annotated[
    list[str] | None,
    option("--cuda", "V", "Use this machine's CUDA toolkit, such as 13. Repeatable."),
]
Only = Annotated[
    list[str] | None,
    option("--only", "SDK", "Keep only this SDK's cells of the matrix. Repeatable.", sdks),
]
Axes = Annotated[
    list[str] | None,
    option("--axis", "NAME=V", "Set the values of an axis, such as python=3.12. Repeatable."),
]
Tier = Annotated[
    str | None,
    option("--tier", "NAME", "Keep only the cells of this tier of the recipe.", _complete_tiers),
]
Executor = Annotated[
    str,
    option(
        "--executor",
        "local|slurm",
        "Run cells on this machine, or as Slurm jobs.",
        _complete_executors,
    ),
]
Arch = Annotated[
    list[str] | None,
    option(
        "--arch",
        "A",
        "Use this GPU architecture, family or list of them. Repeatable.",
        _complete_archs,
    ),
]
Formats = Annotated[
    list[str] | None,
    option("--format", "F", "Use this package format. Repeatable.", _complete_formats),
]
With = Annotated[
    list[str] | None,
    option("--with", "F", "Turn a feature on, and fail if an SDK lacks it.", _complete_features),
]
Without = Annotated[
    list[str] | None, option("--without", "F", "Turn a feature off.", _complete_features)
]
Output = Annotated[Path, path_option("--output", "DIR", "The directory for the artifacts.")]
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
    from hipship.config.lock import remember_recipe
    from hipship.plan.selection import select

    loaded = load_recipe(find_recipe(recipe))
    remember_recipe(open_cache(), loaded.file)
    return select(
        loaded,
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
