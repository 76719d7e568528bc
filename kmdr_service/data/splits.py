"""Dividing a subset into rows to train on and rows to score: at random by class, by whole groups, or by time."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data import sampling
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset
from kmdr_service.errors import InvalidInput

_Cut = tuple[list[Array], list[Array]]  # the ranks that are not trained on, and those of them that are scored


class NoSplit(InvalidInput):
    """The rows, their groups or their order leave nothing to score."""


@dataclass(frozen=True, eq=False)
class Split:
    """Every class is in `train`, so a class that lies in one row or one group is never scored."""

    train: RowSubset
    rows: Array  # the sorted numbers of the rows to score


class Splitter:
    def __init__(self, dataset: Dataset, subset: RowSubset, seed: int) -> None:
        self._dataset, self._subset, self._seed = dataset, subset, seed
        self._groups, self._order = dataset.groups(), dataset.order()

    @property
    def is_random(self) -> bool:
        return self._groups is None and self._order is None

    @property
    def has_folds(self) -> bool:
        try:
            return self.is_random or bool(self.folds(2))
        except NoSplit:
            return False

    def folds(self, count: int) -> list[Split]:
        """With an order, each fold is a stretch of time that is scored by the rows before it, the latest first."""
        if self.is_random:
            spared = (
                [part[: size - 1] for part, size in zip(it, self._subset.sizes, strict=True)]
                for it in self._subset.folds(self._seed, count)
            )
            splits = [(ranks, ranks) for ranks in spared]
        elif self._order is None:
            splits = [self._of_groups(self._positions * count // 1 == fold) for fold in range(count)]
        else:
            cuts = np.linspace(max(1 / (count + 1), self._first_cut), 1, count + 1)[::-1]
            splits = [self._of_time(start, end) for start, end in zip(cuts[1:], cuts, strict=False)]
        return [self._of_ranks(*it) for it in self._usable(splits)]

    def hold_out(self, fraction: float, counts: Array) -> Split:
        return self.holding_out(self.spare(fraction, counts))

    def holding_out(self, ranks: list[Array]) -> Split:
        return self._of_ranks(ranks, ranks)

    def spare(self, fraction: float, counts: Array) -> list[Array]:
        """Ranks: `counts` of each stratum at random; or about `fraction` of all, as whole groups or the latest rows."""
        if self.is_random:
            return self._subset.draw((sampling.TEST, self._seed), counts)
        if self._order is not None:
            cut = max(min(1 - fraction, self._positions.max()), self._first_cut)
            return self._usable([self._of_time(cut, 1)])[0][0]
        # Pass over groups that are far too large, and the first of each class, which may be its only one.
        positions, groups, sizes = np.unique(self._positions, return_inverse=True, return_counts=True)
        wanted, is_spare = fraction * len(groups), ~np.isin(positions, self._debuts)
        is_spare &= sizes <= max(1.5 * wanted, sizes[is_spare].min(initial=len(groups)))
        rows_after = np.cumsum((sizes * is_spare)[::-1])[::-1] - sizes
        is_taken = is_spare & ((rows_after + sizes / 2 < wanted) | (rows_after == 0))
        return self._usable([self._of_groups(is_taken[groups])])[0][0]

    @cached_property
    def _strata(self) -> Array:
        return np.repeat(np.arange(len(self._subset.sizes)), self._subset.sizes)

    @cached_property
    def _rows(self) -> Array:
        """The subset's row numbers, stratum after stratum; the other arrays follow it."""
        ranks = self._subset.in_dataset([np.arange(size) for size in self._subset.sizes])
        return self._dataset.locate_all(self._subset.by_class, ranks)

    @cached_property
    def _positions(self) -> Array:
        """From 0 to 1: where each row's group or time lies once all rows are lined up, by time or at random."""
        keys = self._groups if self._groups is not None else self._order
        _, units = np.unique(np.asarray(keys)[self._rows], return_inverse=True)
        if self._order is None:
            units = np.random.default_rng([sampling.FOLDS, self._seed]).permutation(units.max() + 1)[units]
        elif self._groups is not None:  # a group stands where its first row does
            starts = np.full(units.max() + 1, np.inf)
            np.minimum.at(starts, units, self._order[self._rows])
            _, units = np.unique(starts[units], return_inverse=True)
        sizes = np.bincount(units)
        middles: Array = (np.cumsum(sizes) - sizes / 2)[units] / len(units)
        return middles

    @cached_property
    def _debuts(self) -> Array:
        """The first position of each stratum."""
        debuts: Array = np.minimum.reduceat(self._positions, np.cumsum(self._subset.sizes) - self._subset.sizes)
        return debuts

    @property
    def _first_cut(self) -> float:
        return float(np.nextafter(self._debuts.max(), 1))

    def _of_groups(self, scored: Array) -> _Cut:
        is_lost = np.bincount(self._strata[~scored], minlength=len(self._subset.sizes)) == 0
        ranks = self._ranks(scored & ~np.isin(self._positions, self._debuts[is_lost]))
        return ranks, ranks

    def _of_time(self, start: float, end: float) -> _Cut:
        later = self._positions >= start
        return self._ranks(later), self._ranks(later & (self._positions < end))

    def _ranks(self, chosen: Array) -> list[Array]:
        return [np.flatnonzero(part) for part in np.split(chosen, np.cumsum(self._subset.sizes)[:-1])]

    def _of_ranks(self, left_out: list[Array], scored: list[Array]) -> Split:
        return Split(self._subset.without(left_out), self._subset.rows(self._dataset, scored))

    def _usable(self, cuts: list[_Cut]) -> list[_Cut]:
        if usable := [cut for cut in cuts if any(map(len, cut[1]))]:
            return usable
        if self.is_random:
            raise NoSplit("there are too few rows to train on some and score others")
        every_class = " that between them hold every class" * self._subset.by_class
        if self._order is None:
            raise NoSplit(f"there are too few groups to train on some{every_class} and score the others")
        message = f"the order leaves no later rows to score, after earlier ones{every_class}"
        if self._subset.by_class:
            message += f"; the last to appear is {np.asarray(self._dataset.classes).tolist()[self._debuts.argmax()]!r}"
        raise NoSplit(message)
