"""A few training rows to judge a model by, and their losses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data import sampling
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset, strata_of
from kmdr_service.model.model import Task
from kmdr_service.model.predictor import Predictor
from kmdr_service.preprocessing.preparation import Preparation

_SPARED_SHARE = 0.2


def draw_with_weights(dataset: Dataset, subset: RowSubset, seed: int, size: int) -> tuple[Array, Array, Floats]:
    """About `size` sorted row numbers, their strata, and how many rows of the subset each stands for."""
    ranks = draw_ranks(subset, seed, size)
    numbers = dataset.locate_all(subset.by_class, subset.in_dataset(ranks))
    order = np.argsort(numbers)
    strata = strata_of(ranks)[order]
    return numbers[order], strata, stand_for(subset, ranks, strata)


def draw_ranks(subset: RowSubset, seed: int, size: int) -> list[Array]:
    return subset.draw((sampling.VALIDATION, seed), _counts(subset.sizes, size))


def stand_for(subset: RowSubset, ranks: list[Array], strata: Array) -> Floats:
    """For drawn rows of these strata, how many rows of the subset each stands for."""
    weights: Floats = subset.sizes[strata] / np.array(list(map(len, ranks)))[strata]
    return weights


def _counts(sizes: Array, size: int) -> Array:
    counts: Array = np.ceil(np.maximum(size * sizes / sizes.sum(), size / 4 / len(sizes))).astype(np.int64)
    return counts.clip(max=sizes)


@dataclass(frozen=True, eq=False)
class ValidationRows:
    """Rows drawn by class, with more than their share of a rare one so that its recall can be told."""

    task: Task
    numbers: Array
    rows: Chunk
    strata: Array  # each row's class, or 0
    weights: Floats  # how many rows of the subset each stands for
    subset: RowSubset
    ranks: list[Array]

    @classmethod
    def draw(
        cls, task: Task, dataset: Dataset, subset: RowSubset, seed: int, size: int, spared: Array | None = None
    ) -> "ValidationRows":
        """Of the `spared` strata it takes so few that the `rest` can be trained on."""
        counts = _counts(subset.sizes, size)
        if spared is not None:
            most = np.ceil(_SPARED_SHARE * (subset.sizes - 1)).astype(np.int64)
            counts[spared] = np.minimum(counts, most)[spared]
        ranks = subset.draw((sampling.VALIDATION, seed), counts)
        numbers, strata, rows = subset.fetch(dataset, ranks)
        return cls(task, numbers, rows, strata, stand_for(subset, ranks, strata), subset, ranks)

    @property
    def rest(self) -> RowSubset:
        return self.subset.without(self.ranks)

    @cached_property
    def _by_stratum(self) -> list[Array]:
        return np.split(np.argsort(self.strata, kind="stable"), np.cumsum(list(map(len, self.ranks)))[:-1])

    def of_strata(self, strata: Sequence[int]) -> Array | slice:
        """The places of their rows, in order."""
        if len(strata) == self.n_strata:
            return slice(None)
        return np.sort(np.concatenate([self._by_stratum[stratum] for stratum in strata]))

    def prepared(self, preparation: Preparation) -> "ValidationRows":
        """For a kernel matrix. A `Predictor` prepares rows itself."""
        return replace(self, rows=replace(self.rows, X=preparation.apply(self.rows.X)))

    @property
    def n_strata(self) -> int:
        return len(self.ranks)

    def losses_of(self, predictor: Predictor) -> Floats:
        labels, classes = predictor.predict(self.rows.X).labels, predictor.model.classes
        return self.losses(labels if classes is None else np.searchsorted(classes, labels))

    def losses(self, chosen: Array) -> Floats:
        """For predictions as `decide` gives them: 1 if wrong or flagged, or the squared error. NaN stays NaN."""
        if self.task == "regression":
            losses = (chosen - np.asarray(self.rows.y, np.float64)) ** 2
        else:
            losses = chosen < 0 if self.task == "one_class" else chosen != self.strata
        return np.where(np.isnan(chosen), np.nan, losses)

    def mean(self, values: Floats) -> float:
        """An estimate for the whole subset, from the rows that have a value."""
        known = ~np.isnan(values)
        return float(np.average(values[known], weights=self.weights[known])) if known.any() else np.nan

    def score(self, losses: Floats) -> float:
        """Accuracy, RMSE or the share flagged."""
        loss = self.mean(losses)
        return {"classification": 1 - loss, "regression": math.sqrt(loss), "one_class": loss}[self.task]

    def recall(self, losses: Floats) -> list[float | None]:
        known = ~np.isnan(losses)
        counts, wrong = (np.bincount(self.strata[known], w, self.n_strata) for w in (None, losses[known]))
        return [float(1 - errors / count) if count else None for errors, count in zip(wrong, counts, strict=True)]

    def lead(self, losses: Floats, rival_losses: Floats) -> tuple[float, float]:
        """By how much the mean loss is under the rival's, and the standard error of that."""
        differences = rival_losses - losses
        lead, known = self.mean(differences), ~np.isnan(differences)
        spread = np.linalg.norm((differences[known] - lead) * self.weights[known]) / max(self.weights[known].sum(), 1)
        return lead, float(spread) * float(np.sqrt(1 - len(losses) / self.weights.sum()))
