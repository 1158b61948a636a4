"""`hipship sdk`."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated

import typer

from hipship.build.locking import lock_sdk, lock_source
from hipship.cli import options, output
from hipship.cli import options as completion
from hipship.config.loader import (
    Recipe,
    find_default_recipe,
    find_recipe,
    load_recipe,
    parse_sdk_names,
)
from hipship.config.lock import LOCK_NAME
from hipship.config.sdks import SdkSpec, builtin_sdks
from hipship.plan.selection import parse_flag
from hipship.rocm.detect import DetectedRocm, find_installations, installations_at
from hipship.sdk.base import Sdk
from hipship.sdk.lock import read_lock
from hipship.sdk.provider import SdkRequest, cached_sdks, get_provider
from hipship.util import process, progress
from hipship.util.errors import BadInputError, HipshipError, SdkUnavailableError, StepFailedError
from hipship.util.parallel import default_jobs, in_parallel

# The arguments of the `sdk` commands, and the SDKs that they name.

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


def one_sdk(word: str, recipe: Recipe | None, *, for_export: bool = False) -> Sdk:
    cache = options.open_cache()
    specs = recipe.sdks if recipe else builtin_sdks()
    known = {*specs, *(name for sdk in cached_sdks(cache) for name in (sdk.name, sdk.id))}
    name, *others = parse_flag("SDK", [word], lambda names: parse_sdk_names(names, known))
    if others:
        raise BadInputError(f"this command takes one SDK, not {word!r}")
    source = SdkRequest.of(recipe, name) if name in specs else cached_sdks(cache, name)[0]
    if for_export and not source.provider.unpacks_root:
        raise BadInputError(
            f"SDK {name} is of the {source.provider.name} provider, which has no root to export"
        )
    if isinstance(source, SdkRequest):
        sdk = source.install(cache)
    else:
        source.keep()
        sdk = source.open(cache)
    if not (recipe and name in specs) and len(cached := cached_sdks(cache, name)) > 1:
        rest = ", ".join(other.id for other in cached if other.id != sdk.id)
        progress.note(f"taking SDK {sdk.id}; to take another, name its id or a recipe: {rest}")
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


# SDKs as a table, or as JSON.

# A name with its SDK, or with what is known of one that is not installed.
Listed = tuple[str, Sdk | SdkSpec | None]


def print_sdks(sdks: Sequence[Listed], as_json: bool) -> None:
    if as_json:
        output.print_json({"sdks": [_as_json_sdk_output(*each) for each in sdks]})
        return
    names = [name for name, _ in sdks]
    rows = [_as_row(name, sdk, has_twin=names.count(name) > 1) for name, sdk in sdks]
    output.print_table(["SDK", "ROCm", "from", "libraries, and their kernels"], [rows])


def _as_json_sdk_output(name: str, known: Sdk | SdkSpec | None) -> dict[str, object]:
    sdk = known if isinstance(known, Sdk) else None
    path = sdk and (sdk.installation.root if sdk.provider.unpacks_root else sdk.prefix)
    return {
        "name": name,
        "id": sdk and sdk.id,
        "provider": sdk.provider.name if sdk else known and known.provider,
        "installed": sdk is not None,
        "rocm": sdk and sdk.rocm,
        "suites": sdk.suites if sdk else [],
        "extras": sdk.extras if sdk else [],
        "image": sdk.image.model_dump() if sdk and sdk.image else None,
        "path": path and str(path),
        "libraries": {key: asdict(each) for key, each in sdk.libraries().items()} if sdk else {},
    }


def _as_row(name: str, sdk: Sdk | SdkSpec | None, *, has_twin: bool) -> list[str]:
    if not isinstance(sdk, Sdk):
        origin, why = (
            get_provider(sdk.provider).describe_missing(sdk) if sdk else ("", "not installed")
        )
        return [name, "", origin, why]
    libraries = [
        f"{key} {library.version}: {' '.join(library.archs)}"
        for key, library in sdk.libraries().items()
        if library.archs
    ]
    origin = "\n".join([sdk.origin, *(f"with {package}" for package in sdk.extras)])
    return [sdk.id if has_twin else name, sdk.rocm, origin, "\n".join(libraries)]


Prefix = Annotated[
    Path | None,
    typer.Argument(
        help="A prefix, a Python environment or a system's root. Default: all of this machine.",
        metavar="PREFIX",
        parser=options.path,
        show_default=False,
    ),
]


def command(prefix: Prefix = None, as_json: options.Json = False) -> None:
    """Find each ROCm that is installed, and show what it holds and what it lacks for building."""
    found = find_installations() if prefix is None else _in_directory(prefix.expanduser())
    if as_json:
        output.print_json({"sdks": list(map(_as_json, found))})
    elif found:
        header = ["library", "version", "soname", "kernels"]
        for number, each in enumerate(found):
            print("\n" * bool(number) + output.as_text(_heading(each)))
            libraries = each.installation.libraries().items()
            rows = [[key, it.version, it.soname, " ".join(it.archs)] for key, it in libraries]
            output.print_table(header, [rows])
    if not found:
        progress.note("no ROCm was found; if there is one, name its folder, or set ROCM_PATH")


def _in_directory(prefix: Path) -> list[DetectedRocm]:
    if not prefix.is_dir():
        raise BadInputError(f"{prefix} is not a folder")
    if installations := installations_at(prefix):
        return [DetectedRocm(installation, "argument") for installation in installations]
    raise BadInputError(
        f"there is no ROCm in {prefix}", "Name the folder that holds lib/libamdhip64.so*."
    )


def _heading(found: DetectedRocm) -> str:
    installation = found.installation
    lacks = installation.lacks()
    return (
        f"ROCm {installation.release() or 'of an unknown version'} in {installation.prefix} "
        f"(layout: {installation.layout}, found by: {found.source})\n"
        + (f"For building it lacks {', '.join(lacks)}." if lacks else "It can build.")
    )


def _as_json(found: DetectedRocm) -> dict[str, object]:
    installation = found.installation
    return {
        "name": installation.prefix.name,
        "rocm": installation.version(),
        "release": installation.release(),
        "path": str(installation.prefix),
        "layout": installation.layout,
        "source": found.source,
        "compiler": installation.llvm and str(installation.llvm / "bin/clang++"),
        "lacks": installation.lacks(),
        "libraries": {key: asdict(each) for key, each in installation.libraries().items()},
    }


app = typer.Typer(no_args_is_help=True, help="Find, install, lock, enter and export ROCm SDKs.")
app.command("detect")(command)


@app.command("list")
def list_sdks(recipe: RecipeOption = None, as_json: options.Json = False) -> None:
    """Show the known SDKs, and what the installed ones hold."""
    found, cache = recipe_of(recipe, may_be_ambiguous=True), options.open_cache()
    specs = found.sdks if found else builtin_sdks()
    sdks: list[Sdk] = [cached.open(cache) for cached in cached_sdks(cache)]
    for name in (name for name in specs if not get_provider(specs[name].provider).is_sandboxed):
        with suppress(SdkUnavailableError):
            sdks.append(replace(SdkRequest.of(found, name), locked=None).install(cache))
    listed: list[Listed] = []
    for name in sorted({*specs, *(sdk.name for sdk in sdks)}):
        listed += [(name, sdk) for sdk in sdks if sdk.name == name] or [(name, specs[name])]
    print_sdks(listed, as_json)


@app.command()
def install(names: Names, recipe: RecipeOption = None, as_json: options.Json = False) -> None:
    """Download and install SDKs."""
    found, cache = recipe_of(recipe), options.open_cache()
    _for_each(
        sdk_names(names, found), lambda name: SdkRequest.of(found, name).install(cache), as_json
    )


@app.command()
def remove(names: Names, as_json: options.Json = False) -> None:
    """Delete SDKs, by name or id. Their packages stay in the cache, and images in the engine."""
    cache = options.open_cache()
    cache.sweep()
    known = {
        *builtin_sdks(),
        *(name for sdk in cached_sdks(cache) for name in (sdk.name, sdk.id)),
    }
    chosen = parse_flag("SDK", names, lambda values: parse_sdk_names(values, known))
    for name in chosen:
        cached = cached_sdks(cache, name)
        for sdk in cached:
            sdk.remove(cache)
        progress.note(f"removed SDK {name}" if cached else f"SDK {name} is not in the cache")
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

    _for_each(selection.rocm_sdks, lock_one, as_json)


@app.command()
def run(
    name: Name,
    command: Annotated[list[str], typer.Argument(metavar="-- CMD", help="What to run.")],
    recipe: RecipeOption = None,
) -> None:
    """Run a command in an SDK. It sees the current folder, and can write there."""
    sdk, cwd = one_sdk(name, recipe_of(recipe)), Path.cwd()
    here = sdk.runtime.mount_in_place(cwd)
    env = {"TERM": os.environ.get("TERM", "dumb"), "HIPCXX": sdk.clang}
    runtime = replace(sdk.runtime, is_attached=True).extended(here, env=env, cwd=here.inside)
    raise typer.Exit(process.run_attached(runtime.wrap(command), shown=command))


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
    sdk = one_sdk(name, recipe_of(recipe), for_export=True)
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
