"""A training set: chunks that are read on demand, and their summaries."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.chunks import MAX_CLASSES, Chunk, Summary
from kmdr_service.data.columns import Columns
from kmdr_service.data.moments import Moments, SparseMoments
from kmdr_service.errors import InvalidInput
from kmdr_service.runtime.memory import SURELY_FITS, check_fits_memory

Argument = TypeVar("Argument")
Result = TypeVar("Result")


class Fetched(NamedTuple):
    numbers: Array
    places: Array  # among the ranks that were asked for, end to end
    rows: Chunk


class Dataset(ABC):
    """Rows are numbered from 0 through the chunks. A row is usable unless its weight is 0."""

    def __init__(self, summaries: list[Summary], columns: Columns) -> None:
        self.summaries, self.columns = summaries, columns
        self.row_starts = np.cumsum([0] + [summary.rows for summary in summaries])
        self.n_rows, self.n_chunks = int(self.row_starts[-1]), len(summaries)
        if not self.n_rows:
            raise InvalidInput("the data has no rows")
        self.n_features, self.has_labels = summaries[0].features.width, summaries[0].has_labels
        self.is_sparse = isinstance(summaries[0].features, SparseMoments)

    @abstractmethod
    def chunk(self, index: int) -> Chunk: ...

    def visit(self, work: Callable[[Chunk, Argument], Result], jobs: Mapping[int, Argument]) -> list[Result]:
        """Call `work` on each chunk that has a job, wherever the chunk is. It must return no view of the chunk."""
        return [work(self.chunk(index), job) for index, job in jobs.items()]

    def at_places(self, places: Mapping[int, Array]) -> list[Chunk]:
        """For each chunk, the rows at these places."""
        return self.visit(Chunk.__getitem__, places)

    def at_usable_places(self, places: Mapping[int, Array]) -> list[Array]:
        """For each chunk, the rows at these places among its usable ones."""
        return self.visit(_at_usable_places, places)

    def at_label_places(self, places: Mapping[int, Array]) -> list[Array]:
        """For each chunk, the rows at these places of its `label_order`."""
        jobs = {index: (self.classes, wanted) for index, wanted in places.items()}
        return self.visit(_at_label_places, jobs)

    @cached_property
    def moments(self) -> Moments:
        return Moments.join([summary.features for summary in self.summaries])

    @cached_property
    def row_values(self) -> int:
        """The numbers that a row holds, for budgets of memory and time."""
        if not isinstance(moments := self.is_sparse and self.moments, SparseMoments):
            return self.n_features
        return 2 * moments.entries // max(moments.count, 1) + 2  # a column and a value for each entry

    @cached_property
    def itemsize(self) -> int:
        """The bytes of a value once chunks are joined: one chunk of float64 widens them all."""
        return max(self.visit(_itemsize, dict.fromkeys(range(self.n_chunks))))

    @cached_property
    def blanks(self) -> Array | None:
        """The count for each column, or None if no cell is blank."""
        counts = [summary.blanks for summary in self.summaries if summary.blanks is not None]
        width = max(map(len, counts), default=0)
        return np.sum([np.pad(it, (0, width - len(it))) for it in counts], axis=0) if counts else None

    @cached_property
    def classes(self) -> Array | None:
        labels = [summary.labels for summary in self.summaries if summary.labels is not None]
        if len(labels) < self.n_chunks:
            return None
        classes = np.unique(np.concatenate(labels))
        return classes if len(classes) <= MAX_CLASSES else None

    @cached_property
    def chunk_class_counts(self) -> Array:
        """(chunks, classes)"""
        counts = np.zeros((self.n_chunks, 0 if self.classes is None else len(self.classes)), np.int64)
        if self.classes is not None:
            for row, summary in zip(counts, self.summaries, strict=True):
                row[np.searchsorted(self.classes, np.asarray(summary.labels))] = np.asarray(summary.label_counts)
        return counts

    @property
    def class_counts(self) -> Array | None:
        return None if self.classes is None else self.chunk_class_counts.sum(axis=0)

    def locate(self, label: int | None, ranks: Array) -> Array:
        """The row numbers of the usable rows of class `label` (or of any, if None) that have these ranks among them."""
        return self.locate_all(label is not None, {label or 0: ranks})

    def locate_all(self, by_class: bool, ranks: Mapping[int, Array]) -> Array:
        """`locate` for the ranks in each of some strata, end to end. No chunk is read twice."""
        if not by_class and sum(it.features.count for it in self.summaries) == self.n_rows:
            return ranks[0]
        local, order = self._stratified_places(by_class, ranks)
        found = self.at_label_places(local) if by_class else self.at_usable_places(local)
        if self.n_chunks == 1:
            return found[0].astype(np.int64, copy=False)
        rows = np.empty(sum(map(len, found)), np.int64)
        if found:
            rows[order] = np.concatenate([self.row_starts[i] + part for i, part in zip(local, found, strict=True)])
        return rows

    def fetch(self, by_class: bool, ranks: Mapping[int, Array], is_last: Array | bool = False) -> Fetched:
        """The rows that `locate_all` finds, in the order of their numbers, but with those last that are marked so."""
        numbers = self.locate_all(by_class, ranks)
        order = np.argsort(numbers + is_last * self.n_rows)
        return Fetched(numbers[order], order, self.take(numbers[order]))

    def _stratified_places(self, by_class: bool, ranks: Mapping[int, Array]) -> tuple[dict[int, Array], Array | slice]:
        """As `_by_chunk`, for places in a chunk's `label_order` or among its usable rows."""
        counts = self.chunk_class_counts if by_class else np.array([[it.features.count] for it in self.summaries])
        places = []
        for stratum, wanted in ranks.items():
            ends = counts[:, stratum].cumsum()
            shifts = self.row_starts[:-1] + counts[:, : stratum + 1].sum(axis=1) - ends
            places.append(wanted + shifts[ends.searchsorted(wanted, side="right") if self.n_chunks > 1 else 0])
        return _by_chunk(np.concatenate(places) if len(places) > 1 else places[0], self.row_starts)

    def take(self, rows: Array) -> Chunk:
        """The rows with these numbers, in this order."""
        self._check_room(len(rows))
        local, order = _by_chunk(rows, self.row_starts)
        found = Chunk.join(self.at_places(local or {0: rows}))
        return found if (np.diff(rows) >= 0).all() else found[np.argsort(np.arange(len(rows))[order])]

    def _check_room(self, rows: int) -> None:
        if 8 * (values := rows * self.row_values) > SURELY_FITS:
            check_fits_memory(values * self.itemsize, f"{rows:,} rows of {self.n_features:,} features")

    def load(self) -> Chunk:
        return self.take(np.arange(self.n_rows))

    def groups(self) -> Array | None:
        """For each row an int64 that is equal within a group, or None if the set has no groups."""
        return self._whole("groups")

    def order(self) -> Floats | None:
        """For each row a number that rises with time, or None if the set has no order."""
        return self._whole("order")

    def _whole(self, part: str) -> Array | None:
        if (first := self.visit(_copy_of, {0: part})[0]) is None:
            return None
        rest: list[Any] = self.visit(_copy_of, dict.fromkeys(range(1, self.n_chunks), part))
        return np.concatenate([first, *rest])


