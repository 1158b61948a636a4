from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from hipship.base import progress, settings
from hipship.base.errors import BadInputError
from hipship.base.parallel import default_jobs
from hipship.cli import options, output
from hipship.cli import test_options as flags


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
    cell: flags.Cell = None,
    skip: flags.Skip = None,
    shard: flags.Shard = None,
    failed: flags.Failed = False,
    require: flags.Require = None,
    max_level: flags.MaxLevel = "hardware",
    emulators: flags.Emulators = None,
    artifacts: flags.Artifacts = None,
    on: flags.On = None,
    test_command: flags.Command = None,
    timeout: flags.Timeout = None,
    retries: flags.Retries = None,
    executor: options.Executor = "local",
    directory: options.Output = options.DEFAULT_OUTPUT,
    results: Annotated[
        Path | None,
        typer.Option(
            "--results",
            metavar="DIR",
            parser=options.path,
            help="Where results go. Default: OUTPUT/results.",
        ),
    ] = None,
    offline: options.Offline = False,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Build what is missing, and test each cell on a GPU, an emulator or the host."""
    # Slow to import, and a cached build needs none of it.
    from hipship.cli import tables, test_setup
    from hipship.runner.choice import choose
    from hipship.runner.emulators import read_emulators
    from hipship.runner.given import read_given
    from hipship.runner.session import Session

    selection = options.read_selection(
        recipe, rocm, arch, formats, enable, disable, cuda, tier, only, axes
    )
    cache, results, given = options.open_cache(), results or directory / "results", None
    on = test_setup.parse_runtime(on, selection)
    emulators = emulators or settings.emulators_file()
    policy = test_setup.make_policy(selection, test_command, timeout, retries, require, max_level)
    if artifacts:
        selection, given = read_given(
            artifacts,
            selection,
            named_sdks=bool(rocm or cuda or only),
            named_formats=bool(formats or selection.tier.formats),
            named_cells=bool(cell),
            on=on,
        )
    again = test_setup.failed_cells(results, on) if failed else None
    if again:
        policy = replace(
            policy, failed_at={name: level for name, level in again.items() if level != "host"}
        )
    choice = choose(selection, on=on, patterns=cell or (), skip=skip or (), shard=shard, only=again)
    same_again = {
        **{"--rocm": rocm, "--cuda": cuda, "--arch": arch, "--format": formats, "--tier": tier},
        **{"--with": enable, "--without": disable, "--artifacts": artifacts, "--on": on},
        **{"--command": test_command, "--timeout": timeout, "--emulators": emulators},
        "--only": only,
        "--axis": axes,
        "--require": require,
        "--max-level": None if policy.max_level == "hardware" else policy.max_level,
        "--executor": None if executor == "local" else executor,
        "--output": None if directory == options.DEFAULT_OUTPUT else directory,
    }
    session = Session(
        cache=cache,
        selection=selection,
        choice=choice,
        policy=policy,
        emulators=read_emulators(emulators, [*selection.recipe.sdks, "local"]),
        output=directory,
        results=results,
        jobs=jobs or default_jobs(),
        command_line=test_setup.command_line(recipe, same_again),
        on=on,
        given=given,
        cluster=options.open_cluster(executor, selection),
    )
    test_setup.note_if_idle(choice, again)
    try:
        builds, verdicts = session.run()
    except KeyboardInterrupt:
        progress.note("the cells that ended are saved; with --failed, only the others run")
        raise
    if choice.cells and not verdicts and not shard:
        raise BadInputError("no cell is left: the SDKs' compilers lack the chosen architectures")
    cells = [verdict.record for verdict in verdicts]
    if as_json:
        as_objects = list(map(tables.cell_as_json, cells))
        output.print_json({"cells": as_objects, "builds": list(map(tables.build_as_json, builds))})
    elif cells:
        tables.print_results(builds, verdicts)
    errors = {build.id: build.error for build in builds if build.error}
    errors |= {at: why for verdict in verdicts for at, why in verdict.errors.items()}
    hints = [
        f"To run {each.id} again: {each.reproduce}" for each in cells if each.status == "failed"
    ]
    output.end_with_cells(errors, hints)
