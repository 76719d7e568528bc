"""A data set on disk: a folder of .npy chunks, with their summaries in `dataset.json`.

Chunk n is `n.X.npy`, and where they apply `n.y.npy`, `n.weights.npy` and `n.order.npy` (its usable rows by label).
X is the coded matrix that `Columns` describes. Version 2 added its blanks, codes and dates, `n.groups.npy`,
`n.times.npy` (the column `order`), and `n.ids.arrow`: the identifier columns as text, in Arrow's file format.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.chunks import Chunk, Summary
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.moments import Moments
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import narrowed

FORMAT_VERSION = 2
CHUNK_BYTES = 64 << 20
_MANIFEST = "dataset.json"
_TEXT_BYTES = 64  # what a Python string takes beside its characters


class StoredDataset(Dataset):
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        manifest = json.loads((self.folder / _MANIFEST).read_bytes())
        if manifest["version"] > FORMAT_VERSION:
            raise InvalidInput(
                f"the data set has format version {manifest['version']}, and this release reads up to version "
                f"{FORMAT_VERSION}; it needs a newer release"
            )
        super().__init__([_decode(entry) for entry in manifest["chunks"]], Columns.model_validate(manifest["columns"]))
        self._has = {part: manifest.get(f"has_{part}", False) for part in ("weights", "groups", "times")}
        self._has_ids = manifest.get("has_ids", False)

    def _map(self, index: int, part: str) -> Array:
        # Mapped afresh for each use, so that a process holds the pages of one chunk at a time.
        return np.asarray(np.load(self.folder / f"{index}.{part}.npy", mmap_mode="r"))

    def chunk(self, index: int) -> Chunk:
        y = self._map(index, "y") if self.has_labels else None
        weights, groups, order = (self._map(index, part) if has else None for part, has in self._has.items())
        return Chunk(self._map(index, "X"), y, weights, groups=groups, order=order)

    def rows_with_ids(self, index: int, start: int = 0, stop: int | None = None) -> Chunk:
        """Rows of a chunk with their identifiers, which `chunk` leaves on disk because training has no use for them."""
        rows = self.chunk(index)[start:stop]
        if not self._has_ids:
            return rows
        import pyarrow as pa  # the service starts without it

        with pa.memory_map(os.fsencode(self.folder / f"{index}.ids.arrow")) as file:
            ids = pa.ipc.open_file(file).read_all()[start:stop]
            return replace(rows, ids={name: np.array(ids[name].to_pylist(), object) for name in ids.column_names})

    def at_label_places(self, places: Mapping[int, Array]) -> list[Array]:
        return [self._map(index, "order")[wanted] for index, wanted in places.items()]


def write_dataset(folder: str | Path, chunks: Iterable[Chunk], columns: Columns) -> StoredDataset:
    folder = Path(folder)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.", suffix=".partial") as scratch:
        draft = Path(scratch, "dataset")
        draft.mkdir()
        entries, rows = [], 0
        for index, chunk in enumerate(_regroup(chunks)):
            summary = Summary.of(chunk, rows)
            parts = {"X": narrowed(chunk.X), "y": chunk.y, "weights": chunk.weights}
            parts |= {"groups": chunk.groups, "times": chunk.order}
            if summary.labels is not None:
                parts["order"] = chunk.label_order(summary.labels).astype(np.int32)
            for name, part in parts.items():
                if part is not None:
                    _write(draft / f"{index}.{name}.npy", part)
            if chunk.ids:
                _write(draft / f"{index}.ids.arrow", _as_arrow(chunk.ids))
            entries.append(_encode(summary))
            rows += len(chunk)
        if not rows:
            raise InvalidInput("the data has no rows")
        manifest = {
            "version": FORMAT_VERSION,
            "columns": columns.model_dump(),
            "has_weights": chunk.weights is not None,
            "has_groups": chunk.groups is not None,
            "has_times": chunk.order is not None,
            "has_ids": bool(chunk.ids),
            "chunks": entries,
        }
        _write(draft / _MANIFEST, json.dumps(manifest).encode())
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
            chunk = replace(chunk, y=_storable(chunk.y))
        row_bytes = chunk.X.shape[1] * chunk.X.itemsize + (0 if chunk.y is None else chunk.y.itemsize)
        row_bytes += sum(
            _TEXT_BYTES + sum(map(len, texts)) // max(len(chunk), 1) for texts in (chunk.ids or {}).values()
        )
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


def _as_arrow(ids: Mapping[str, Array]) -> bytes:
    import pyarrow as pa

    table = pa.table({name: pa.array(texts, pa.large_string()) for name, texts in ids.items()})
    buffer = pa.BufferOutputStream()
    with pa.ipc.new_file(buffer, table.schema) as writer:
        writer.write_table(table)
    return bytes(buffer.getvalue())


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
    return replace(summary, blanks=np.array(entry["blanks"])) if "blanks" in entry else summary
