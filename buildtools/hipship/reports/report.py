"""A report, and the wording that all of its forms share."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property

from hipship.config.cells import directory_name
from hipship.config.fields import LEVELS
from hipship.reports.merge import ResultMatrix, RunChange, changes_between, merge
from hipship.rocm.architectures import is_nvidia, sort_archs
from hipship.testing.journal import BuildRecord, CellRecord, Run

CHANGE_HEADER = ("changed", "where", "before", "now")
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# What XML can't hold, and what would drive a terminal or turn text around.
_NO_TEXT = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


@dataclass(frozen=True)
class Report:
    matrix: ResultMatrix
    changes: Sequence[RunChange]
    # Whether there was anything to compare with.
    has_earlier: bool

    @cached_property
    def archs(self) -> list[str]:
        return sorted(sort_archs(cell.arch for cell in self.matrix.cells.values()), key=is_nvidia)

    @cached_property
    def rows(self) -> dict[str, list[CellRecord | None]]:
        """By SDK, a place for each architecture."""
        rows: dict[str, dict[str, CellRecord]] = {}
        for cell in sorted(self.matrix.cells.values(), key=_by_version):
            name = (
                directory_name(cell.rocm)
                + cell.variant.suffix
                + (f" on {cell.on}" if cell.on else "")
            )
            rows.setdefault(name, {})[cell.arch] = cell
        return {name: list(map(row.get, self.archs)) for name, row in rows.items()}

    @cached_property
    def cells(self) -> list[CellRecord]:
        return [cell for row in self.rows.values() for cell in row if cell]

    @property
    def builds(self) -> list[BuildRecord]:
        return list(self.matrix.builds.values())

    @property
    def failed_builds(self) -> list[BuildRecord]:
        return [build for build in self.builds if build.status == "failed"]

    @property
    def remarkable(self) -> list[CellRecord]:
        """The cells that need a word, failures first."""
        cells = [cell for cell in self.cells if cell.marks != ["built only"]]
        cells = [cell for cell in cells if cell.status != "passed" or cell.marks or cell.log_tail]
        return sorted(cells, key=lambda cell: cell.status != "failed")

    @property
    def change_rows(self) -> list[list[str]]:
        return [
            [
                each.kind,
                f"{each.where} {each.name}".strip(),
                each.before or "absent",
                each.after or "absent",
            ]
            for each in self.changes
        ]

    @property
    def summary(self) -> str:
        """Passes are counted by level, so that none is taken for more than it is."""
        passed = Counter(cell.level for cell in self.cells if cell.status == "passed")
        others = Counter(verdict_of(cell) for cell in self.cells if cell.status != "passed")
        places = {"hardware": "on hardware", "emulated": "emulated", "host": "on the host"}
        counts = [
            f"{passed[level]} passed {places[level]}" for level in LEVELS[::-1] if passed[level]
        ]
        counts += [f"{count} {word}" for word, count in others.items()]
        counts += [f"{len(self.failed_builds)} not built"] if self.failed_builds else []
        return ", ".join(counts) or f"{len(self.builds)} built, and no test ran"

    def as_json(self) -> dict[str, object]:
        return {
            "version": 1,
            "package": self.matrix.package,
            "ok": self.matrix.ok,
            "summary": self.summary,
            "cells": [cell.model_dump(exclude={"kind"}) for cell in self.cells],
            "builds": [build.model_dump(exclude={"kind"}) for build in self.builds],
            "changes": list(map(asdict, self.changes)),
        }


def make_report(runs: Sequence[Run], against: Sequence[Run] | None = None) -> Report:
    """Without other runs to hold it `against`, each result is compared with its forerunner."""
    latest, earlier = merge(runs)
    earlier = earlier if against is None else merge(against)[0]
    return Report(latest, changes_between(earlier, latest), bool(earlier.cells))


def _by_version(cell: CellRecord) -> tuple[object, ...]:
    """10.0 comes after 7.2."""
    padded = re.sub(r"[0-9]+", lambda number: number[0].zfill(9), cell.rocm)
    return padded, cell.on or "", cell.variant.suffix


def verdict_of(cell: CellRecord) -> str:
    """The status, or the mark that says more."""
    return cell.marks[0] if cell.marks and cell.status != "passed" else cell.status


def lines_of(cell: CellRecord) -> list[str]:
    """What a grid shows for a cell."""
    marks = cell.marks if cell.status == "passed" else []
    lines = [
        verdict_of(cell),
        *marks,
        cell.level,
        cell.backend,
        cell.level and duration(cell.seconds),
    ]
    return [line for line in lines if line]


def duration(seconds: float) -> str:
    if seconds < 9.95:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def plain(text: str) -> str:
    return _NO_TEXT.sub(
        "?", _ESCAPE_SEQUENCE.sub("", text).replace("\r\n", "\n").replace("\r", "\n")
    )
