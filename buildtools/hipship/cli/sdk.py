import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from hipship.base import process, progress
from hipship.base.errors import BadInputError, HipshipError, SdkUnavailableError, StepFailedError
from hipship.base.parallel import default_jobs, in_parallel
from hipship.cli import options, output, sdk_detect
from hipship.cli.sdk_inputs import Name, Names, RecipeOption, one_sdk, recipe_of, sdk_names
from hipship.cli.sdk_output import Listed, print_sdks
from hipship.matrix.locking import lock_sdk, lock_source
from hipship.matrix.selection import parse_flag
from hipship.recipe.loader import (
    find_recipe,
    load_recipe,
    parse_sdk_names,
)
from hipship.recipe.lock import LOCK_NAME
from hipship.recipe.sdks import builtin_sdks
from hipship.sdk.installed import Sdk
from hipship.sdk.inventory import (
    cached_directories,
    names_of,
    open_cached,
    remove_cached,
)
from hipship.sdk.lock import read_lock
from hipship.sdk.sandbox import Mount, Sandbox, place_for
from hipship.sdk.toolbox import SdkRequest

app = typer.Typer(no_args_is_help=True, help="Find, install, lock, enter and export ROCm SDKs.")
app.command("detect")(sdk_detect.command)


@app.command("list")
def list_sdks(recipe: RecipeOption = None, as_json: options.Json = False) -> None:
    """Show the known SDKs, and what the installed ones hold."""
    found, cache = recipe_of(recipe, may_be_ambiguous=True), options.open_cache()
    specs = found.sdks if found else builtin_sdks()
    sdks: list[Sdk] = [open_cached(cache, directory) for directory in cached_directories(cache)]
    for name in (name for name in specs if specs[name].provider == "local"):
        with suppress(SdkUnavailableError):
            sdks.append(replace(SdkRequest.of(found, name), locked=None).install(cache).sdk)
    listed: list[Listed] = []
    for name in sorted({*specs, *(sdk.name for sdk in sdks)}):
        listed += [(name, sdk) for sdk in sdks if sdk.name == name] or [(name, specs[name])]
    print_sdks(listed, as_json)


@app.command()
def install(names: Names, recipe: RecipeOption = None, as_json: options.Json = False) -> None:
    """Download and install SDKs."""
    found, cache = recipe_of(recipe), options.open_cache()
    _for_each(
        sdk_names(names, found), lambda name: SdkRequest.of(found, name).install(cache).sdk, as_json
    )


@app.command()
def remove(names: Names, as_json: options.Json = False) -> None:
    """Delete SDKs, by name or id. Their packages stay in the cache, and images in the engine."""
    cache = options.open_cache()
    cache.sweep()
    known = {
        *builtin_sdks(),
        *(name for each in cached_directories(cache) for name in names_of(each)),
    }
    chosen = parse_flag("SDK", names, lambda values: parse_sdk_names(values, known))
    for name in chosen:
        directories = cached_directories(cache, name)
        for directory in directories:
            remove_cached(cache, directory)
        progress.note(f"removed SDK {name}" if directories else f"SDK {name} is not in the cache")
    if as_json:
        print_sdks([(name, None) for name in chosen], as_json)


@app.command()
def lock(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    update: Annotated[bool, typer.Option("--update", help="Move every pin to the newest.")] = False,
    debian: Annotated[
        bool | None,
        typer.Option(
            "--debian/--no-debian",
            help="Whether to pin Debian's packages too. Default: as the lock does, or yes.",
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Pin the recipe's git revision and its SDKs' packages, by hash, in hipship.lock beside it."""
    # By name, so that matrix.newest-only leaves no SDK's tools for a format unpinned.
    formats = load_recipe(find_recipe(recipe)).config.matrix.formats
    selection, cache = options.read_selection(recipe, rocm, None, formats), options.open_cache()
    lock_source(cache, selection.recipe, update=update)
    if debian is None:
        debian = not read_lock(selection.recipe.directory).with_free_debian

    def lock_one(name: str) -> Sdk:
        sdk = lock_sdk(cache, selection, name, update=update, pin_debian=debian)
        progress.note(f"locked SDK {name} in {selection.recipe.directory / LOCK_NAME}")
        return sdk

    _for_each(selection.sdks, lock_one, as_json)


@app.command()
def run(
    name: Name,
    command: Annotated[list[str], typer.Argument(metavar="-- CMD", help="What to run.")],
    recipe: RecipeOption = None,
) -> None:
    """Run a command in an SDK. It sees the current folder, and can write there."""
    sdk, cwd = one_sdk(name, recipe_of(recipe)), Path.cwd()
    here = Mount(cwd, str(cwd) if sdk.provider == "local" else place_for(cwd), writable=True)
    env = {"TERM": os.environ.get("TERM", "dumb"), "HIPCXX": sdk.clang}
    sandbox = Sandbox(sdk.root, (here,), env, cwd=here.inside, is_attached=True)
    raise typer.Exit(process.run_attached(sandbox.wrap(command)))


@app.command()
def export(
    name: Name,
    tag: Annotated[
        str | None,
        typer.Option("--tag", metavar="IMAGE", help="Default: localhost/hipship/rocm:V."),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--output",
            metavar="FILE",
            parser=options.path,
            help="Write a tar archive for `podman import` instead. Needs no engine.",
        ),
    ] = None,
    kernels: Annotated[
        bool, typer.Option(help="Whether it has the libraries' kernel files, which only GPUs need.")
    ] = True,
    recipe: RecipeOption = None,
    as_json: options.Json = False,
) -> None:
    """Make a container image of a Debian SDK, in podman or docker."""
    from hipship.sdk.export import export_sdk

    if file and tag is not None:
        raise BadInputError("--tag names an image, and --output makes none")
    sdk = one_sdk(name, recipe_of(recipe), provider="debian")
    made = export_sdk(sdk, tag, file, kernels=kernels)
    if as_json:
        output.print_json({"name": sdk.name, "rocm": sdk.rocm, "path" if file else "image": made})
    else:
        print(made)


def _for_each(names: list[str], action: Callable[[str], Sdk], as_json: bool) -> None:
    """An SDK that can't be had lets the others go on."""
    errors: list[HipshipError] = []

    def attempt(name: str) -> tuple[str, Sdk | None]:
        try:
            return name, action(name)
        except (SdkUnavailableError, StepFailedError) as error:
            errors.append(error)
            return name, None

    options.open_cache().sweep()
    print_sdks(in_parallel(attempt, names, default_jobs()), as_json)
    for error in errors:
        output.print_error("error", error)
    raise typer.Exit(max((error.exit_status for error in errors), default=0))
