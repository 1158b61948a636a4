"""`hipship sdk`: detects, lists, installs, removes, locks, enters and exports SDKs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hipship.build.locking import lock_sdk, lock_source, pins_debian
from hipship.cli import options, output
from hipship.config import loader
from hipship.config.lock import remember_recipe
from hipship.config.sdks import SdkSpec
from hipship.plan.selection import parse_flag
from hipship.rocm.detect import DetectedRocm, find_installations, installations_at
from hipship.sdk import provider
from hipship.sdk.base import Sdk
from hipship.util import progress
from hipship.util.errors import BadInputError, HipshipError, SdkUnavailableError, StepFailedError
from hipship.util.parallel import default_jobs, in_parallel

Names = Annotated[
    list[str], typer.Argument(metavar="V", help="Names of SDKs.", autocompletion=options.sdks)
]
Name = Annotated[
    str,
    typer.Argument(
        metavar="V", help="An SDK's name, or its id from `list`.", autocompletion=options.sdks
    ),
]
RecipeOption = Annotated[
    Path | None,
    typer.Option(
        "--recipe",
        help="The recipe whose SDKs, packages and lock apply. Default: this directory's, if any.",
    ),
]
Prefix = Annotated[
    Path | None,
    typer.Argument(
        help="A prefix, a Python environment or a system's root. Default: all of this machine.",
        metavar="PREFIX",
        parser=options.path,
        show_default=False,
    ),
]

app = typer.Typer(no_args_is_help=True, help="Find, install, lock, enter and export ROCm SDKs.")


@app.command()
def detect(prefix: Prefix = None, as_json: options.Json = False) -> None:
    """Find the installed ROCms, and show their libraries and what they lack for building."""
    found = find_installations() if prefix is None else _detect_in(prefix.expanduser())
    if as_json:
        output.print_json({"sdks": list(map(_detected_as_json, found))})
    else:
        for number, rocm in enumerate(found):
            if number:
                print()
            _print_detected(rocm)
    if not found:
        progress.note("no ROCm was found; if there is one, name its directory, or set ROCM_PATH")


@app.command("list")
def list_command(recipe: RecipeOption = None, as_json: options.Json = False) -> None:
    """Show the known SDKs, and the versions and libraries of the installed ones."""
    loaded = _load_recipe(recipe, may_be_ambiguous=True)
    _print_sdks(provider.list_sdks(options.open_cache(), loaded), as_json)


@app.command()
def install(names: Names, recipe: RecipeOption = None, as_json: options.Json = False) -> None:
    """Download and install SDKs, with every format's tools and the libraries' kernel data."""
    loaded, cache = _load_recipe(recipe), options.open_cache()
    chosen = _parse_names(names, provider.sdk_specs(loaded))

    def install_whole(name: str) -> Sdk:
        return provider.SdkRequest.of(loaded, name).install_whole(cache)

    _for_each(chosen, install_whole, as_json)


@app.command()
def remove(names: Names, as_json: options.Json = False) -> None:
    """Delete SDKs, by name or id. Their packages and kernel data stay until `cache prune`."""
    cache = options.open_cache()
    cache.sweep()
    chosen = _parse_names(names, provider.known_names(cache, None))
    for name in chosen:
        cached = provider.cached_sdks(cache, name)
        for sdk in cached:
            sdk.remove(cache)
        progress.note(f"removed SDK {name}" if cached else f"SDK {name} is not in the cache")
    if as_json:
        _print_sdks([(name, None) for name in chosen], as_json)


@app.command()
def lock(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    update: Annotated[bool, typer.Option("--update", help="Pin the newest versions.")] = False,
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
    # Name the formats, or matrix.newest-only would leave the older SDKs' tools unpinned.
    formats = loader.load_recipe(loader.find_recipe(recipe)).config.matrix.formats
    selection, cache = options.read_selection(recipe, rocm, None, formats), options.open_cache()
    lock_source(cache, selection.recipe, update=update)
    if debian is None:
        debian = pins_debian(selection.recipe)
    lock_one = partial(lock_sdk, cache, selection, update=update, pin_debian=debian)
    _for_each(selection.rocm_sdks, lock_one, as_json)


@app.command()
def run(
    name: Name,
    command: Annotated[list[str], typer.Argument(metavar="-- CMD", help="The command to run.")],
    recipe: RecipeOption = None,
) -> None:
    """Run a command in an SDK. It can read and write the current directory."""
    sdk = _open_sdk(name, recipe)
    runtime = sdk.runtime.extended(env={"HIPCXX": sdk.clang})
    if sdk.vendor_packages:
        # A program that is linked by hand has no RPATH to the prefix.
        runtime = runtime.searching("LD_LIBRARY_PATH", f"{sdk.prefix}/lib")
    raise typer.Exit(runtime.run_attached(command, Path.cwd()))


@app.command()
def export(
    name: Name,
    tag: Annotated[
        str | None,
        typer.Option(
            "--tag", metavar="IMAGE", help="The image's name. Default: localhost/hipship/rocm:V."
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--output",
            metavar="FILE",
            parser=options.path,
            help="Write a tar archive for `podman import` instead. This needs no engine.",
        ),
    ] = None,
    kernels: Annotated[
        bool, typer.Option(help="Include the libraries' kernel files, which only a GPU needs.")
    ] = True,
    recipe: RecipeOption = None,
    as_json: options.Json = False,
) -> None:
    """Make a container image of a debian or amd SDK, in podman or docker."""
    from hipship.sdk.export import export_sdk

    if file and tag is not None:
        raise BadInputError("--tag names an image, and --output makes none")
    sdk = _open_sdk(name, recipe, needs_root=True)
    made = export_sdk(sdk, tag, file, kernels=kernels)
    if as_json:
        output.print_json({"name": sdk.name, "rocm": sdk.rocm, "path" if file else "image": made})
    else:
        print(made)


def _load_recipe(argument: Path | None, *, may_be_ambiguous: bool = False) -> loader.Recipe | None:
    """Return the recipe that --recipe names, or else the current directory's, if it has one."""
    if argument:
        return _remembered(loader.find_recipe(argument))
    try:
        default = loader.find_default_recipe(Path.cwd())
    except BadInputError:
        if may_be_ambiguous:
            return None
        raise
    return _remembered(default) if default else None


