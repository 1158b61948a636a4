"""What became of a build cell."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from hipship.base.errors import HipshipError
from hipship.matrix.cell import Cell
from hipship.matrix.plan import Target


@dataclass(frozen=True)
class Difference:
    """Between two builds of a cell."""

    artifact: str
    # Its name in the artifact. Empty for the artifact as a whole.
    file: str
    what: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.artifact, self.file, self.what)))


@dataclass
class BuildResult:
    target: Target
    format_name: str
    status: Literal["built", "cached", "failed"] = "failed"
    cell: Cell | None = None
    artifacts: list[Path] = field(default_factory=list)
    # The cache's copies, which no other run replaces as it may those in the output folder.
    originals: list[Path] = field(default_factory=list)
    compiled: list[str] = field(default_factory=list)
    seconds: float = 0.0
    error: HipshipError | None = None
    # From a second build. None if there was none.
    differences: list[Difference] | None = None

    @property
    def id(self) -> str:
        return self.target.cell_id(self.format_name)

    @property
    def directory(self) -> Path:
        """In the output. Only a wheel's name tells variants apart."""
        variant = "" if self.format_name == "wheel" else self.target.variant.suffix
        return Path(self.target.directory_name, variant.removeprefix("-"))

    @property
    def targets(self) -> list[Target]:
        """Those of the SDKs that have a part in it."""
        return [self.target]

    @property
    def is_missing(self) -> bool:
        return not self.error and not self.artifacts
