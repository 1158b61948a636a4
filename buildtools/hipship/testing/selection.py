"""Chooses the test cells of one run: by pattern, by shard, or those that failed."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hipship.config.cells import CellId, check_patterns, is_cuda
from hipship.config.loader import parse_sdk_names
from hipship.config.sdks import THIS_MACHINE
from hipship.plan.plan import forecast
from hipship.plan.selection import Selection, parse_flag, parse_value
from hipship.rocm.architectures import split_list
from hipship.util import progress
from hipship.util.errors import BadInputError


@dataclass(frozen=True)
class ChosenCells:
    cells: Sequence[CellId]
    # The cells that the forecast expects their SDKs to have: of this shard, and of the others.
    planned: Sequence[CellId]
    elsewhere: Sequence[CellId]
    is_shard: bool


def choose(
    selection: Selection,
    *,
    patterns: Sequence[str] = (),
    skip: Sequence[str] = (),
    shard: str | None = None,
    failed: Collection[str] | None = None,
) -> ChosenCells:
    """Return the test cells that --cell, --skip, --shard and --failed choose.

    No SDK is probed for its architectures, so that shards on different machines agree.
    """
    cells = [cell.id for cell in selection.cells]
    expected = {cell.id for cell in forecast(selection).tests}

    def parse(values: Sequence[str]) -> list[str]:
        check_patterns(split_list(values), cells)
        return split_list(values)

    wanted, unwanted = parse_flag("--cell", patterns, parse), parse_flag("--skip", skip, parse)
    cells = [cell for cell in cells if cell.matches(wanted or ["*"]) and not cell.matches(unwanted)]
    if not cells:
        raise BadInputError("--skip leaves no cell")
    own = _shard(cells, expected, *_parse_shard("1/1" if shard is None else shard))
    chosen = [cell for cell in cells if cell in own and (failed is None or str(cell) in failed)]
    elsewhere = [cell for cell in cells if cell not in own and cell in expected]
    if others := sorted(set(failed or ()) - {str(cell) for cell in chosen + elsewhere}):
        progress.note(f"these failed too, but the flags don't choose them: {', '.join(others)}")
    if not chosen:
        progress.note("this shard has no cell" if failed is None else "no cell is to be run again")
    planned = [cell for cell in chosen if cell in expected]
    return ChosenCells(chosen, planned, elsewhere, is_shard=shard is not None)


def parse_test_sdk(on: str | None, selection: Selection) -> str | None:
    """Return the SDK that --on names, or None. Raise if that would mix CUDA and ROCm."""

    def parse(text: str) -> str:
        names = [text] if is_cuda(text) else parse_sdk_names([text], selection.recipe.sdks)
        if len(names) != 1:
            raise ValueError(f"tests run in one SDK, not in {text!r}")
        return names[0]

    name = parse_value("--on", on, parse)
    if name and name != THIS_MACHINE:
        for sdk in selection.sdk_names:
            if is_cuda(sdk) != is_cuda(name):
                raise BadInputError(f"--on: SDK {name} is for other GPUs than SDK {sdk}")
    return name


def _parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise BadInputError(f"--shard: {text!r} is not a shard", "Four shards are 1/4 to 4/4.")
    return int(parts[1]), int(parts[2])


def _shard(cells: list[CellId], expected: set[CellId], number: int, count: int) -> set[CellId]:
    """Return the cells of shard `number` of `count`. Only cells in `expected` count for balance.

    Neighbouring cells stay together, so that a shard needs few SDKs.
    """
    total, seen, own = max(1, len(expected.intersection(cells))), 0, set()
    for cell in cells:
        seen += cell in expected
        if max(0, seen - 1) * count // total == number - 1:
            own.add(cell)
    return own
