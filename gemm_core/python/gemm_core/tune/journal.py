"""The tuner's SQLite journal of timings, compiled kernels and winners, from which a run resumes."""

import hashlib
import json
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gemm_core._errors import InputError
from gemm_core._native import BackendError
from gemm_core.tune.candidates import ENDED_AT_A_LIMIT, CandidateId, Trial
from gemm_core.tune.options import user_directory
from gemm_core.tune.triton_config import Kernel
from gemm_core.tune.tuning_file import TuningEntry, entry_from_json

_APPLICATION, _VERSION = int.from_bytes(b"GEMM"), 1
_REMEDY = "move it away, or name another --journal"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS trials (
    subject TEXT, shape TEXT, source TEXT, name TEXT, status TEXT, microseconds REAL, detail TEXT,
    search TEXT, PRIMARY KEY (subject, source, name));
CREATE TABLE IF NOT EXISTS kernels (key TEXT PRIMARY KEY, facts TEXT, code BLOB);
CREATE TABLE IF NOT EXISTS verdicts (subject TEXT PRIMARY KEY, search TEXT, entry TEXT);
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {_VERSION};
COMMIT;
"""


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


class Journal:
    """The SQLite database from which a tuning run resumes. Threads and processes may share it.

    `task`, in the column "subject", is a hash of a GEMM shape, a GPU model and library versions.
    `search` is a hash of the search options.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._database = sqlite3.connect(
                path, 60, isolation_level=None, check_same_thread=False
            )
            application, version, tables = self._database.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master)"
                " FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if tables and application != _APPLICATION:
                raise InputError(f"{path} is another program's database")
            if version > _VERSION:
                raise InputError(f"{path} was written by a later gemm-core")
            self._database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"{path}: {error}; {_REMEDY}") from None

    def _run(self, statement: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._database.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            raise BackendError(f"{self._path}: {error}") from None

    def trials(self, task: str, search: str) -> dict[CandidateId, Trial]:
        """Return the stored outcome of each kernel tried on a GEMM, oldest first.

        Kernels that hit a time or memory limit under other search options are left out.
        """
        columns = "source, name, status, microseconds, detail, search"
        rows = self._run(f"SELECT {columns} FROM trials WHERE subject = ? ORDER BY rowid", task)
        return {
            CandidateId(*row[:2]): Trial(*row[2:5])
            for row in rows
            if row[2] not in ENDED_AT_A_LIMIT or row[5] == search
        }

    def add_trial(
        self, task: str, search: str, shape: str, candidate_id: CandidateId, trial: Trial
    ) -> None:
        row = task, shape, *candidate_id, *trial, search
        self._run("INSERT OR REPLACE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?, ?)", *row)

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError):
            raise InputError(f"{self._path} is damaged; {_REMEDY}") from None

    def kernel(self, key: str) -> Kernel | None:
        for facts, code in self._run("SELECT facts, code FROM kernels WHERE key = ?", key):
            with self._parsing():
                return Kernel(**json.loads(facts), code=code)
        return None

    def add_kernel(self, key: str, kernel: Kernel) -> None:
        facts = asdict(kernel)
        code = facts.pop("code")
        self._run("INSERT OR REPLACE INTO kernels VALUES (?, ?, ?)", key, json.dumps(facts), code)

    def result(self, task: str, search: str) -> tuple[TuningEntry, bytes] | None:
        """Return a GEMM's stored winner and Triton binary for these search options, or None."""
        query = "SELECT entry FROM verdicts WHERE subject = ? AND search = ?"
        for (text,) in self._run(query, task, search):
            with self._parsing():
                stored = json.loads(text)
                code = bytes.fromhex(stored.pop("code"))
                return entry_from_json(stored), code
        return None

    def add_result(self, task: str, search: str, entry: TuningEntry, code: bytes) -> None:
        """Store a GEMM's winning kernel, replacing any found with other search options.

        Otherwise, repeating the earlier command would undo what this one gained.
        """
        row = task, search, json.dumps(entry.as_json() | {"code": code.hex()})
        self._run("INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?)", *row)

    def forget(self, task: str) -> None:
        for table in ("trials", "verdicts"):
            self._run(f"DELETE FROM {table} WHERE subject = ?", task)


def default_journal() -> Path:
    return user_directory("XDG_CACHE_HOME", ".cache") / "tune.sqlite"
