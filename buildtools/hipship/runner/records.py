"""The lines of a run's journal, from which every report is made."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from hipship.base.documents import Stored
from hipship.matrix.manifest import PatchRecord
from hipship.recipe.axes import Variant
from hipship.recipe.fields import Level
from hipship.runner.counts import TestCounts
from hipship.runner.secrets import masked

Status = Literal["passed", "failed", "skipped"]
Mark = Literal["flaky", "known failure", "unexpected pass", "built only", "missing"]
# Text that comes from a command, or from the command line.
Masked = Annotated[str, AfterValidator(masked)]


def now() -> str:
    """As text that sorts by time."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


class CellName(Stored):
    id: str
    # The name of its SDK.
    rocm: str
    arch: str
    # The runtime, if that is not its own SDK.
    on: str | None = None

    @property
    def key(self) -> tuple[str, str | None]:
        return self.id, self.on

    @property
    def variant(self) -> Variant:
        return Variant.of_cell(self.id)

    @property
    def label(self) -> str:
        return f"{self.id} on {self.on}" if self.on else self.id


class RunRecord(Stored):
    """The first line. It is written before any work, so that what never ended shows."""

    kind: Literal["run"] = "run"
    version: Literal[1] = 1
    package: str
    started: str = Field(default_factory=now)
    # Cells that this run is to test, and those that it leaves to other shards or jobs.
    planned: list[CellName] = []
    elsewhere: list[CellName] = []
    # Build cells that other jobs must make, and test cells that have only that to show.
    builds: list[str] = []
    built_only: list[CellName] = []


class SourceRecord(Stored):
    kind: Literal["source"] = "source"
    # Of the source and its patches.
    digest: str


class SdkRecord(Stored):
    kind: Literal["sdk"] = "sdk"
    name: str
    packages: dict[str, str] = {}
    # Test cells that were forecast, and turned out not to exist.
    left_out: list[str] = []


class BuildRecord(Stored):
    kind: Literal["build"] = "build"
    id: str
    rocm: str
    # `given` by --artifacts.
    status: Literal["built", "cached", "given", "failed"]
    archs: list[str] = []
    patches: list[PatchRecord] = []
    reason: Masked = ""
    log_tail: Masked = ""
    seconds: float = 0.0


class CellRecord(CellName):
    kind: Literal["cell"] = "cell"
    status: Status
    # None if nothing was run.
    level: Level | None = None
    reason: Masked = ""
    marks: list[Mark] = []
    describe: Masked = ""
    backend: Masked = ""
    device: str = ""
    tests: TestCounts | None = None
    attempts: int = 0
    seconds: float = 0.0
    finished: str = Field(default_factory=now)
    logs: list[str] = []
    log_tail: Masked = ""
    reproduce: Masked = ""


Record = RunRecord | SourceRecord | SdkRecord | BuildRecord | CellRecord
