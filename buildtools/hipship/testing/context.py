"""The settings of a test run. They can be pickled, so that a cluster job can run some cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hipship.config.cells import CellId
from hipship.config.fields import LEVELS, Level, check_test_command, parse_level, parse_seconds
from hipship.config.loader import Recipe
from hipship.config.model import Expectation, KnownFailure, Test
from hipship.plan.selection import Selection, parse_value
from hipship.sdk.base import Sdk
from hipship.testing.artifact_sets import ArtifactSet
from hipship.testing.devices import Device
from hipship.testing.emulators import Emulators
from hipship.util.cache import Cache
from hipship.util.errors import BadInputError, unknown_name
from hipship.util.source_tree import Tree


@dataclass(frozen=True)
class TestPolicy:
    """The recipe's [test] section, as overridden by --tier and other flags."""

    test: Test
    timeout: int
    retries: int
    # A tier's or a flag's command, in place of the recipe's.
    command: str | None = None
    require: Level | None = None
    max_level: Level = "hardware"
    # For --failed: by cell, the level at which it failed. A pass below that fixes nothing.
    failed_at: Mapping[str, Level] = field(default_factory=dict)

    def required_level(self, cell: CellId) -> Level | None:
        """Return where a cell must at least run to pass (host, emulated, hardware), or None."""
        earlier = self.failed_at.get(str(cell), "host")
        if not self.require and earlier != "host" and self.allows(earlier):
            return earlier
        return self.require

    def test_command(self, level: Level) -> str | None:
        on_gpu = None if level == "host" else self.test.gpu_command
        return self.command or on_gpu or self.test.command

    def describe_command(self, level: Level) -> str | None:
        on_gpu = None if level == "host" else self.test.gpu_describe
        return on_gpu or self.test.describe

    def known_failures(self, cell: CellId, level: Level | None) -> list[KnownFailure]:
        return [entry for entry in self.test.known_failures if _is_for(entry, cell, level)]

    def expectations(self, cell: CellId, level: Level | None) -> list[Expectation]:
        return [entry for entry in self.test.expect if _is_for(entry, cell, level)]

    def allows(self, level: Level) -> bool:
        return LEVELS.index(level) <= LEVELS.index(self.max_level)


@dataclass(frozen=True)
class CellGroup:
    """Test cells that differ only in GPU architecture. They share artifacts and one no-GPU run."""

    cells: Sequence[CellId]
    artifact_sets: Sequence[ArtifactSet]
    # The name of the SDK that the tests run in: the cells' own, unless --on names another.
    on: str
    # That SDK. None if the artifact sets have an error.
    sdk: Sdk | None


@dataclass(frozen=True)
class TestContext:
    """The recipe, source, settings and log directory that all cells of a test run share."""

    cache: Cache
    recipe: Recipe
    source: Tree
    policy: TestPolicy
    emulators: Emulators
    logs: Path
    # The command that runs one cell again, once `--cell ID` is added.
    command_line: Sequence[str]

    def emulator_for(self, group: CellGroup, cell: CellId) -> Device | None:
        """Return the emulator that a cell tries if it gets no GPU, or None."""
        if not self.policy.allows("emulated"):
            return None
        return self.emulators.find(group.on, cell.arch, group.sdk)


def make_policy(
    selection: Selection,
    command: str | None,
    timeout: str | None,
    retries: int | None,
    require: str | None,
    max_level: str,
) -> TestPolicy:
    """Return the test settings. A flag overrides the [tiers] entry, which overrides [test]."""
    config, tier = selection.recipe.config, selection.tier
    test = config.test
    policy = TestPolicy(
        test,
        timeout=parse_value("--timeout", timeout, parse_seconds) or tier.timeout or test.timeout,
        retries=test.retries if retries is None else retries,
        command=parse_value("--command", command, check_test_command) or tier.command,
        require=parse_value("--require", require, parse_level),
        max_level=parse_value("--max-level", max_level, parse_level) or "hardware",
    )
    if policy.require and not policy.allows(policy.require):
        raise BadInputError(f"--require {policy.require} is above --max-level {policy.max_level}")
    for name in (name for expectation in test.expect for name in expectation.needs):
        if name not in config.features:
            problem = unknown_name("feature", name, config.features)
            raise BadInputError(f"{selection.recipe.file}: test.expect.needs: {problem}")
    return policy


def _is_for(entry: KnownFailure | Expectation, cell: CellId, level: Level | None) -> bool:
    return cell.matches(entry.cells) and level in (entry.levels or LEVELS)
