"""A run's results on disk: a folder with its logs, and a journal that grows by a line per cell."""

import json
import os
import re
import secrets
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from hipship.base import progress
from hipship.base.errors import BadInputError
from hipship.base.files import decode_text, read_user_bytes
from hipship.matrix.source import JOURNAL_NAME
from hipship.runner.records import (
    BuildRecord,
    CellRecord,
    Record,
    RunRecord,
    SdkRecord,
    SourceRecord,
)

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
