"""Stored data sets: uploads, background imports, and who is using them."""

import logging
import shutil
import sqlite3
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import PUBLIC_LEVELS
from kmdr_service.errors import Cancelled, Damaged, InvalidInput, LimitExceeded
from kmdr_service.formats.chunk_store import StoredDataset, write_dataset
from kmdr_service.formats.opening import column_names, open_data
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.model.model import Task
from kmdr_service.service.errors import Conflict, Forbidden, RefusedTable, explain
from kmdr_service.service.jobs.results import file_checksum
from kmdr_service.service.listing import Position, Query
from kmdr_service.service.logs import log
from kmdr_service.service.naming import Naming
from kmdr_service.service.records import DatasetRecord, describe_inputs, new_id
from kmdr_service.service.settings import Settings
from kmdr_service.service.store import Store
from kmdr_service.training.labels import look_like_quantities

# Reading a file takes memory and cores, so further ones wait their turn.
CONCURRENT_UPLOADS = 4
CONCURRENT_IMPORTS = 2
MAX_NAMES_IN_REFUSAL = 2_000


class Datasets:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
        self._settings = settings
        self._lock = threading.RLock()
        self._users: Counter[str] = Counter()
        # Imports under way, and those whose failure could not be written down. Deleting an entry stops its import.
        self._imports: dict[str, DatasetRecord] = {}
        self._importers = ThreadPoolExecutor(CONCURRENT_IMPORTS, "kmdr-import")
        self._uploaders = ThreadPoolExecutor(CONCURRENT_UPLOADS, "kmdr-upload")

    def start(self) -> None:
        for record in self._store.datasets.in_state("importing"):
            self._begin_import(record)
        for dataset_id in self._store.datasets.ids_with("task", None):  # stored before records had it
            with suppress(Conflict, InvalidInput, OSError, sqlite3.OperationalError), self.using(dataset_id) as dataset:
                self._store.datasets.change(dataset_id, {"task": _likely_task(dataset)})

    def close(self) -> None:
        with self._lock:
            self._imports.clear()
        self._importers.shutdown(cancel_futures=True)
        self._uploaders.shutdown(cancel_futures=True)

    def get(self, dataset_id: str) -> DatasetRecord:
        return self._imports.get(dataset_id) or self._store.datasets.get(dataset_id)

    def page(self, limit: int, start: Position | None, query: Query) -> tuple[list[DatasetRecord], Position | None]:
        records, end = self._store.datasets.page(limit, start, query)
        return [self._imports.get(record.id, record) for record in records], end

    def change(self, dataset_id: str, changes: dict[str, Any]) -> DatasetRecord:
        with self._lock:
            self._store.datasets.change(dataset_id, changes)
            if dataset_id in self._imports:
                self._imports[dataset_id] = self._imports[dataset_id].model_copy(update=changes)
            return self.get(dataset_id)

    def add_upload(
        self, path: Path, filename: str | None, options: ColumnOptions, naming: Naming, stop: threading.Event
    ) -> Future[DatasetRecord]:
        """Once `stop` is set, the reading ends with `Cancelled`."""
        return self._uploaders.submit(self._store_upload, _new_record(filename, options, naming), path, stop)

    def add_import(self, path: str, options: ColumnOptions, naming: Naming) -> DatasetRecord:
        source = locate_import(self._settings.import_dir, path)
        record = _new_record(Path(path).name or source.name, options, naming, path)
        self._store.datasets.put(record)
        self._begin_import(record)
        return record

    def delete(self, dataset_id: str) -> None:
        with self._lock:
            with suppress(Damaged):
                self.get(dataset_id)
            if self._users[dataset_id]:
                raise Conflict(f"{dataset_id} is in use by a job or an evaluation; wait for it, or cancel the job")
            self._store.datasets.delete(dataset_id)
            self._imports.pop(dataset_id, None)
        shutil.rmtree(self._folder(dataset_id), ignore_errors=True)

    @contextmanager
    def using(self, dataset_id: str) -> Iterator[StoredDataset]:
        """Open a data set, and protect it from deletion meanwhile."""
        with self._lock:
            record = self.get(dataset_id)
            if record.state == "importing":
                raise Conflict(f"{dataset_id} is still being imported; wait until its state is ready")
            if record.state == "failed":
                raise Conflict(f"the import of {dataset_id} failed: {record.error}")
            dataset = StoredDataset(self._folder(dataset_id))
            self._users[dataset_id] += 1
        try:
            yield dataset
        finally:
            with self._lock:
                self._users -= Counter([dataset_id])

    def _folder(self, dataset_id: str) -> Path:
        return self._store.root / "datasets" / dataset_id

    def _convert(
        self, record: DatasetRecord, source: Path, folder: Path, on_rows: Callable[[int], None]
    ) -> DatasetRecord:
        options = ColumnOptions.model_validate(record.options)
        data = open_data(source, options, filename=record.filename, max_bytes=self._settings.max_unpacked_bytes)

        def counted() -> Iterator[Chunk]:
            rows = 0
            for chunk in data.chunks():
                rows += len(chunk.X)
                on_rows(rows)
                yield chunk

        dataset = write_dataset(folder, counted(), data.columns)
        understood = {"state": "ready", "format": data.format, "warnings": list(data.warnings)}
        if source.is_file():
            with source.open("rb") as file:
                record = record.model_copy(update={"file_crc32": file_checksum(file)})
        return record.model_copy(update=understood | describe_dataset(dataset))

    def _publish(self, record: DatasetRecord, chunks: Path) -> None:
        folder = self._folder(record.id)
        shutil.rmtree(folder, ignore_errors=True)  # left by a crash between the rename and the record's write
        chunks.rename(folder)
        try:
            self._store.datasets.put(record)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        log("data set stored", dataset_id=record.id, rows=record.rows, features=record.features)

    def _store_upload(self, record: DatasetRecord, path: Path, stop: threading.Event) -> DatasetRecord:
        def go_on(_: int) -> None:
            if stop.is_set():
                raise Cancelled

        go_on(0)
        with self._store.scratch() as scratch:
            try:
                record = self._convert(record, path, scratch / "chunks", go_on)
            except LimitExceeded:
                raise
            except InvalidInput as error:
                raise RefusedTable(str(error), self._names_in(path, record)) from None
            self._publish(record, scratch / "chunks")
        return record

    def _names_in(self, path: Path, record: DatasetRecord) -> list[str]:
        options, limit = ColumnOptions.model_validate(record.options), self._settings.max_unpacked_bytes
        try:
            return column_names(path, options, filename=record.filename, max_bytes=limit)[:MAX_NAMES_IN_REFUSAL]
        except InvalidInput:
            return []

    def _begin_import(self, record: DatasetRecord) -> None:
        self._imports[record.id] = record
        self._importers.submit(self._import, record)

    def _import(self, record: DatasetRecord) -> None:
        def update(**changes: object) -> None:
            with self._lock:
                if record.id not in self._imports:
                    raise Cancelled
                self._imports[record.id] = self._imports[record.id].model_copy(update=changes)

        try:
            source = locate_import(self._settings.import_dir, record.path or "")
            with self._store.scratch() as scratch:
                ready = self._convert(record, source, scratch / "chunks", lambda rows: update(rows=rows))
                with self._lock:
                    update(rows=ready.rows)
                    latest = self._imports[record.id]  # it may have been renamed meanwhile
                    self._publish(
                        ready.model_copy(update={"name": latest.name, "tags": latest.tags}), scratch / "chunks"
                    )
                    del self._imports[record.id]
        except Cancelled:
            log("import stopped", dataset_id=record.id)
        except Exception as error:
            log("import failed", level=logging.WARNING, dataset_id=record.id, error=explain(error))
            with self._lock, suppress(Cancelled):
                update(state="failed", rows=0, error=explain(error))
                self._store.datasets.put(self._imports[record.id])
                del self._imports[record.id]


