"""A data set on disk: a folder of .npy chunks, with their summaries in `dataset.json`.

Chunk n is `n.X.npy`, and where they apply `n.y.npy`, `n.weights.npy` and `n.order.npy` (its usable rows by label).
Where rows are very wide, the statistics of a chunk's columns are not in the manifest but in `n.moments.npy`, which
has a row for each column: its mean, variance, minimum and maximum.
X is the coded matrix that `Columns` describes. Version 2 added its blanks, codes and dates, `n.groups.npy`,
`n.times.npy` (the column `order`), and the identifier columns: `n.ids.npy` is their cells as UTF-8, row by row, and
`n.id_spans.npy` says where each starts and ends. It also added checksums: those of `ArrayFile`, and the manifest's
last entry, which is the CRC-32 of the bytes before it.
Version 3 added sparse rows, as CSR: `n.X.npy` is then their values, beside `n.starts.npy` and `n.columns.npy`, and
`n.moments.npy` has a row for each column in use, as `SparseMoments.listing` describes. The cells of text columns are
kept with the identifiers.
"""

import json
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.sparse.matrix import row_values
from kmdr_service.data.array_file import ArrayFile, write_array, write_durably
from kmdr_service.data.chunks import Chunk, Summary
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.moments import Moments, SparseMoments
from kmdr_service.errors import Damaged, InvalidInput
from kmdr_service.formats.data_file import narrowed
from kmdr_service.formats.stored_sparse import StoredSparseMoments, mapped_rows

FORMAT_VERSION = 3
CHUNK_BYTES = 64 << 20
_MANIFEST = "dataset.json"
_CHECKSUM_KEY = b', "crc32": '
_LISTED_FEATURES = 4096  # as JSON, the statistics of more would take gigabytes, and hold the GIL for seconds
_TEXT_BYTES = 64  # what a Python string takes beside its characters


class _StoredMoments(Moments):
    """Read at each use, so that they are neither held nor sent to workers."""

    _path: Path

    def __init__(self, count: int, path: Path) -> None:
        vars(self).update(count=count, _path=path)

    def table_of(self, columns: slice) -> Floats:
        return ArrayFile(self._path)[columns].T

    def __getattr__(self, name: str) -> Any:
        if name not in (names := ("mean", "variance", "low", "high")):
            raise AttributeError(name)
        return self.table[names.index(name)]


