"""`hipship build`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from hipship.build.builder import Builder
from hipship.cli import options, output, tables
from hipship.executors.base import DEFAULT_EXECUTOR, open_cluster
from hipship.util.parallel import default_jobs


def command(
    recipe: options.RecipeArgument = None,
    rocm: options.Rocm = None,
    cuda: options.Cuda = None,
    arch: options.Arch = None,
    formats: options.Formats = None,
    enable: options.With = None,
    disable: options.Without = None,
    tier: options.Tier = None,
    only: options.Only = None,
    axes: options.Axes = None,
    directory: options.Output = options.DEFAULT_OUTPUT,
    no_cache: Annotated[
        bool, typer.Option("--no-cache", help="Use neither cached cells nor ccache.")
    ] = False,
    check_reproducible: Annotated[
        bool,
        typer.Option(
            "--check-reproducible", help="Build again without caches, and show any differences."
        ),
    ] = False,
    executor: options.Executor = DEFAULT_EXECUTOR,
    results: Annotated[
        Path | None,
        options.path_option("--results", "DIR", "Save the results here, for `hipship report`."),
    ] = None,
    offline: options.Offline = False,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Build and prove the artifacts of every cell, installing SDKs as needed."""
    selection = options.read_selection(
        recipe, rocm, arch, formats, enable, disable, cuda, tier, only, axes
    )
    cache = options.open_cache()
    cluster = open_cluster(executor, cache, selection.recipe)
    builder_for = partial(Builder, cache, jobs=jobs or default_jobs(), cluster=cluster)
    builds = builder_for(selection, directory).build(use_cache=not no_cache)
    if check_reproducible:
        from hipship.build import reproducibility  # Slow to import.

        builds = reproducibility.check_reproducible(cache, selection, builds, builder_for)
    if results:
        from hipship.testing.journal import save_builds  # Slow to import.

        save_builds(results, selection.recipe.config.package.name, builds)
    if as_json:
        output.print_json({"cells": list(map(tables.build_as_json, builds))})
    else:
        tables.print_results(builds)
    output.exit_with_cell_errors({build.id: build.error for build in builds if build.error})