def _remembered(file: Path) -> loader.Recipe:
    """Load a recipe, and note its place, so that `cache prune` keeps what its lock needs."""
    remember_recipe(options.open_cache(), file)
    return loader.load_recipe(file)


def _parse_names(values: list[str], known: Collection[str]) -> list[str]:
    return parse_flag("SDK", values, lambda names: loader.parse_sdk_names(names, known))


def _open_sdk(word: str, recipe: Path | None, *, needs_root: bool = False) -> Sdk:
    loaded, cache = _load_recipe(recipe), options.open_cache()
    name, *others = _parse_names([word], provider.known_names(cache, loaded))
    if others:
        raise BadInputError(f"this command takes one SDK, not {word!r}")
    return provider.open_sdk(cache, loaded, name, needs_root=needs_root)


def _for_each(names: list[str], action: Callable[[str], Sdk], as_json: bool) -> None:
    """Run an action for each SDK in parallel, print the SDKs and then the errors, and exit."""
    errors: list[HipshipError] = []

    def attempt(name: str) -> tuple[str, Sdk | None]:
        try:
            return name, action(name)
        except (SdkUnavailableError, StepFailedError) as error:
            errors.append(error)
            return name, None

    options.open_cache().sweep()
    _print_sdks(in_parallel(attempt, names, default_jobs()), as_json)
    for error in errors:
        output.print_error("error", error)
    raise typer.Exit(max((error.exit_status for error in errors), default=0))


