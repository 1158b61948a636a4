"""`hipship patch export`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from hipship.base.errors import HipshipError
from hipship.base.parallel import default_jobs
from hipship.cli import options, output
from hipship.matrix.build import Builder
from hipship.matrix.cell import BuildCell


def command(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    enable: options.With = None,
    disable: options.Without = None,
    directory: Annotated[
        Path, typer.Option("--output", metavar="DIR", help="They go to DIR/rocmNAME/source.")
    ] = options.DEFAULT_OUTPUT,
    as_json: options.Json = False,
) -> None:
    """Write each cell's source package, with its patches by name, and compile nothing."""
    from hipship.matrix.patch_export import export_source

    selection = options.read_selection(recipe, rocm, arch, formats, enable, disable)
    selection = selection.only(selection.sdks)
    results = Builder(options.open_cache(), selection, directory, default_jobs()).cells()
    for result in results:
        if isinstance(result.cell, BuildCell):
            target = directory.absolute() / result.target.directory_name / "source"
            try:
                result.artifacts = export_source(result.cell, target)
            except HipshipError as error:
                result.error = error
    cells = [
        {
            "id": result.id,
            "status": "failed" if result.error else "exported",
            "artifacts": list(map(str, result.artifacts)),
            "patches": [patch.name for patch in result.cell.patches] if result.cell else [],
            "error": result.error and output.error_as_json(result.error),
        }
        for result in results
    ]
    if as_json:
        output.print_json({"cells": cells})
    else:
        rows = [
            [result.id, str(cell["status"]), "\n".join(map(os.path.relpath, result.artifacts))]
            for result, cell in zip(results, cells, strict=True)
        ]
        output.print_table(["cell", "status", "files"], [rows])
    output.end_with_cells({result.id: result.error for result in results if result.error})
