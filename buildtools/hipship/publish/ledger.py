"""The site's record of all that it has published. Every page is made from it."""

import re
from pathlib import Path
from typing import Annotated, Literal

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import Version
from pydantic import AfterValidator, Field

from hipship.build.source import LEDGER_NAME
from hipship.util.documents import Stored, read_document

# Each is one part of a path in the site.
_NAME = r"^[A-Za-z0-9][A-Za-z0-9_.+!-]*$"


def _as_distribution(filename: str) -> str:
    (parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename)(filename)
    return filename


class LedgerEntry(Stored):
    index: str = Field(pattern=_NAME)
    project: str = Field(pattern=_NAME)
    version: Annotated[str, AfterValidator(lambda text: str(Version(text)))]
    filename: Annotated[str, Field(pattern=_NAME), AfterValidator(_as_distribution)]
    size: int
    sha256: str
    # Of FILENAME.metadata, which only wheels have.
    metadata_sha256: str | None
    requires_python: str | None
    summary: str
    # The projects that it requires, as the front page installs it.
    requires: list[str]
    # The extras that install a group of architectures.
    groups: list[str]
    archs: list[str]
    features: list[str]
    # The ROCm versions in a universal wheel.
    rocm: list[str]
    has_sbom: bool

    @property
    def path(self) -> str:
        return f"{self.index}/{self.project}/{self.filename}"

    @property
    def identity(self) -> tuple[object, ...]:
        """To installers, Demo-1.0 and demo-1.0.0 are one file, and either may be taken."""
        tags = parse_wheel_filename(self.filename)[2:] if self.filename.endswith(".whl") else None
        return self.index, self.project, Version(self.version), tags

    @property
    def order(self) -> tuple[object, ...]:
        """The newest ROCm first, and in it the oldest release. 10.0 is newer than 7.2."""
        numbers = [-int(number) for number in re.findall(r"\d+", self.index)]
        kind = ("univ", "rocm", self.index[:4]).index(self.index[:4])
        return kind, numbers, self.index, self.project, Version(self.version), self.filename


class Ledger(Stored):
    version: Literal[1] = 1
    # Where the site is served, if it was ever told.
    url: str | None = None
    files: list[LedgerEntry] = Field(default_factory=list)


def read_ledger(site: Path) -> Ledger:
    if not (site / LEDGER_NAME).exists():
        return Ledger()
    remedy = "Restore it, or delete it: the next run makes it anew from the site's files."
    return read_document(site / LEDGER_NAME, Ledger, remedy)
