"""A build cell, its cache key and its result."""

import functools
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

import hipship
from hipship.config.cells import Variant
from hipship.config.loader import Recipe
from hipship.config.overrides import BuildSettings, CellFacts, settings_for
from hipship.formats.base import BuildInputs, Format, get_format
from hipship.patches.patch import Patch
from hipship.plan.plan import Target
from hipship.sdk.base import Sdk
from hipship.util.errors import HipshipError
from hipship.util.files import digest_of, sha256_of
from hipship.util.source_tree import Tree

# A build cell, and the key that covers everything its artifacts depend on.


@dataclass(frozen=True)
class Cell(ABC):
    id: str
    recipe: Recipe
    format_name: str
    archs: list[str]
    features: dict[str, bool]
    source: Tree
    patches: list[Patch]
    epoch: int
    # The project's, unless the build finds it by itself.
    version: str | None = field(default=None, kw_only=True)

    @property
    def log_name(self) -> str:
        return f"{self.recipe.config.package.name}-{self.id}-{self.key[:8]}"

    @property
    def format(self) -> Format:
        return get_format(self.format_name)

    @property
    def variant(self) -> Variant:
        return Variant.of_cell(self.id)

    @functools.cached_property
    def settings(self) -> BuildSettings:
        return settings_for(self.recipe.config, self.facts)

    @property
    @abstractmethod
    def facts(self) -> CellFacts: ...

    @functools.cached_property
    def key(self) -> str:
        config = self.recipe.config
        return digest_of(
            {
                "cell": [config.package.name, self.id],
                "source": self.source.digest,
                "patches": [(patch.name, patch.sha256, patch.options) for patch in self.patches],
                "features": {
                    name: [enabled, config.features[name].model_dump(include={"option", "proof"})]
                    for name, enabled in self.features.items()
                },
                "archs": sorted(self.archs),
                "waivers": [[each.code, each.paths] for each in config.audit.waive],
                "settings": asdict(self.settings),
                "package": config.package.model_dump(exclude={"source", "add", "patches"}),
                "wheel": config.wheel.model_dump(include={"groups", "compress"}),
                "version": self.version,
                "epoch": self.epoch,
                "hipship": _own_code(),
                **self._tools(),
            }
        )

    @abstractmethod
    def _tools(self) -> dict[str, object]:
        """What else goes into the build."""


@dataclass(frozen=True)
class BuildCell(Cell):
    sdk: Sdk
    inputs: BuildInputs

    @property
    def format(self) -> Format:
        return super().format.for_sdk(self.sdk)

    @property
    def facts(self) -> CellFacts:
        sdk = self.sdk
        return CellFacts(
            sdk.name, sdk.rocm, self.format_name, self.archs, self.variant, self.version
        )

    @property
    def untracked(self) -> list[str]:
        """The files that git does not track, and that the cell's source package would hold."""
        if not self.format.ships_source:
            return []
        packaging = self.inputs.packaging
        return sorted({*self.source.untracked, *(packaging.untracked if packaging else ())})

    def _tools(self) -> dict[str, object]:
        return {
            "python": [file.sha256 for file in self.inputs.wheels.interpreter],
            "packaging": self.inputs.packaging and self.inputs.packaging.digest,
            "untracked": self.untracked,
            "sdk": self.sdk.digest,
            "inherited": self.sdk.inherited,
            "downloads": [file.sha256 for file in self.inputs.sysroot + self.inputs.wheels.files],
        }


@functools.cache
def _own_code() -> str:
    package = Path(hipship.__file__).parent
    files = [file for pattern in ("*.py", "*.toml", "*.jinja") for file in package.rglob(pattern)]
    return digest_of({str(file.relative_to(package)): sha256_of(file) for file in files})


# What became of a build cell.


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
        variant = "" if get_format(self.format_name).names_variants else self.target.variant.suffix
        return Path(self.target.directory_name, variant.removeprefix("-"))

    @property
    def targets(self) -> list[Target]:
        """Those of the SDKs that have a part in it."""
        return [self.target]

    @property
    def is_missing(self) -> bool:
        return not self.error and not self.artifacts
