"""The rows that a model may learn from, in strata: one for each class, or a single one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.backends.held_rows import on_host
from kmdr_service.data import sampling
from kmdr_service.data.chunks import Chunk, Summary
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.moments import Moments


@dataclass(frozen=True, eq=False)
class RowSubset:
    """A row is named by its rank in its stratum, so that how the data is chunked changes nothing.

    It holds no rows, and can be sent to a task cheaply; its methods are given the data set.
    """

    by_class: bool
    sizes: Array
    left_out: tuple[Array, ...] | None = None  # for each stratum, the sorted ranks in the data set that are not here

    @classmethod
    def of(cls, dataset: Dataset, by_class: bool) -> "RowSubset":
        return cls(by_class, dataset.chunk_class_counts.sum(axis=0) if by_class else np.array([dataset.moments.count]))

    def without(self, ranks: list[Array]) -> "RowSubset":
        gone = list(self.in_dataset(ranks).values())
        if self.left_out is not None:
            gone = [np.concatenate(parts) for parts in zip(gone, self.left_out, strict=True)]
        return RowSubset(self.by_class, self.sizes - [len(part) for part in ranks], tuple(map(np.sort, gone)))

    def in_dataset(self, ranks: list[Array]) -> dict[int, Array]:
        """For each stratum, what the data set calls these ranks."""
        return {stratum: self._in_dataset(stratum, part) for stratum, part in enumerate(ranks)}

    def _in_dataset(self, stratum: int, ranks: Array) -> Array:
        if self.left_out is None:
            return ranks
        gone = self.left_out[stratum]
        if self.sizes[stratum] < 16 * len(ranks):
            return np.delete(np.arange(self.sizes[stratum] + len(gone)), gone).take(ranks)
        return ranks + np.searchsorted(gone - np.arange(len(gone)), ranks, side="right")

    def locate(self, dataset: Dataset, stratum: int, ranks: Array) -> Array:
        """Row numbers, in the shape of `ranks`."""
        label = stratum if self.by_class else None
        return dataset.locate(label, self._in_dataset(stratum, ranks.ravel())).reshape(ranks.shape)

    def rows(self, dataset: Dataset, ranks: list[Array]) -> Array:
        """The sorted row numbers of some ranks in each stratum."""
        return np.sort(dataset.locate_all(self.by_class, self.in_dataset(ranks)))

    def fetch(self, dataset: Dataset, ranks: list[Array]) -> tuple[Array, Array, Chunk]:
        """The same numbers, with their strata and their rows."""
        numbers, places, rows = dataset.fetch(self.by_class, self.in_dataset(ranks))
        return numbers, strata_of(ranks)[places], rows

    def draw(self, key: tuple[int, ...], counts: Array) -> list[Array]:
        """Ranks: `counts[s]` from each stratum s."""
        return [
            sampling.draw_ranks((*key, stratum), range(1), int(size), int(count))[0]
            for stratum, (size, count) in enumerate(zip(self.sizes, counts, strict=True))
        ]

    def folds(self, seed: int, count: int) -> list[list[Array]]:
        """For each fold, its ranks in each stratum. Strata are dealt in turn, so that folds are as even as can be."""
        generator = np.random.default_rng([sampling.FOLDS, seed])
        orders = [generator.permutation(size) for size in self.sizes]
        dealt = np.cumsum(self.sizes) - self.sizes
        return [[order[(f - n) % count :: count] for order, n in zip(orders, dealt, strict=True)] for f in range(count)]


class SubsetStatistics:
    """Statistics of a subset's rows alone. Where rows are left out, the first use reads the data once."""

    def __init__(self, dataset: Dataset, subset: RowSubset) -> None:
        self.dataset, self.subset = dataset, subset

    @cached_property
    def _summaries(self) -> list[Summary]:
        dataset, left_out = self.dataset, self.subset.left_out
        if left_out is None:
            return dataset.summaries
        gone = RowSubset.of(dataset, self.subset.by_class).rows(dataset, list(left_out))
        shares = np.split(gone, np.searchsorted(gone, dataset.row_starts[1:-1]))
        return dataset.visit(_summary_without, {i: share - dataset.row_starts[i] for i, share in enumerate(shares)})

    @cached_property
    def features(self) -> Moments:
        return Moments.join([summary.features for summary in self._summaries])

    def sample(self, most: int) -> Matrix:
        """X of all the rows or, of more than `most`, a fixed draw in proportion to the strata."""
        sizes = self.subset.sizes
        ranks = self.subset.draw((sampling.PREPARATION,), np.ceil(sizes * min(1, most / sizes.sum())).astype(np.int64))
        return on_host(self.subset.fetch(self.dataset, ranks)[2].X)

    @cached_property
    def target(self) -> Moments:
        return Moments.join([summary.target for summary in self._summaries if summary.target])

    @cached_property
    def class_weights(self) -> Floats:
        """The total row weight of each class."""
        classes = np.asarray(self.dataset.classes)
        totals = np.zeros(len(classes))
        for summary in self._summaries:
            totals[np.searchsorted(classes, np.asarray(summary.labels))] += np.asarray(summary.label_weights)
        return totals


def strata_of(ranks: list[Array]) -> Array:
    return np.repeat(np.arange(len(ranks)), list(map(len, ranks)))


def _summary_without(chunk: Chunk, rows: Array) -> Summary:
    return Summary.of(chunk[np.delete(np.arange(len(chunk)), rows)])
