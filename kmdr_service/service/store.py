"""The data directory: records in SQLite, arrays in files beside it."""

import fcntl
import shutil
import sqlite3
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

from kmdr_service.errors import InvalidInput
from kmdr_service.service.errors import NotFound
from kmdr_service.service.records import DatasetRecord, ModelRecord, Record

# Version 2 has the same tables, but records that release 0.1.0 cannot read, such as jobs with a `kind`.
SCHEMA_VERSION = 2
_RECORD = "(number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, state TEXT, record TEXT NOT NULL)"
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE datasets {_RECORD};
    CREATE TABLE jobs {_RECORD};
    CREATE TABLE models {_RECORD};
    CREATE INDEX jobs_by_state ON jobs (state);
    CREATE TABLE aliases (name TEXT PRIMARY KEY, model_id TEXT NOT NULL REFERENCES models (id));
    CREATE TABLE idempotency_keys (
        key TEXT PRIMARY KEY,
        fingerprint TEXT NOT NULL,
        job_id TEXT NOT NULL UNIQUE REFERENCES jobs (id) ON DELETE CASCADE
    );
    PRAGMA user_version = {SCHEMA_VERSION};
    COMMIT;
"""

R = TypeVar("R", bound=Record)


class Store:
    """One server's hold on a data directory. Safe to use from any thread."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()  # workers have another working directory
        self.root.mkdir(parents=True, exist_ok=True)
        self._claim = (self.root / "server.lock").open("w")
        try:
            fcntl.flock(self._claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._claim.close()
            raise InvalidInput(f"another server is using {self.root}; stop it, or choose another --data-dir") from None
        self._lock = threading.RLock()
        self._database = sqlite3.connect(self.root / "records.sqlite", check_same_thread=False, isolation_level=None)
        self._prepare_database()
        shutil.rmtree(self.root / "incoming", ignore_errors=True)
        for folder in ("datasets", "models", "checkpoints", "results", "incoming"):
            (self.root / folder).mkdir(exist_ok=True)
        self.datasets = Table(self, "datasets", "data set", DatasetRecord.model_validate_json)
        self.models = Table(self, "models", "model", ModelRecord.model_validate_json)

    def _prepare_database(self) -> None:
        [(version,)] = self.execute("PRAGMA user_version")
        if version > SCHEMA_VERSION:
            self.close()
            raise InvalidInput(
                f"{self.root} was written by a newer release (schema version {version}; this one reads "
                f"{SCHEMA_VERSION}): upgrade kmdr-service"
            )
        # A commit then survives the death of the process without waiting for the disk.
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON")
        if version == 0:
            self._database.executescript(_SCHEMA)
        elif version < SCHEMA_VERSION:
            self.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def close(self) -> None:
        with self._lock:
            self._database.close()
        self._claim.close()

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._database:
            self._database.execute("BEGIN")
            yield

    def result_file(self, job_id: str) -> Path:
        """Where a job leaves a table, as Parquet."""
        return self.root / "results" / f"{job_id}.parquet"

    def new_scratch(self) -> Path:
        """An empty folder on the same disk, for the caller to remove. The next start clears what a crash leaves."""
        return Path(tempfile.mkdtemp(dir=self.root / "incoming"))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self.new_scratch()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


class Table(Generic[R]):
    """The records of one kind, in the order of their creation."""

    def __init__(self, store: Store, name: str, noun: str, parse: Callable[[str], R]) -> None:
        self._execute = store.execute
        self._name = name
        self._noun = noun
        self._parse = parse

    def put(self, record: R) -> None:
        self._execute(
            f"INSERT INTO {self._name} (id, state, record) VALUES (?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET state = excluded.state, record = excluded.record",
            record.id,
            getattr(record, "state", None),
            record.model_dump_json(),
        )

    def get(self, record_id: str) -> R:
        found = self._execute(f"SELECT record FROM {self._name} WHERE id = ?", record_id)
        if not found:
            raise NotFound(f"there is no {self._noun} {record_id!r}; GET /v1/{self._name} lists them")
        return self._parse(found[0][0])

    def delete(self, record_id: str) -> None:
        self._execute(f"DELETE FROM {self._name} WHERE id = ?", record_id)

    def in_state(self, state: str) -> list[R]:
        """Oldest first."""
        found = self._execute(f"SELECT record FROM {self._name} WHERE state = ? ORDER BY number", state)
        return [self._parse(text) for (text,) in found]

    def page(self, limit: int, cursor: int | None, state: str | None = None) -> tuple[list[R], int | None]:
        """Newest first, and the cursor of the next page if there is one."""
        found = self._execute(
            f"SELECT number, record FROM {self._name} WHERE number < ? AND state IS coalesce(?, state) "
            "ORDER BY number DESC LIMIT ?",
            cursor or 2**63 - 1,
            state,
            limit + 1,
        )
        records = [self._parse(text) for _, text in found[:limit]]
        return records, found[limit - 1][0] if len(found) > limit else None
