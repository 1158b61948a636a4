"""`hipship test`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from hipship.cli import options, output, tables
from hipship.config.model import MAX_RETRIES
from hipship.executors.base import DEFAULT_EXECUTOR, open_cluster
from hipship.reports.merge import failed_cells
from hipship.testing.artifact_sets import ArtifactSet, read_prebuilt
from hipship.testing.context import make_policy
from hipship.testing.emulators import read_emulators
from hipship.testing.selection import choose, parse_test_sdk
from hipship.testing.session import Session
from hipship.util import progress, settings
from hipship.util.parallel import default_jobs

# Each declares a flag in one panel of --help.
_cells = partial(options.option, rich_help_panel="Choosing cells")
_levels = partial(options.option, rich_help_panel="Levels")
_running = partial(options.option, rich_help_panel="Running")

Cell = Annotated[
    list[str] | None,
    _cells("--cell", "ID", "Test only this cell, or those that fit a pattern. Repeatable."),
]
Skip = Annotated[
    list[str] | None,
    _cells("--skip", "ID", "Leave out this cell, or those that fit a pattern. Repeatable."),
]
Shard = Annotated[
    str | None, _cells("--shard", "I/N", "Test one of N even parts, from 1/N to N/N.")
]
Failed = Annotated[
    bool, _cells("--failed", None, "Test only cells whose last run failed or never ended.")
]
Require = Annotated[
    str | None,
    _levels("--require", "LEVEL", "Fail cells below this level: host, emulated or hardware."),
]
MaxLevel = Annotated[str, _levels("--max-level", "LEVEL", "Try nothing above this level.")]
Emulators = Annotated[
    Path | None,
    _levels(
        "--emulators",
        "FILE",
        "Emulators to use before the SDK's own, or `none`. Default: $HIPSHIP_EMULATORS.",
        parser=options.path,
    ),
]
Artifacts = Annotated[
    Path | None,
    _running(
        "--artifacts", "DIR", "Build nothing: test these wheels and packages.", parser=options.path
    ),
]
On = Annotated[
    str | None,
    _running("--on", "SDK", "Test in this SDK; `local` is this machine, with no sandbox."),
]
Command = Annotated[
    str | None, _running("--command", "CMD", "Run this in place of the recipe's command.")
]
Timeout = Annotated[
    str | None, _running("--timeout", "TIME", "Each cell's time limit, such as 90 or 45m.")
]
Retries = Annotated[
    int | None,
    _running("--retries", "N", "Retry failed tests up to N times.", min=0, max=MAX_RETRIES),
]
Results = Annotated[
    Path | None,
    options.path_option("--results", "DIR", "Where results go. Default: OUTPUT/results."),
]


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
    cell: Cell = None,
    skip: Skip = None,
    shard: Shard = None,
    failed: Failed = False,
    require: Require = None,
    max_level: MaxLevel = "hardware",
    emulators: Emulators = None,
    artifacts: Artifacts = None,
    on: On = None,
    test_command: Command = None,
    timeout: Timeout = None,
    retries: Retries = None,
    executor: options.Executor = DEFAULT_EXECUTOR,
    directory: options.Output = options.DEFAULT_OUTPUT,
    results: Results = None,
    offline: options.Offline = False,
    jobs: options.Jobs = None,
    as_json: options.Json = False,
) -> None:
    """Build what is missing, and test each cell on a GPU, an emulator or the host."""
    selection = options.read_selection(
        recipe, rocm, arch, formats, enable, disable, cuda, tier, only, axes
    )
    cache, results = options.open_cache(), results or directory / "results"
    on = parse_test_sdk(on, selection)
    emulators = emulators or settings.emulators_file()
    policy = make_policy(selection, test_command, timeout, retries, require, max_level)
    prebuilt: list[ArtifactSet] = []
    if artifacts:
        selection, prebuilt = read_prebuilt(
            artifacts,
            selection,
            named_sdks=bool(rocm or cuda or only),
            named_formats=bool(formats or selection.tier.formats),
            named_cells=bool(cell),
            on=on,
        )
    failed_at = failed_cells(results, on) if failed else None
    flags_to_repeat = {
        **{"--rocm": rocm, "--cuda": cuda, "--arch": arch, "--format": formats, "--tier": tier},
        **{"--with": enable, "--without": disable, "--artifacts": artifacts, "--on": on},
        **{"--command": test_command, "--timeout": timeout, "--emulators": emulators},
        **{"--only": only, "--axis": axes, "--require": require},
        "--max-level": None if policy.max_level == "hardware" else policy.max_level,
        "--executor": None if executor == DEFAULT_EXECUTOR else executor,
        "--output": None if directory == options.DEFAULT_OUTPUT else directory,
    }
    session = Session(
        cache=cache,
        selection=selection,
        chosen=choose(
            selection, patterns=cell or (), skip=skip or (), shard=shard, failed=failed_at
        ),
        policy=replace(policy, failed_at=failed_at or {}),
        emulators=read_emulators(emulators, selection.recipe.sdks),
        output=directory,
        results=results,
        jobs=jobs or default_jobs(),
        command_line=_command_line(recipe, flags_to_repeat),
        on=on,
        prebuilt=prebuilt,
        cluster=open_cluster(executor, cache, selection.recipe),
    )
    try:
        builds, tests = session.run()
    except KeyboardInterrupt:
        progress.note("the cells that ended are saved; with --failed, only the others run")
        raise
    records = [test.record for test in tests]
    if as_json:
        cells = [record.model_dump(exclude={"kind", "log_tail"}) for record in records]
        output.print_json({"cells": cells, "builds": list(map(tables.build_as_json, builds))})
    elif tests:
        tables.print_results(builds, tests)
    errors = {build.id: build.error for build in builds if build.error}
    for test in tests:
        errors |= test.errors
    failures = [record for record in records if record.status == "failed"]
    output.exit_with_cell_errors(
        errors, [f"To run {cell.id} again: {cell.reproduce}" for cell in failures]
    )


def _command_line(recipe: Path | None, flags: Mapping[str, object]) -> list[str]:
    """Return the argv of a `hipship test` with these flags. A list value repeats its flag."""
    words = ["hipship", "test", str(recipe)] if recipe else ["hipship", "test"]
    for flag, values in flags.items():
        for value in values if isinstance(values, list) else filter(None, [values]):
            words += [flag, str(value)]
    return words
