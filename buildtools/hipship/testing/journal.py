"""The journal of a run's results, from which every report is made."""

import json
import os
import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import AfterValidator, Field, ValidationError

from hipship.artifacts.manifest import PatchRecord
from hipship.build.source import JOURNAL_NAME
from hipship.config.cells import Variant
from hipship.config.fields import Level
from hipship.testing.test_output import TestCounts
from hipship.util import progress
from hipship.util.documents import Stored
from hipship.util.errors import BadInputError
from hipship.util.files import decode_text, read_user_bytes
from hipship.util.secrets import masked

# The lines of a run's journal, from which every report is made.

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


# A run's results on disk: a folder with its logs, and a journal that grows by a line per cell.

Kind = TypeVar("Kind", SourceRecord, SdkRecord, BuildRecord, CellRecord)

_TAIL_BYTES = 24 << 10
_JOURNAL_LIMIT = 256 << 20
_MODELS: dict[str, type[Record]] = {
    "run": RunRecord,
    "source": SourceRecord,
    "sdk": SdkRecord,
    "build": BuildRecord,
    "cell": CellRecord,
}


class Journal:
    def __init__(self, results: Path, header: RunRecord) -> None:
        stamp = header.started[:19].replace("-", "").replace(":", "")
        # Shards on different machines must not take the same name.
        self.directory = results.absolute() / f"{stamp}Z-{secrets.token_hex(4)}"
        self.directory.mkdir(parents=True)
        self._mutex = threading.Lock()
        self.add(header)

    def add(self, record: Record) -> None:
        line = json.dumps(record.model_dump()) + "\n"
        with self._mutex, (self.directory / JOURNAL_NAME).open("a") as stream:
            stream.write(line)
            stream.flush()
            os.fdatasync(stream.fileno())


def tail_of(logs: Iterable[Path]) -> str:
    """The ends of logs, which travel with the result."""
    tails = []
    for log in filter(Path.exists, dict.fromkeys(logs)):
        with log.open("rb") as stream:
            start = stream.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            text = stream.read(_TAIL_BYTES).decode(errors="replace").strip()
        # What the cut leaves of a word may be part of a secret, which could not be masked.
        text = re.sub(r"^\S{1,4096}", "", text) if start else text
        tails.append(f"[the end of {log.name}]\n{text}" if start else text)
    return "\n\n".join(tails)


@dataclass(frozen=True)
class Run:
    header: RunRecord
    records: Sequence[Record]

    def all(self, kind: type[Kind]) -> list[Kind]:
        return [record for record in self.records if isinstance(record, kind)]


def has_no_journal(place: Path) -> bool:
    files = place.rglob(JOURNAL_NAME) if place.is_dir() else [place]
    return all(file.is_file() and not file.stat().st_size for file in files)


def read_runs(places: Iterable[Path]) -> list[Run]:
    """Every run in these journals and folders, the oldest first."""
    files: dict[Path, Path] = {}
    for place in places:
        if not place.exists():
            raise BadInputError(f"{place} does not exist", "Run `hipship test` first.")
        for file in sorted(place.rglob(JOURNAL_NAME)) if place.is_dir() else [place]:
            files.setdefault(file.resolve(), file)
    # Of several copies of a journal, one may have been taken before its run ended.
    copies = sorted(chain(*map(_read, files.values())), key=lambda run: len(run.records))
    runs = {run.header.model_dump_json(): run for run in copies}
    return sorted(runs.values(), key=lambda run: run.header.started)


def _read(file: Path) -> list[Run]:
    """Journals that were joined with `cat` are several runs."""
    runs: list[tuple[RunRecord, list[Record]]] = []
    for record in _records(file):
        if isinstance(record, RunRecord):
            runs.append((record, []))
        elif runs:
            runs[-1][1].append(record)
        else:
            raise BadInputError(f"{file} is damaged: its first line is gone")
    return [Run(header, records) for header, records in runs]


def _records(file: Path) -> Iterator[Record]:
    lines = decode_text(read_user_bytes(file, _JOURNAL_LIMIT)).split("\n")
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            fields = json.loads(line)
            kind, version = fields["kind"], fields.get("version", 1)
            if version != 1:
                message = f"{file}: this hipship can't read format version {version!r}"
                raise BadInputError(message, "Upgrade hipship.")
            if kind in _MODELS:
                yield _MODELS[kind].model_validate(fields)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            # A crash or a full disk can cut the last line short.
            is_cut = number == len(lines) and line.startswith('{"')
            if not is_cut or isinstance(error, ValidationError | KeyError):
                raise BadInputError(
                    f"{file}: line {number} is no result of hipship's",
                    f"Name a folder of results, or a {JOURNAL_NAME} in one.",
                ) from error
            progress.note(f"{file}: the last line was cut short")
