from typing import Annotated

import typer

from hipship.base.parallel import default_jobs
from hipship.cli import options, output, report
from hipship.matrix.build import Builder


def command(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    enable: options.With = None,
    disable: options.Without = None,
    folder: options.Output = options.DEFAULT_OUTPUT,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Use neither cached cells nor ccache.")
    ] = False,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Build and prove the artifacts of every cell, installing SDKs as needed."""
    selection = options.read_selection(recipe, rocm, arch, formats, enable, disable)
    builder = Builder(options.open_cache(), selection, folder, jobs or default_jobs())
    builds = builder.build(use_cache=not no_cache)
    if as_json:
        output.print_json({"cells": list(map(report.build_as_json, builds))})
    else:
        report.print_results(builds)
    output.end_with_cells({build.id: build.error for build in builds if build.error})
