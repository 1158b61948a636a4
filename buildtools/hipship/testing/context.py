"""What a run is to do. All of it pickles, so that a job on another machine can do a part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.config.cells import PLAIN, Variant, cell_id, matches
from hipship.config.fields import LEVELS, Level
from hipship.config.loader import Recipe
from hipship.config.model import Expectation, KnownFailure, Test
from hipship.testing.artifact_sets import ArtifactSet
from hipship.testing.emulators import Emulators
from hipship.testing.install import TestSdk
from hipship.util.cache import Cache
from hipship.util.source_tree import Tree


@dataclass(frozen=True)
class TestPolicy:
    test: Test
    timeout: int
    retries: int
    # A tier's or a flag's, in place of the recipe's.
    command: str | None = None
    require: Level | None = None
    max_level: Level = "hardware"
    # For --failed: the level at which a cell failed, below which a pass would mend nothing.
    failed_at: Mapping[str, Level] = field(default_factory=dict)

    def required_of(self, cell: str) -> Level | None:
        earlier = self.failed_at.get(cell)
        return self.require or (earlier if earlier and self.allows(earlier) else None)

    def commands_at(self, level: Level) -> tuple[str | None, str | None]:
        """The one that tests, and the one that describes."""
        test = self.test
        if level == "host":
            return self.command or test.command, test.describe
        return self.command or test.gpu_command or test.command, test.gpu_describe or test.describe

    def known_failures(self, cell: str, level: Level | None) -> list[KnownFailure]:
        return [entry for entry in self.test.known_failures if _is_for(entry, cell, level)]

    def expectations(self, cell: str, level: Level | None) -> list[Expectation]:
        return [entry for entry in self.test.expect if _is_for(entry, cell, level)]

    def allows(self, level: Level) -> bool:
        return LEVELS.index(level) <= LEVELS.index(self.max_level)


def _is_for(entry: KnownFailure | Expectation, cell: str, level: Level | None) -> bool:
    return matches(cell, entry.cells) and level in (entry.levels or LEVELS)


@dataclass(frozen=True, eq=False)
class CellGroup:
    """The test cells of one SDK and variant. They share artifacts, and one run on the host."""

    sdk: str
    archs: Sequence[str]
    subjects: Sequence[ArtifactSet]
    runtime: TestSdk
    variant: Variant = PLAIN

    def cell_id(self, arch: str) -> str:
        return cell_id(self.sdk, arch, self.variant)

    @property
    def on(self) -> str | None:
        return None if self.runtime.name == self.sdk else self.runtime.name


@dataclass(frozen=True)
class TestContext:
    cache: Cache
    recipe: Recipe
    source: Tree
    policy: TestPolicy
    emulators: Emulators
    logs: Path
    # With `--cell ID` it runs one cell again.
    command_line: Sequence[str]