class StoredDataset(Dataset):
    """Every read verifies the rows that it returns, and no others, and raises Damaged."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).resolve()
        try:
            manifest = _read_manifest(self.folder / _MANIFEST)
            summaries = [_decode(it, self.folder / f"{n}.moments.npy") for n, it in enumerate(manifest["chunks"])]
            columns = Columns.model_validate(manifest["columns"])
        except InvalidInput:
            raise
        except FileNotFoundError:
            raise Damaged.file(self.folder / _MANIFEST, "it is missing") from None
        except (ValueError, LookupError, TypeError):
            raise Damaged.file(self.folder / _MANIFEST, "it is cut short or unreadable") from None
        super().__init__(summaries, columns)
        self.has_checksums: bool = manifest["version"] > 1
        optional = [part for part in ("weights", "groups", "times") if manifest.get(f"has_{part}")]
        self._parts = ["X", *["y"] * self.has_labels, *optional]
        self._id_names: list[str] = manifest.get("ids", [])

    def _file(self, index: int, part: str) -> ArrayFile:
        # Mapped afresh for each use, so that a process holds the pages of one chunk at a time.
        return ArrayFile(self.folder / f"{index}.{part}.npy", self.has_checksums)

    @cached_property
    def itemsize(self) -> int:
        return max(self._file(index, "X").unverified.itemsize for index in range(self.n_chunks))

    def _rows(self, index: int, rows: slice | Array) -> Chunk:
        arrays: dict[str, Any] = {}
        if self.is_sparse:
            arrays["X"] = mapped_rows(partial(self._file, index), self.n_features, rows)
        for part in self._parts[self.is_sparse :]:
            file = self._file(index, part)
            file.verify(rows)
            arrays["order" if part == "times" else part] = file.unverified
        return Chunk(ids=None, **arrays)[rows]

    def chunk(self, index: int) -> Chunk:
        return self._rows(index, slice(None))

    def rows_with_ids(self, index: int, start: int = 0, stop: int | None = None) -> Chunk:
        """Rows of a chunk with their identifiers, which `chunk` leaves on disk because training has no use for them."""
        rows = self._rows(index, slice(start, stop))
        if not self._id_names:
            return rows
        spans = self._file(index, "id_spans")[start:stop]
        first, end = (spans[0, 0], spans[-1, -1]) if len(spans) else (0, 0)
        text, ends = self._file(index, "ids")[first:end].tobytes(), (spans - first).T.tolist()
        columns = ([text[a:b].decode() for a, b in zip(*pair, strict=True)] for pair in pairwise(ends))
        return replace(rows, ids={name: np.array(it, object) for name, it in zip(self._id_names, columns, strict=True)})

    def at_places(self, places: Mapping[int, Array]) -> list[Chunk]:
        return [self._rows(index, wanted) for index, wanted in places.items()]

    def at_usable_places(self, places: Mapping[int, Array]) -> list[Array]:
        return [np.flatnonzero(self._file(index, "weights")[:])[wanted] for index, wanted in places.items()]

    def at_label_places(self, places: Mapping[int, Array]) -> list[Array]:
        return [self._file(index, "order")[wanted] for index, wanted in places.items()]

    def _whole(self, part: str) -> Array | None:
        part = "times" if part == "order" else part
        if part not in self._parts:
            return None
        return np.concatenate([self._file(index, part)[:].copy() for index in range(self.n_chunks)])

    def verify(self) -> None:
        """Read every file."""
        for index, summary in enumerate(self.summaries):
            others = ["order"] * (summary.labels is not None) + ["ids", "id_spans"] * bool(self._id_names)
            others += ["starts", "columns", "moments"] * self.is_sparse
            for part in self._parts + others + ["moments"] * isinstance(summary.features, _StoredMoments):
                self._file(index, part).verify(slice(None))


def _read_manifest(path: Path) -> Any:
    content = path.read_bytes()
    manifest = json.loads(content)
    is_checked = "crc32" in manifest or 1 < manifest["version"] <= FORMAT_VERSION
    if is_checked and zlib.crc32(content.rpartition(_CHECKSUM_KEY)[0]) != manifest.get("crc32"):
        raise Damaged.file(path, "its checksum is wrong")
    if manifest["version"] > FORMAT_VERSION:
        raise InvalidInput(
            f"the data set has format version {manifest['version']}, and this release reads up to version "
            f"{FORMAT_VERSION}; it needs a newer release"
        )
    return manifest


def write_dataset(folder: str | Path, chunks: Iterable[Chunk], columns: Columns) -> StoredDataset:
    folder = Path(folder)
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}.", suffix=".partial") as scratch:
        draft = Path(scratch, "dataset")
        draft.mkdir()
        entries, rows = [], 0
        for index, chunk in enumerate(_regroup(chunks)):
            summary = Summary.of(chunk, rows)
            parts = _row_parts(chunk.X, summary.features) | {"y": chunk.y, "weights": chunk.weights}
            parts |= {"groups": chunk.groups, "times": chunk.order}
            if summary.labels is not None:
                parts["order"] = chunk.label_order(summary.labels).astype(np.int32)
            if chunk.ids:
                parts["ids"], parts["id_spans"] = _packed(chunk.ids)
            for name, part in parts.items():
                if part is not None:
                    write_array(draft / f"{index}.{name}.npy", part)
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
            "ids": list(chunk.ids or ()),
            "chunks": entries,
        }
        text = json.dumps(manifest).encode().removesuffix(b"}")
        write_durably(draft / _MANIFEST, text, _CHECKSUM_KEY, b"%d}" % zlib.crc32(text))
        draft.rename(folder)
    return StoredDataset(folder)


def _row_parts(X: Matrix, moments: Moments) -> dict[str, Array | None]:
    if isinstance(moments, SparseMoments):
        return {"X": narrowed(X.values), "starts": X.starts, "columns": X.columns, "moments": moments.listing.T}
    return {"X": narrowed(X), "moments": moments.table.T if X.shape[1] > _LISTED_FEATURES else None}


def _regroup(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    """The same rows in chunks of about CHUNK_BYTES."""
    waiting: list[Chunk] = []
    held = 0
    for chunk in map(Chunk.normalised, chunks):
        if chunk.y is not None and chunk.y.dtype.kind in "OT":
            chunk = replace(chunk, y=_storable(chunk.y))
        row_bytes = row_values(chunk.X) * chunk.X.itemsize + (0 if chunk.y is None else chunk.y.itemsize)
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


def _packed(ids: Mapping[str, Array]) -> tuple[Array, Array]:
    """All the cells' bytes, and for each row where its first cell starts and where each cell ends."""
    cells = [text.encode() for row in zip(*ids.values(), strict=True) for text in row]
    ends = np.cumsum([0, *map(len, cells)], dtype=np.int64)
    return np.frombuffer(b"".join(cells), np.uint8), np.column_stack(
        [ends[: -1 : len(ids)], ends[1:].reshape(-1, len(ids))]
    )


def _encode(summary: Summary) -> dict[str, Any]:
    is_sparse = isinstance(summary.features, SparseMoments)
    is_listed = not is_sparse and summary.features.width <= _LISTED_FEATURES
    entry: dict[str, Any] = {
        "rows": summary.rows,
        "usable": summary.features.count,
        "total_weight": summary.total_weight,
        "has_labels": summary.has_labels,
        "features": summary.features.table.tolist() if is_listed else None,
        "target": summary.target and summary.target.table.tolist(),
    }
    if is_sparse:
        entry["sparse_width"] = summary.features.width
    if summary.blanks is not None:
        entry["blanks"] = summary.blanks.tolist()
    if summary.labels is not None:
        parts = (summary.labels, summary.label_counts, summary.label_weights)
        entry |= {"label_type": summary.labels.dtype.str, "labels": [np.asarray(part).tolist() for part in parts]}
    return entry


def _decode(entry: dict[str, Any], moments: Path) -> Summary:
    count, table = entry["usable"], entry["features"]
    features = _StoredMoments(count, moments) if table is None else Moments(count, *np.array(table))
    if "sparse_width" in entry:
        features = StoredSparseMoments(count, entry["sparse_width"], moments)
    target = entry["target"] and Moments(entry["usable"], *np.array(entry["target"]))
    labels = map(np.array, entry.get("labels", ()), (entry.get("label_type"), np.int64, np.float64))
    summary = Summary(entry["rows"], features, entry["total_weight"], entry["has_labels"], target, *labels)
    return replace(summary, blanks=np.array(entry["blanks"])) if "blanks" in entry else summary
