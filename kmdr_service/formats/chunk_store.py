"""A data set on disk: a folder of .npy chunks, with their summaries in `dataset.json`.

Chunk n is `n.X.npy`, and where they apply `n.y.npy`, `n.weights.npy` and `n.order.npy` (its usable rows by label).
"""

import dataclasses
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.chunks import Chunk, Summary
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.moments import Moments
from kmdr_service.errors import InvalidInput

FORMAT_VERSION = 1
CHUNK_BYTES = 64 << 20
_MANIFEST = "dataset.json"


class StoredDataset(Dataset):
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        manifest = json.loads((self.folder / _MANIFEST).read_bytes())
        if manifest["version"] > FORMAT_VERSION:
            raise InvalidInput(f"the data set has format version {manifest['version']}; it needs a newer release")
        super().__init__([_decode(entry) for entry in manifest["chunks"]], Columns.model_validate(manifest["columns"]))
        self._has_weights = manifest["has_weights"]

    def _map(self, index: int, part: str) -> Array:
        # Mapped afresh for each use, so that a process holds the pages of one chunk at a time.
        return np.asarray(np.load(self.folder / f"{index}.{part}.npy", mmap_mode="r"))

    def chunk(self, index: int) -> Chunk:
        y = self._map(index, "y") if self.has_labels else None
        return Chunk(self._map(index, "X"), y, self._map(index, "weights") if self._has_weights else None)

    def at_label_places(self, places: Mapping[int, Array]) -> list[Array]:
        return [self._map(index, "order")[wanted] for index, wanted in places.items()]


def write_dataset(folder: str | Path, chunks: Iterable[Chunk], columns: Columns) -> StoredDataset:
    folder = Path(folder)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.", suffix=".partial") as scratch:
        draft = Path(scratch, "dataset")
        draft.mkdir()
        entries, rows, has_weights = [], 0, False
        for index, chunk in enumerate(_regroup(chunks)):
            summary = Summary.of(chunk, rows)
            parts = {"X": _narrowest(chunk.X), "y": chunk.y, "weights": chunk.weights}
            if summary.labels is not None:
                parts["order"] = chunk.label_order(summary.labels).astype(np.int32)
            for name, part in parts.items():
                if part is not None:
                    _write(draft / f"{index}.{name}.npy", part)
            entries.append(_encode(summary))
            rows, has_weights = rows + len(chunk), chunk.weights is not None
        if not rows:
            raise InvalidInput("the data has no rows")
        manifest = {"version": FORMAT_VERSION, "columns": columns.model_dump(), "has_weights": has_weights}
        _write(draft / _MANIFEST, json.dumps(manifest | {"chunks": entries}).encode())
        draft.rename(folder)
    return StoredDataset(folder)


def _write(path: Path, content: Array | bytes) -> None:
    with path.open("wb") as file:
        if isinstance(content, bytes):
            file.write(content)
        else:
            # Not np.save, whose short writes on a full disk lose the reason.
            np.lib.format.write_array_header_2_0(file, np.lib.format.header_data_from_array_1_0(content))
            file.write(np.ascontiguousarray(content).reshape(-1).view(np.uint8).data)
        file.flush()
        os.fsync(file.fileno())


def _regroup(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same rows in chunks of about CHUNK_BYTES."""
    waiting: list[Chunk] = []
    held = 0
    for chunk in map(Chunk.normalised, chunks):
        if chunk.y is not None and chunk.y.dtype.kind in "OT":
            chunk = Chunk(chunk.X, _storable(chunk.y), chunk.weights)
        row_bytes = chunk.X.shape[1] * chunk.X.itemsize + (0 if chunk.y is None else chunk.y.itemsize)
        while len(chunk):
            room = max(1, (CHUNK_BYTES - held) // row_bytes)
            waiting.append(chunk[:room])
            held, chunk = held + len(waiting[-1]) * row_bytes, chunk[room:]
            if held + row_bytes > CHUNK_BYTES:
                yield Chunk.join(waiting)
                waiting, held = [], 0
    if waiting:
        yield Chunk.join(waiting)


def _storable(labels: Array) -> Array:
    plain = np.array(labels.tolist())
    if plain.dtype.kind == "O":
        raise InvalidInput("labels must be text or numbers that fit 64 bits")
    return plain


def _narrowest(X: Array) -> Array:
    with np.errstate(over="ignore"):
        narrow = X.astype(np.float32, copy=False)
    return narrow if narrow is X or np.array_equal(narrow, X, equal_nan=True) else X


def _encode(summary: Summary) -> dict[str, Any]:
    entry = {
        "rows": summary.rows,
        "usable": summary.features.count,
        "total_weight": summary.total_weight,
        "has_labels": summary.has_labels,
        "features": summary.features.table.tolist(),
        "target": summary.target and summary.target.table.tolist(),
    }
    if summary.blanks is not None:
        entry["blanks"] = summary.blanks.tolist()
    if summary.labels is not None:
        parts = (summary.labels, summary.label_counts, summary.label_weights)
        entry |= {"label_type": summary.labels.dtype.str, "labels": [np.asarray(part).tolist() for part in parts]}
    return entry


def _decode(entry: dict[str, Any]) -> Summary:
    features = Moments(entry["usable"], *np.array(entry["features"]))
    target = entry["target"] and Moments(entry["usable"], *np.array(entry["target"]))
    labels = map(np.array, entry.get("labels", ()), (entry.get("label_type"), np.int64, np.float64))
    summary = Summary(entry["rows"], features, entry["total_weight"], entry["has_labels"], target, *labels)
    return dataclasses.replace(summary, blanks=np.array(entry["blanks"])) if "blanks" in entry else summary
