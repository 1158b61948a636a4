"""From the flags of `hipship test` to what a session takes."""

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TypeVar

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.base.suggest import unknown
from hipship.matrix.selection import Selection
from hipship.recipe.cells import is_cuda
from hipship.recipe.fields import LEVELS, Level, check_test_command, parse_seconds
from hipship.recipe.loader import parse_sdk_names
from hipship.recipe.rules import LOCAL
from hipship.reports.merge import Key, merge
from hipship.runner.choice import ChosenCells
from hipship.runner.journal import read_runs
from hipship.runner.orders import TestPolicy
from hipship.runner.records import CellRecord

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
    for sdk in selection.parts if name and name != LOCAL else ():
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