def _print_sdks(sdks: Sequence[tuple[str, Sdk | SdkSpec | None]], as_json: bool) -> None:
    """Print a table or JSON of SDKs. Each name has its installed SDK, its spec, or None."""
    if as_json:
        output.print_json({"sdks": [_sdk_as_json(name, sdk) for name, sdk in sdks]})
        return
    names = [name for name, _ in sdks]
    rows = [_sdk_as_row(name, sdk, show_id=names.count(name) > 1) for name, sdk in sdks]
    output.print_table(["SDK", "ROCm", "from", "libraries, and their kernels"], [rows])


def _sdk_as_json(name: str, known: Sdk | SdkSpec | None) -> dict[str, object]:
    sdk = known if isinstance(known, Sdk) else None
    provider_name = known.provider if isinstance(known, SdkSpec) else None
    libraries, path = {}, None
    if sdk:
        libraries = {key: asdict(library) for key, library in sdk.libraries().items()}
        path = str(sdk.installation.root if sdk.provider.unpacks_root else sdk.prefix)
    return {
        "name": name,
        "id": sdk.id if sdk else None,
        "provider": sdk.provider.name if sdk else provider_name,
        "installed": sdk is not None,
        "rocm": sdk.rocm if sdk else None,
        "suites": sdk.suites if sdk else [],
        "extras": sdk.extras if sdk else [],
        "image": sdk.image.model_dump() if sdk and sdk.image else None,
        "path": path,
        "libraries": libraries,
    }


def _sdk_as_row(name: str, sdk: Sdk | SdkSpec | None, *, show_id: bool) -> list[str]:
    if not isinstance(sdk, Sdk):
        if sdk and {".tar", ".tgz"} & set(Path(sdk.path).suffixes):
            return [name, "", sdk.path, "not unpacked"]
        if sdk and not provider.get_provider(sdk.provider).is_sandboxed:
            return [name, "", "this machine", "no ROCm that can build: see `hipship sdk detect`"]
        return [name, "", sdk.image if sdk else "", "not installed"]
    libraries = [
        f"{key} {library.version}: {' '.join(library.archs)}"
        for key, library in sdk.libraries().items()
        if library.archs
    ]
    origin = "\n".join([sdk.origin, *(f"with {package}" for package in sdk.extras)])
    return [sdk.id if show_id else name, sdk.rocm, origin, "\n".join(libraries)]


def _detect_in(prefix: Path) -> list[DetectedRocm]:
    if not prefix.is_dir():
        raise BadInputError(f"{prefix} is not a directory")
    if installations := installations_at(prefix):
        return [DetectedRocm(installation, "argument") for installation in installations]
    remedy = "Name the directory that holds lib/libamdhip64.so*."
    raise BadInputError(f"there is no ROCm in {prefix}", remedy)


def _print_detected(found: DetectedRocm) -> None:
    rocm = found.installation
    lacks = ", ".join(rocm.lacks())
    heading = f"ROCm {rocm.release() or 'of an unknown version'} in {rocm.prefix}"
    print(output.printable(f"{heading} (layout: {rocm.layout}, found by: {found.source})"))
    print(f"For building it lacks {lacks}." if lacks else "It can build.")
    if lacks and rocm.layout == "wheels":
        print(output.printable(rocm.how_to_complete()))
    rows = [
        [name, library.version, library.soname, " ".join(library.archs)]
        for name, library in rocm.libraries().items()
    ]
    output.print_table(["library", "version", "soname", "kernels"], [rows])


def _detected_as_json(found: DetectedRocm) -> dict[str, object]:
    rocm = found.installation
    return {
        "name": rocm.prefix.name,
        "rocm": rocm.version(),
        "release": rocm.release(),
        "path": str(rocm.prefix),
        "layout": rocm.layout,
        "source": found.source,
        "compiler": str(rocm.llvm / "bin/clang++") if rocm.llvm else None,
        "lacks": rocm.lacks(),
        "libraries": {key: asdict(library) for key, library in rocm.libraries().items()},
    }
