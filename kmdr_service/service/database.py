"""The file `records.sqlite`: its schema, its checksums, and whether it can be trusted."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json, to_json

from kmdr_service.errors import Damaged, InvalidInput
from kmdr_service.service import listing

RECORDS = "records.sqlite"
RECORD_TABLES = ("datasets", "jobs", "models")
STORED = "id, state, record, crc32"  # the other columns are copied from the record
_RECORD = "(number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, state TEXT, record TEXT NOT NULL)"
# Step n leads to schema version n + 1.
_STEPS = [
    f"""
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
    """,
    # Version 2 also has records that release 0.1.0 cannot read, such as jobs with a `kind`.
    "".join(f"ALTER TABLE {table} ADD COLUMN crc32 INTEGER;" for table in RECORD_TABLES),
    # Version 3 also has names and tags in its records, and jobs that compare.
    "".join(
        f"""
        ALTER TABLE {table} ADD COLUMN title TEXT NOT NULL DEFAULT '';
        ALTER TABLE {table} ADD COLUMN words TEXT;
        ALTER TABLE {table} ADD COLUMN tags TEXT;
        ALTER TABLE {table} ADD COLUMN dataset_id TEXT;
        ALTER TABLE {table} ADD COLUMN task TEXT;
        ALTER TABLE {table} ADD COLUMN score REAL;
        ALTER TABLE {table} ADD COLUMN size REAL;
        CREATE INDEX {table}_listed ON {table} (number, id, state, title, words, tags, dataset_id, task, score, size);
        """
        for table in RECORD_TABLES
    )
    + "ALTER TABLE aliases ADD COLUMN earlier TEXT;",
]
SCHEMA_VERSION = len(_STEPS)
_CURE = "restore it from a backup, or stop the server and run `kmdr check --repair` on the data directory"


def damaged(fault: str) -> Damaged:
    return Damaged(f"the file {RECORDS} is damaged: {fault}; {_CURE}")


def checksum(record_id: object, state: object, text: object) -> int:
    return zlib.crc32(f"{record_id}\n{state}\n{text}".encode())


def is_as_written(record_id: object, state: object, text: object, crc32: int | None = None) -> bool:
    """The rows that release 0.1.0 wrote have no checksum."""
    return crc32 is None or crc32 == checksum(record_id, state, text)


def putting(table: str, record: dict[str, Any], text: str) -> tuple[str, tuple[object, ...]]:
    """The statement that stores a record, and its values. `text` is the record's JSON."""
    names, stored = [*STORED.split(", "), *listing.COLUMNS], (record["id"], record.get("state"), text)
    statement = (
        f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))}) "
        f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{name} = excluded.{name}' for name in names[1:])}"
    )
    return statement, (*stored, checksum(*stored), *listing.column_values(record))


def connect(path: Path, mode: str = "mode=rwc") -> sqlite3.Connection:
    database = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, check_same_thread=False, isolation_level=None)
    database.text_factory = lambda text: text.decode(errors="replace")  # the checksum then tells
    return database


def connect_to_read(root: Path) -> sqlite3.Connection:
    """Changes no record, and works beside a running server and on a disk that cannot be written."""
    return connect(root / RECORDS, "mode=ro" if (root / f"{RECORDS}-wal").exists() else "immutable=1")


def check_present(root: Path) -> None:
    """Before SQLite sees the file: it takes an empty one for a new database, and deletes its log."""
    path = root / RECORDS
    if not (path.exists() and path.stat().st_size) and holds_files(root):
        raise damaged(f"it is {'empty' if path.exists() else 'missing'}, though the directory holds stored files")


def holds_files(root: Path) -> bool:
    return any(any(root.glob(pattern)) for pattern in ("datasets/data-*", "models/model-*", "results/job-*"))


def verified_version(database: sqlite3.Connection, root: Path) -> int:
    """The schema's version, once the file's structure is known to be sound."""
    with naming_damage(sqlite3.SQLITE_ERROR):
        version = known_version(database, root)
        with closing(sqlite3.connect(":memory:")) as expected:
            expected.executescript("".join(_STEPS[: max(version, 0)]))
            # Further tables do no harm: ANALYZE and tools for replication add their own.
            found = _schema(database)
            if version < 0 or not _schema(expected) <= found or (not version and (found or holds_files(root))):
                raise damaged("its tables are missing or changed")
        [(verdict,)] = database.execute("PRAGMA integrity_check(1)")
    if verdict != "ok":
        raise damaged(verdict.splitlines()[-1])
    return version


def known_version(database: sqlite3.Connection, root: Path) -> int:
    [(version,)] = database.execute("PRAGMA user_version")
    if version > SCHEMA_VERSION:
        raise InvalidInput(
            f"{root / RECORDS} was written by a newer release (schema version {version}; this one reads "
            f"{SCHEMA_VERSION}): upgrade kmdr-service"
        )
    return int(version)


def upgrade(database: sqlite3.Connection, version: int) -> None:
    if version < SCHEMA_VERSION:
        with database:
            database.executescript(f"BEGIN; {''.join(_STEPS[version:])} PRAGMA user_version = {SCHEMA_VERSION};")
            if version < 3:
                _list_records(database)


def _list_records(database: sqlite3.Connection) -> None:
    """Fill in the columns of `listing`, and give jobs and models the name of their data set."""
    titles: dict[str, str] = {}
    for table in RECORD_TABLES:
        for (number,) in database.execute(f"SELECT number FROM {table}").fetchall():
            [row] = database.execute(f"SELECT {STORED} FROM {table} WHERE number = ?", [number])
            with suppress(ValueError, TypeError, LookupError, AttributeError):  # a damaged record stays as it is
                if is_as_written(*row) and (record := from_json(row[2]))["id"] == row[0]:
                    titles[row[0]] = listing.title_of(record)
                    if record.get("dataset_id") in titles:
                        record["dataset_name"] = titles[record["dataset_id"]]
                    database.execute(*putting(table, record, to_json(record).decode()))


@contextmanager
def naming_damage(*further_codes: int) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError:  # of SQLite's message, which quotes the file
        raise damaged("its schema is unreadable") from None
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, *further_codes):
            raise damaged(str(error)) from None
        raise


def _schema(database: sqlite3.Connection) -> set[tuple[str, str, str]]:
    return set(database.execute("SELECT type, name, sql FROM sqlite_master"))
