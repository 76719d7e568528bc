"""The data directory: records in SQLite, arrays in files beside it."""

import shutil
import sqlite3
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, Any

from kmdr_service.errors import InvalidInput
from kmdr_service.service import database
from kmdr_service.service.errors import explain, is_storage_failure
from kmdr_service.service.records import DatasetRecord, ModelRecord
from kmdr_service.service.reserve import Reserve
from kmdr_service.service.table import Table

_SETTLE_SECONDS = 1.0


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
