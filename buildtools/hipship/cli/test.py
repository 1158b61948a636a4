"""`hipship test`."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from hipship.cli import options, output
from hipship.cli.options import path
from hipship.config.cells import is_cuda
from hipship.config.fields import LEVELS, Level, check_test_command, parse_seconds
from hipship.config.loader import parse_sdk_names
from hipship.config.model import MOST_RETRIES
from hipship.config.sdks import THIS_MACHINE
from hipship.plan.selection import Selection
from hipship.reports.merge import Key, merge
from hipship.testing.context import TestPolicy
from hipship.testing.journal import CellRecord, read_runs
from hipship.testing.selection import ChosenCells
from hipship.util import progress, settings
from hipship.util.errors import BadInputError, unknown
from hipship.util.parallel import default_jobs

# The flags that only `hipship test` has.

_CELLS, _LEVELS, _RUNNING = "Choosing cells", "Levels", "Running"


def _flag(name: str, metavar: str | None, panel: str, text: str, **more: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=text, rich_help_panel=panel, **more)


Cell = Annotated[
    list[str] | None, _flag("--cell", "ID", _CELLS, "Only this test cell, or pattern. Repeats.")
]
Skip = Annotated[
    list[str] | None, _flag("--skip", "ID", _CELLS, "Not this test cell, or pattern. Repeats.")
]
Shard = Annotated[str | None, _flag("--shard", "I/N", _CELLS, "One of N parts, from 1/N to N/N.")]
Failed = Annotated[
    bool, _flag("--failed", None, _CELLS, "Only cells whose last run failed or never ended.")
]
Require = Annotated[
    str | None,
    _flag("--require", "LEVEL", _LEVELS, "Fail cells below host, emulated or hardware."),
]
MaxLevel = Annotated[str, _flag("--max-level", "LEVEL", _LEVELS, "Try nothing above this level.")]
Emulators = Annotated[
    Path | None,
    _flag(
        "--emulators",
        "FILE",
        _LEVELS,
        "The emulators' commands. Default: $HIPSHIP_EMULATORS.",
        parser=path,
    ),
]
Artifacts = Annotated[
    Path | None,
    _flag(
        "--artifacts",
        "DIR",
        _RUNNING,
        "Build nothing: test these wheels and packages.",
        parser=path,
    ),
]
On = Annotated[
    str | None,
    _flag("--on", "SDK", _RUNNING, "Test in this SDK; `local` is this machine, with no sandbox."),
]
Command = Annotated[
    str | None, _flag("--command", "CMD", _RUNNING, "In place of the recipe's test command.")
]
Timeout = Annotated[
    str | None, _flag("--timeout", "TIME", _RUNNING, "For each cell: seconds, or such as 45m.")
]
Retries = Annotated[
    int | None,
    _flag("--retries", "N", _RUNNING, "Attempts after a failure.", min=0, max=MOST_RETRIES),
]


# From the flags of `hipship test` to what a session takes.

Value = TypeVar("Value")


def _parsed(flag: str, text: str | None, parse: Callable[[str], Value]) -> Value | None:
    if text is None:
        return None
    # An unset variable in a CI script must not quietly turn a check off.
    if not text.strip():
        raise BadInputError(f"{flag} is empty")
    try:
        return parse(text)
    except ValueError as error:
        raise BadInputError(f"{flag}: {error}") from error


def _level(text: str) -> Level:
    for level in LEVELS:
        if level == text.strip().lower():
            return level
    raise ValueError(unknown("level", text, LEVELS))


def make_policy(
    selection: Selection,
    command: str | None,
    timeout: str | None,
    retries: int | None,
    require: str | None,
    max_level: str,
) -> TestPolicy:
    test, tier = selection.recipe.config.test, selection.tier
    policy = TestPolicy(
        test,
        timeout=_parsed("--timeout", timeout, parse_seconds) or tier.timeout or test.timeout,
        retries=test.retries if retries is None else retries,
        command=_parsed("--command", command, check_test_command) or tier.command,
        require=_parsed("--require", require, _level),
        max_level=_parsed("--max-level", max_level, _level) or "hardware",
    )
    if policy.require and not policy.allows(policy.require):
        raise BadInputError(f"--require {policy.require} is above --max-level {policy.max_level}")
    features = selection.recipe.config.features
    for name in (name for expectation in test.expect for name in expectation.needs):
        if name not in features:
            problem = unknown("feature", name, features)
            raise BadInputError(f"{selection.recipe.file}: test.expect.needs: {problem}")
    return policy


def parse_runtime(on: str | None, selection: Selection) -> str | None:
    def parse(text: str) -> str:
        if is_cuda(text):
            return text
        name, *others = parse_sdk_names([text], selection.recipe.sdks) or [""]
        if others or not name:
            raise ValueError(f"tests run in one SDK, not in {text!r}")
        return name

    name = _parsed("--on", on, parse)
    for sdk in selection.parts if name and name != THIS_MACHINE else ():
        if is_cuda(sdk) != is_cuda(name or ""):
            raise BadInputError(f"--on: SDK {name} is for other GPUs than SDK {sdk}")
    return name


def failed_cells(results: Path, on: str | None) -> dict[str, Level]:
    """Each with the highest level at which it has failed since it last did not."""
    runs = read_runs([results]) if results.exists() else []
    if not runs:
        raise BadInputError(f"--failed: there are no results in {results}", "Run without it first.")
    levels: dict[Key, Level] = {}
    for cell in (cell for run in runs for cell in run.all(CellRecord)):
        level = max(levels.pop(cell.key, "host"), cell.level or "host", key=LEVELS.index)
        levels |= {cell.key: level} if cell.status == "failed" else {}
    return {
        cell.id: levels.get(cell.key, "host")
        for cell in merge(runs)[0].cells.values()
        if cell.status == "failed" and (cell.on or cell.rocm) == (on or cell.rocm)
    }


def note_if_idle(choice: ChosenCells, failed: Collection[str] | None) -> None:
    chosen = {cell.id for cell in (*choice.cells, *choice.elsewhere)}
    if others := sorted(set(failed or ()) - chosen):
        progress.note(f"these failed too, but the flags don't choose them: {', '.join(others)}")
    if not choice.cells:
        progress.note("this shard has no cell" if failed is None else "no cell is to be run again")


def command_line(recipe: Path | None, flags: Mapping[str, object]) -> list[str]:
    words = ["hipship", "test", *([str(recipe)] if recipe else [])]
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [given] if given else []:
            words += [flag, str(value)]
    return words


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
    from hipship.cli import tables
    from hipship.testing.artifact_sets import read_given
    from hipship.testing.emulators import read_emulators
    from hipship.testing.selection import choose
    from hipship.testing.session import Session

    selection = options.read_selection(
        recipe, rocm, arch, formats, enable, disable, cuda, tier, only, axes
    )
    cache, results, given = options.open_cache(), results or directory / "results", None
    on = parse_runtime(on, selection)
    emulators = emulators or settings.emulators_file()
    policy = make_policy(selection, test_command, timeout, retries, require, max_level)
    if artifacts:
        selection, given = read_given(
            artifacts,
            selection,
            named_sdks=bool(rocm or cuda or only),
            named_formats=bool(formats or selection.tier.formats),
            named_cells=bool(cell),
            on=on,
        )
    again = failed_cells(results, on) if failed else None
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
        emulators=read_emulators(emulators, [*selection.recipe.sdks, THIS_MACHINE]),
        output=directory,
        results=results,
        jobs=jobs or default_jobs(),
        command_line=command_line(recipe, same_again),
        on=on,
        given=given,
        cluster=options.open_cluster(executor, selection),
    )
    note_if_idle(choice, again)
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