def locate_import(import_dir: Path | None, path: str) -> Path:
    """The file or folder that `path` names, if it and everything in it lie inside `import_dir`, links followed."""
    if import_dir is None:
        raise Forbidden("imports are off: start the server with KMDR_IMPORT_DIR, or send the file itself")
    root = import_dir.resolve()

    def inside(entry: Path) -> Path:
        resolved = entry.resolve()
        if not resolved.is_relative_to(root):
            raise Forbidden(f"{path!r} leads outside the import directory; give a path within it")
        return resolved

    try:
        source = inside(root / path)
        if source.is_dir():
            entries = [inside(entry) for entry in source.rglob("*")]
            # A link to a folder is not descended into here, so what lies behind it would go unchecked.
            is_readable = all(e.is_file() or (e.is_dir() and e.is_relative_to(source)) for e in entries)
        else:
            is_readable = source.is_file()
    except (OSError, ValueError, RuntimeError):  # too long, a zero byte, a loop of links
        is_readable = False
    if not is_readable:
        raise InvalidInput(f"the import directory has no file, or folder of plain files, at {path!r}")
    return source


def _new_record(filename: str | None, options: ColumnOptions, naming: Naming, path: str | None = None) -> DatasetRecord:
    given = options.model_dump(mode="json", exclude_defaults=True)
    return DatasetRecord(
        id=new_id("data"), state="importing", filename=filename, path=path, options=given, **naming.given_names()
    )


def describe_dataset(dataset: StoredDataset) -> dict[str, Any]:
    classes, counts = dataset.classes, dataset.class_counts
    low, high = _ranges(dataset)
    return describe_inputs(dataset.columns, dataset.n_features, dataset.is_sparse) | {
        "found": dataset.columns.found,
        "rows": dataset.n_rows,
        "has_labels": dataset.has_labels,
        "task": _likely_task(dataset),
        "classes": None if classes is None else classes.tolist(),
        "class_counts": None if classes is None or counts is None else counts.tolist(),
        "low": low,
        "high": high,
    }


def _likely_task(dataset: StoredDataset) -> Task:
    if not dataset.has_labels:
        return "one_class"
    return "regression" if look_like_quantities(dataset) else "classification"


def _ranges(dataset: StoredDataset) -> tuple[list[float], list[float]]:
    """The smallest and the largest value of each feature after one-hot coding. A column of blanks has 0 for both."""
    columns, width = dataset.columns, dataset.n_features - dataset.columns.word_features
    if dataset.is_sparse and not columns.texts:
        return [], []
    ends = np.stack([dataset.moments.low[:width], dataset.moments.high[:width]])
    ends = np.where(np.isfinite(ends), ends, 0)
    if not columns.levels:
        return ends[0].tolist(), ends[1].tolist()
    parts = []
    for name, (start, stop) in zip(columns.names or [], pairwise(columns.starts), strict=True):
        width = min(len(columns.levels.get(name, ())), PUBLIC_LEVELS)
        parts.append(np.tile([[float(width == 1)], [1.0]], width) if width else ends[:, start:stop])
    low, high = np.hstack(parts).tolist()
    return low, high
