"""Verifying a data directory or a backup of one, and making its records again from what can still be read."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kmdr_service.errors import Damaged, InvalidInput
from kmdr_service.formats.chunk_store import StoredDataset
from kmdr_service.formats.models.kmdr import has_checksum
from kmdr_service.service import database
from kmdr_service.service.database import RECORDS
from kmdr_service.service.datasets import describe_dataset
from kmdr_service.service.jobs.kinds import parse_record
from kmdr_service.service.jobs.results import open_table
from kmdr_service.service.models import describe_model, read_stored_model
from kmdr_service.service.records import DatasetRecord, ModelRecord, Record
from kmdr_service.service.store import claim
from kmdr_service.service.table import parse_row, put_row
from kmdr_service.training.progress import read_checkpoint

_PARSERS: dict[str, Callable[[str], Any]] = {
    "datasets": DatasetRecord.model_validate_json,
    "jobs": parse_record,
    "models": ModelRecord.model_validate_json,
}
_MOST_LOST_ROWS = 100_000  # in a run, before a search of a damaged table gives up


@dataclass
class Findings:
    sound: int = 0  # data sets, models, tables and checkpoints
    faults: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def check_directory(root: Path) -> Findings:
    """Read every record and file, and change none."""
    root, found = _data_directory(root), Findings()
    recorded = _recorded_files(root, found.faults)
    on_disk = {*root.glob("datasets/data-*"), *root.glob("models/*.kmdr"), *root.glob("results/*.parquet")}
    needed, faults = recorded or {}, {}
    for path in sorted({*on_disk, *needed, *root.glob("checkpoints/*/*.npy")}):
        name = path.relative_to(root).as_posix()
        if recorded is not None and path in on_disk and path not in needed:
            found.notes.append(f"{name} has no sound record, and is not served")
        if path.suffix == ".parquet" and path not in needed:
            continue  # its checksum was in the record
        try:
            if not _verify(path, needed.get(path)):
                found.notes.append(f"{name} has no checksum, so damage to its values would go unseen")
            found.sound += 1
        except InvalidInput as error:
            faults[path] = str(error)
        except OSError as error:
            faults[path] = f"the file {name} cannot be read: {error.strerror}"
    # A running server may have deleted an item meanwhile, or ended a job and dropped its checkpoints.
    still_needed = (faults and _recorded_files(root, [])) or {}
    found.faults += [fault for path, fault in faults.items() if path in still_needed or path.exists()]
    return found


def repair_records(root: Path) -> list[str]:
    """Write new records from the sound ones, and from data sets and models that have none. Says what it did."""
    root, done = _data_directory(root), []
    draft = root / f"{RECORDS}.partial"
    with claim(root):
        # A newer release's records would be taken for damaged ones, and dropped.
        with suppress(sqlite3.DatabaseError, UnicodeDecodeError), closing(database.connect_to_read(root)) as stored:
            database.known_version(stored, root)
        draft.unlink(missing_ok=True)
        with closing(database.connect(draft)) as new:
            database.upgrade(new, 0)
            new.execute("PRAGMA foreign_keys = ON")
            new.execute("BEGIN")
            titles: dict[str, str] = {}
            for table, parse in _PARSERS.items():
                kept = set()
                for row in _readable_rows(root, table):
                    with suppress(Damaged):
                        record = parse_row(parse, *row[1:5])
                        titles[record.id] = record.title
                        if getattr(record, "dataset_id", None) in titles:  # older schemas did not hold its name
                            record = record.model_copy(update={"dataset_name": titles[record.dataset_id]})
                        put_row(new.execute, table, record)
                        kept.add(record.id)
                remade = list(_from_files(root, table, kept))
                for record in remade:
                    put_row(new.execute, table, record)
                done.append(f"{table}: {len(kept)} records kept, {len(remade)} made again from files")
            for table in ("aliases", "idempotency_keys"):
                for row in _readable_rows(root, table):
                    with suppress(sqlite3.DatabaseError):  # what it names is gone
                        new.execute(f"INSERT INTO {table} VALUES (?, ?, ?)", (*row, None)[:3])  # older aliases had two
            done.append(f"aliases: {new.execute('SELECT count(*) FROM aliases').fetchone()[0]} kept")
            new.execute("COMMIT")
        earlier = f"records-{time.time_ns()}.sqlite"
        for suffix in ("-shm", "-wal", ""):
            with suppress(FileNotFoundError):
                (root / f"{RECORDS}{suffix}").rename(root / f"{earlier}{suffix}")
                done += [] if suffix else [f"the earlier file is now {earlier}"]
        draft.rename(root / RECORDS)
    return done


def _data_directory(root: Path) -> Path:
    if not ((root / RECORDS).exists() or database.holds_files(root)):
        raise InvalidInput(f"{root} is not a data directory: it has no {RECORDS}, and no data sets or models")
    return root.resolve()


def _recorded_files(root: Path, faults: list[str]) -> dict[Path, Record] | None:
    """None if the records cannot be read at all."""
    try:
        return {path: record for record in _records(root, faults) if (path := _file_of(root, record))}
    except Damaged as error:
        faults.append(str(error))
    except sqlite3.OperationalError as error:
        faults.append(f"the file {RECORDS} cannot be read: {error}")
    return None


def _records(root: Path, faults: list[str]) -> list[Record]:
    database.check_present(root)
    records = []
    with closing(database.connect_to_read(root)) as stored, database.naming_damage():
        if not database.verified_version(stored, root):
            return []
        for table, parse in _PARSERS.items():
            for row in stored.execute(f"SELECT * FROM {table}"):
                try:
                    records.append(parse_row(parse, *row[1:5]))
                except Damaged as error:
                    faults.append(str(error))
        for table, *_ in stored.execute("PRAGMA foreign_key_check"):
            faults.append(str(database.damaged(f"one of its {table} names a record that is not there")))
    return records


def _file_of(root: Path, record: Any) -> Path | None:
    if isinstance(record, DatasetRecord):
        return root / "datasets" / record.id if record.state == "ready" else None
    if isinstance(record, ModelRecord):
        return root / "models" / f"{record.id}.kmdr"
    return root / "results" / f"{record.id}.parquet" if record.result_crc32 is not None else None


def _verify(path: Path, record: Any) -> bool:
    """Whether there was a checksum to go by."""
    if path.suffix == ".kmdr":
        read_stored_model(path)
        return has_checksum(path)
    if path.suffix == ".parquet":
        open_table(path, record).close()
        return True
    if path.suffix == ".npy":
        read_checkpoint(path)
        return not path.name.endswith(".v1.npy")
    dataset = StoredDataset(path)
    dataset.verify()
    return dataset.has_checksums


def _readable_rows(root: Path, table: str) -> Iterator[Any]:
    """One at a time, so that a damaged page costs only its own rows."""
    with suppress(sqlite3.DatabaseError, UnicodeDecodeError), closing(database.connect_to_read(root)) as stored:
        stored.execute("PRAGMA writable_schema = ON")  # or else a file that is cut short is not read at all
        number, lost = 0, 0
        while lost < _MOST_LOST_ROWS:
            number += 1
            try:
                found = stored.execute(f"SELECT rowid, * FROM {table} WHERE rowid >= ? LIMIT 1", [number]).fetchone()
            except sqlite3.DatabaseError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_CORRUPT:
                    raise
                lost += 1
                continue
            if not found:
                return
            number, lost = max(number, found[0]), 0
            yield found[1:]


def _from_files(root: Path, table: str, known: set[str]) -> Iterator[Record]:
    for path in sorted(root.glob(f"{table}/*")):
        if path.stem not in known:
            with suppress(InvalidInput, OSError):  # the check that follows names it
                if table == "models":
                    facts = describe_model(read_stored_model(path)) | {"bytes": path.stat().st_size}
                    yield ModelRecord.model_validate(facts | {"id": path.stem})
                else:
                    yield DatasetRecord(id=path.name, state="ready", **describe_dataset(StoredDataset(path)))
