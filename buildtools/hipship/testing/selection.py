"""Which of a selection's test cells a run takes: by pattern, by shard, or those that failed."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hipship.config.cells import cell_id, check_patterns, matches
from hipship.plan.plan import forecast
from hipship.plan.selection import Selection, parse_flag
from hipship.rocm.architectures import split_list
from hipship.testing.journal import CellName
from hipship.util.errors import BadInputError


@dataclass(frozen=True)
class ChosenCells:
    cells: list[CellName]
    # Those that are expected to exist: of this shard, and of the others.
    planned: list[CellName]
    elsewhere: list[CellName]


def choose(
    selection: Selection,
    *,
    on: str | None = None,
    patterns: Sequence[str] = (),
    skip: Sequence[str] = (),
    shard: str | None = None,
    only: Collection[str] | None = None,
) -> ChosenCells:
    """Needs no SDK, so that shards on different machines agree."""
    cells, doubtful = [], set()
    for sdk, part in selection.parts.items():
        runtime = None if on == sdk else on
        for variant, own in part.by_variant.items():
            cells += [
                CellName(id=cell_id(sdk, arch, variant), rocm=sdk, arch=arch, on=runtime)
                for arch in own.archs
            ]
            doubtful |= {cell_id(sdk, arch, variant) for arch in forecast(sdk, selection).left_out}

    def checked(values: Sequence[str]) -> list[str]:
        check_patterns(split_list(values), [cell.id for cell in cells])
        return split_list(values)

    wanted, unwanted = parse_flag("--cell", patterns, checked), parse_flag("--skip", skip, checked)
    cells = [c for c in cells if matches(c.id, wanted or "*") and not matches(c.id, unwanted)]
    if not cells:
        raise BadInputError("--skip leaves no cell")
    mine = _shard(cells, doubtful, *_parse_shard("1/1" if shard is None else shard))
    chosen = [cell for cell in cells if cell.id in mine and (only is None or cell.id in only)]
    return ChosenCells(
        cells=chosen,
        planned=[cell for cell in chosen if cell.id not in doubtful],
        elsewhere=[cell for cell in cells if cell.id not in mine and cell.id not in doubtful],
    )


def _parse_shard(text: str) -> tuple[int, int]:
    parts = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", text)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise BadInputError(f"--shard: {text!r} is no shard", "Of four, they are 1/4 to 4/4.")
    return int(parts[1]), int(parts[2])


def _shard(cells: list[CellName], doubtful: set[str], number: int, count: int) -> set[str]:
    """Neighbours stay together, so that a shard needs few SDKs. Doubtful cells weigh nothing."""
    weight, seen, mine = max(1, len(cells) - len(doubtful & {c.id for c in cells})), 0, set()
    for cell in cells:
        seen += cell.id not in doubtful
        if max(0, seen - 1) * count // weight == number - 1:
            mine.add(cell.id)
    return mine
