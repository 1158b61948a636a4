import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hipship.cli import options, output
from hipship.config.loader import parse_sdk_names, recipe_in
from hipship.config.sdks import builtin_sdks
from hipship.plan.selection import parse_flag
from hipship.registry import parse_formats
from hipship.rocm.architectures import parse_archs
from hipship.util import progress

if TYPE_CHECKING:
    from hipship.init.project import Project

_USUAL_ARCHS = ["gfx90a", "gfx942", "gfx1030", "gfx1100", "gfx1201"]


def command(
    directory: Annotated[
        Path | None,
        typer.Argument(metavar="DIR", help="A project, or an empty folder. Default: this one."),
    ] = None,
    name: Annotated[
        str | None, typer.Option("--name", metavar="NAME", help="The packages' name.")
    ] = None,
    rocm: options.Rocm = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    target: Annotated[
        Path | None,
        typer.Option(
            "--output",
            metavar="DIR",
            parser=options.path,
            help="Where the recipe goes. Default: in the project.",
        ),
    ] = None,
    cmake_module: Annotated[
        bool,
        typer.Option("--cmake-module", help="Write only the CMake module for AUTO/ON/OFF options."),
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Ask nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    """Write a recipe and packaging for a HIP project, or start a new one. Overwrites nothing."""
    from hipship.init.write import add_cmake_module, initialise  # Slow to import.

    directory = (directory or Path()).resolve()
    target = target.resolve() if target else directory
    if cmake_module:
        outcome = add_cmake_module(directory)
    else:
        sdks = parse_flag(
            "--rocm", rocm or (), lambda names: parse_sdk_names(names, builtin_sdks())
        )
        kinds = parse_flag("--format", formats or (), parse_formats)
        archs = parse_flag("--arch", arch or (), parse_archs)
        may_ask = sys.stdin and sys.stdin.isatty() and sys.stderr.isatty() and not (yes or as_json)
        if may_ask and not archs and not recipe_in(target):
            archs = _ask_for_archs()
        outcome = initialise(
            directory, target, name=name, rocm=sdks, archs=archs or _USUAL_ARCHS, formats=kinds
        )
    if as_json:
        files = {"written": outcome.written, "kept": outcome.kept}
        found = {"project": _as_json(outcome.project)} if outcome.project else {}
        output.print_json({key: list(map(str, files[key])) for key in files} | found)
        return
    for verb, listed in (("wrote", outcome.written), ("kept", outcome.kept)):
        for file in listed:
            print(output.as_text(f"{verb} {os.path.relpath(file)}"))
    if outcome.project:
        place = "" if target == Path.cwd() else f" {shlex.quote(os.path.relpath(target))}"
        progress.note(f"Read the recipe, then run: hipship build{place}")


def _ask_for_archs() -> list[str]:
    while True:
        answer = typer.prompt("GPU architectures", " ".join(_USUAL_ARCHS), err=True)
        try:
            return parse_archs([answer])
        except ValueError as error:
            print(output.as_text(str(error)), file=sys.stderr)


def _as_json(project: "Project") -> dict[str, object]:
    return {
        "name": project.name,
        "version": project.version,
        "license": project.license,
        "languages": project.languages + ["Python"] * project.has_python,
        "packages": [library.name for library in project.libraries],
        "features": {feature.name: feature.option for feature in project.features},
    }
