"""The data directory: records in SQLite, arrays in files beside it."""

import logging
import shutil
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Generic, TypeVar

from kmdr_service.errors import Damaged, InvalidInput
from kmdr_service.service import database
from kmdr_service.service.errors import NotFound, explain, is_storage_failure
from kmdr_service.service.logs import log
from kmdr_service.service.records import DatasetRecord, ModelRecord, Record
from kmdr_service.service.reserve import Reserve

_SETTLE_SECONDS = 1.0

R = TypeVar("R", bound=Record)


def claim(root: Path) -> IO[str]:
    """The directory is this process's until the returned file is closed."""
    if sys.platform == "win32":
        raise InvalidInput("the server does not run on Windows; use WSL or a container")
    import fcntl

    file = (root / "server.lock").open("w")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise InvalidInput(f"another server is using {root}; stop it, or choose another --data-dir") from None
    return file


class Store:
    """One server's hold on a data directory. Safe to use from any thread."""

    def __init__(self, root: Path) -> None:
        self.root = root.resolve()  # workers have another working directory
        self.root.mkdir(parents=True, exist_ok=True)
        self._lock = threading.RLock()
        self._settling: threading.Timer | None = None
        self._settled_changes = 0
        self._reserve = Reserve(self.root / "reserve")
        with ExitStack() as on_failure:
            self._claim = on_failure.enter_context(claim(self.root))
            database.check_present(self.root)
            shutil.rmtree(self.root / "incoming", ignore_errors=True)
            try:
                self._drawing_on_reserve(self._open)
            except sqlite3.OperationalError as error:
                raise InvalidInput(f"cannot open {self.root / database.RECORDS}: {explain(error)}") from None
            on_failure.pop_all()
        self._settle()  # what a killed server left
        self._reserve.fill()
        self.datasets = Table(self, "datasets", "data set", DatasetRecord.model_validate_json)
        self.models = Table(self, "models", "model", ModelRecord.model_validate_json)

    def _open(self) -> None:
        self._database = database.connect(self.root / database.RECORDS)
        try:
            version = database.verified_version(self._database, self.root)
            # A commit then survives the death of the process without waiting for the disk.
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
            self._database.execute("PRAGMA foreign_keys = ON")
            database.upgrade(self._database, version)
            for folder in ("datasets", "models", "checkpoints", "results", "incoming"):
                (self.root / folder).mkdir(exist_ok=True)
        except BaseException:
            self._database.close()
            raise

    def close(self) -> None:
        with self._lock:
            if self._settling:
                self._settling.cancel()
            self._database.close()
        self._claim.close()

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock, database.naming_damage():
            rows = self._database.execute(statement, values).fetchall()
            if not self._settling and self._database.total_changes != self._settled_changes:
                self._settling = threading.Timer(_SETTLE_SECONDS, self._settle)
                self._settling.daemon = True
                self._settling.start()
            return rows

    def _settle(self) -> None:
        """Empty the write-ahead log into the main file: after a kill, SQLite drops a damaged log without a word."""
        with self._lock, suppress(sqlite3.Error):  # closed meanwhile, or a full disk; the next request tries again
            self._settling = None
            self._database.execute("PRAGMA busy_timeout = 0")  # do not wait for a backup that is reading
            try:
                [(is_busy, *_)] = self._database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                self._database.execute("PRAGMA busy_timeout = 5000")
            if not is_busy:
                self._settled_changes = self._database.total_changes

    def execute_if_full(self, statement: str, *values: object) -> None:
        """Execute even if the disk is full: for what a user must do to free space. Not within a transaction."""

        def attempt() -> None:
            try:
                self.execute(statement, *values)
            except sqlite3.OperationalError:
                with suppress(sqlite3.OperationalError):
                    self.execute("PRAGMA wal_checkpoint")  # the log is then written over, and need not grow
                self.execute(statement, *values)

        with self._lock:
            self._drawing_on_reserve(attempt)

    def _drawing_on_reserve(self, action: Callable[[], None]) -> None:
        while True:
            try:
                return action()
            except (sqlite3.OperationalError, OSError) as error:
                if not (is_storage_failure(error) and self._reserve.give_up_some()):
                    raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock, self._database:
            self._reserve.fill()
            self._database.execute("BEGIN")
            yield

    def result_file(self, job_id: str) -> Path:
        """Where a job leaves a table, as Parquet."""
        return self.root / "results" / f"{job_id}.parquet"

    def new_scratch(self) -> Path:
        """An empty folder on the same disk, for the caller to remove. The next start clears what a crash leaves."""
        with self._lock:
            self._reserve.fill()  # before anything new takes the room
        return Path(tempfile.mkdtemp(dir=self.root / "incoming"))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = self.new_scratch()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


class Table(Generic[R]):
    """The records of one kind, in the order of their creation. A damaged one is logged and left out of lists."""

    def __init__(self, store: Store, name: str, noun: str, parse: Callable[[str], R]) -> None:
        self._store = store
        self._name = name
        self._noun = noun
        self._parse = parse

    def put(self, record: R) -> None:
        is_stopped = getattr(record, "state", None) in ("cancelled", "failed")
        execute = self._store.execute_if_full if is_stopped else self._store.execute
        put_row(lambda statement, values: execute(statement, *values), self._name, record)

    def get(self, record_id: str) -> R:
        found = self._select("id = ?", record_id)
        if not found:
            raise NotFound(f"there is no {self._noun} {record_id!r}; GET /v1/{self._name} lists them")
        return parse_row(self._parse, *found[0][1:])

    def delete(self, record_id: str) -> None:
        self._store.execute_if_full(f"DELETE FROM {self._name} WHERE id = ?", record_id)

    def in_state(self, state: str) -> list[R]:
        """Oldest first."""
        return list(self._sound(self._select("state = ? ORDER BY number", state)))

    def page(self, limit: int, cursor: int | None, state: str | None = None) -> tuple[list[R], int | None]:
        """Newest first, and the cursor of the next page if there is one."""
        condition = "number < ? AND state IS coalesce(?, state) ORDER BY number DESC LIMIT ?"
        found = self._select(condition, cursor or 2**63 - 1, state, limit + 1)
        return list(self._sound(found[:limit])), found[limit - 1][0] if len(found) > limit else None

    def _select(self, condition: str, *values: object) -> list[Any]:
        return self._store.execute(
            f"SELECT number, id, state, record, crc32 FROM {self._name} WHERE {condition}", *values
        )

    def _sound(self, rows: list[Any]) -> Iterator[R]:
        for row in rows:
            try:
                yield parse_row(self._parse, *row[1:])
            except Damaged as error:
                log("damaged record", level=logging.ERROR, error=str(error))


def put_row(execute: Callable[[str, Any], object], table: str, record: Record) -> None:
    values = record.id, getattr(record, "state", None), record.model_dump_json()
    execute(
        f"INSERT INTO {table} (id, state, record, crc32) VALUES (?, ?, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET state = excluded.state, record = excluded.record, crc32 = excluded.crc32",
        (*values, database.checksum(*values)),
    )


def parse_row(parse: Callable[[str], R], record_id: str, state: str | None, text: str, crc32: int | None = None) -> R:
    """The rows that release 0.1.0 wrote have no checksum."""
    if crc32 is None or crc32 == database.checksum(record_id, state, text):
        with suppress(ValueError, TypeError):
            return parse(text)
    raise database.damaged(f"the record of {record_id} is not as it was written, and can only be deleted")
