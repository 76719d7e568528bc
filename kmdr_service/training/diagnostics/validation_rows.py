"""A few training rows to judge a model by, and their losses."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data import sampling
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset
from kmdr_service.model.model import Task
from kmdr_service.model.one_vs_one import decide
from kmdr_service.preprocessing.preparation import Preparation


def draw_with_weights(dataset: Dataset, subset: RowSubset, seed: int, size: int) -> tuple[Array, Array, Floats]:
    """About `size` sorted row numbers, their strata, and how many rows of the subset each stands for."""
    sizes = subset.sizes
    counts = np.ceil(np.maximum(size * sizes / sizes.sum(), size / 4 / len(sizes))).astype(np.int64).clip(max=sizes)
    ranks = subset.draw((sampling.VALIDATION, seed), counts)
    numbers = np.concatenate([subset.locate(dataset, stratum, part) for stratum, part in enumerate(ranks)])
    order = np.argsort(numbers)
    strata = np.repeat(np.arange(len(sizes)), counts)[order]
    return numbers[order], strata, (sizes / counts)[strata]


@dataclass(frozen=True, eq=False)
class ValidationRows:
    """Rows drawn by class, with more than their share of a rare one so that its recall can be told."""

    task: Task
    numbers: Array
    rows: Chunk
    strata: Array  # each row's class, or 0
    weights: Floats  # how many rows of the subset each stands for

    @classmethod
    def draw(cls, task: Task, dataset: Dataset, subset: RowSubset, seed: int, size: int) -> "ValidationRows":
        numbers, strata, weights = draw_with_weights(dataset, subset, seed, size)
        return cls(task, numbers, dataset.take(numbers), strata, weights)

    def prepared(self, preparation: Preparation) -> "ValidationRows":
        """For a kernel matrix. A `Predictor` prepares rows itself."""
        return replace(self, rows=replace(self.rows, X=preparation.apply(self.rows.X)))

    @property
    def n_strata(self) -> int:
        return int(self.strata.max()) + 1

    def losses(self, outputs: Floats) -> Floats:
        """For each row: 1 if it is wrong or flagged, or its squared error; NaN where it has no score."""
        chosen, _ = decide(self.task, self.n_strata, outputs)
        if self.task == "regression":
            losses = (chosen - np.asarray(self.rows.y, np.float64)) ** 2
        else:
            losses = chosen < 0 if self.task == "one_class" else chosen != self.strata
        return np.where(np.isnan(outputs).any(axis=1), np.nan, losses)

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
