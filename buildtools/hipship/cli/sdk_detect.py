from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.cli import options, output
from hipship.rocm.detect import DetectedRocm, find_installations, installations_at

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