class MemoryDataset(Dataset):
    def __init__(
        self,
        rows: Chunk,
        columns: Columns = Columns(),  # noqa: B008 - frozen
        *,
        groups: Any = None,
        order: Any = None,
    ) -> None:
        """`groups` may be of any type, and `order` numbers or dates. They take the place of those in `rows`."""
        given = {name: part for name, part in (("groups", groups), ("order", order)) if part is not None}
        self._rows = replace(rows, **given).normalised()
        super().__init__([Summary.of(self._rows)], columns)

    def chunk(self, index: int) -> Chunk:
        return self._rows

    @cached_property
    def _label_order(self) -> Array:
        return self._rows.label_order(np.asarray(self.classes))

    def at_label_places(self, places: Mapping[int, Array]) -> list[Array]:
        return [self._label_order.take(wanted) for wanted in places.values()]

    def take(self, rows: Array) -> Chunk:
        return self._rows[rows]

    def load(self) -> Chunk:
        return self._rows


def _by_chunk(numbers: Array, starts: Array) -> tuple[dict[int, Array], Array | slice]:
    """Each chunk's share of `numbers`, counted from its start, and the order in which that lists them."""
    if len(starts) == 2:
        return {0: numbers}, slice(None)
    chunks = np.searchsorted(starts, numbers, side="right") - 1
    order = np.argsort(chunks.astype(np.min_scalar_type(len(starts))), kind="stable")
    shares = np.split(numbers[order], np.cumsum(np.bincount(chunks))[:-1])
    return {index: share - starts[index] for index, share in enumerate(shares) if len(share)}, order


def _itemsize(chunk: Chunk, _: object) -> int:
    return int(chunk.X.itemsize)


def _copy_of(chunk: Chunk, part: str) -> Array | None:
    return None if (values := getattr(chunk, part)) is None else np.array(values)


def _at_usable_places(chunk: Chunk, places: Array) -> Array:
    rows: Array = chunk.usable_rows()[places]
    return rows


def _at_label_places(chunk: Chunk, job: tuple[Array | None, Array]) -> Array:
    rows: Array = chunk.label_order(np.asarray(job[0]))[job[1]]
    return rows
