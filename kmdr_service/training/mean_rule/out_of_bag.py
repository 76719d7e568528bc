"""How well a mean rule does, judged on a few training rows by the members that did not draw them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data import sampling
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset
from kmdr_service.model.model import Task
from kmdr_service.model.one_vs_one import decide
from kmdr_service.training.mean_rule.partial_sums import PartialSum
from kmdr_service.training.problems import Problem
from kmdr_service.training.report import CurvePoint, OutOfBag

VALIDATION_ROWS = 2000


@dataclass(frozen=True, eq=False)
class ValidationRows:
    """Rows drawn by class, with more than their share of a rare one so that its recall can be told."""

    task: Task
    numbers: Array
    rows: Chunk
    strata: Array
    shares: Floats  # how many rows of the subset each stands for

    @classmethod
    def draw(
        cls, task: Task, dataset: Dataset, subset: RowSubset, seed: int, size: int = VALIDATION_ROWS
    ) -> "ValidationRows":
        sizes = subset.sizes
        counts = np.ceil(np.maximum(size * sizes / sizes.sum(), size / 4 / len(sizes))).astype(np.int64).clip(max=sizes)
        ranks = subset.draw((sampling.VALIDATION, seed), counts)
        numbers = np.concatenate([subset.locate(dataset, stratum, part) for stratum, part in enumerate(ranks)])
        order = np.argsort(numbers)
        strata = np.repeat(np.arange(len(sizes)), counts)[order]
        return cls(task, numbers[order], dataset.take(numbers[order]), strata, (sizes / counts)[strata])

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
        """Over the subset, from the rows that have a value."""
        known = ~np.isnan(values)
        return float(np.average(values[known], weights=self.shares[known])) if known.any() else np.nan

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
        spread = np.linalg.norm((differences[known] - lead) * self.shares[known]) / max(self.shares[known].sum(), 1)
        return lead, float(spread) * float(np.sqrt(1 - len(losses) / self.shares.sum()))


def unseen_outputs(
    probe: ValidationRows, problems: Sequence[Problem], tallies: Sequence[PartialSum], levels: int = 64
) -> Floats:
    """(probe rows, outputs), signed as the model's are; NaN where every member has drawn the row."""
    outputs = np.empty((len(problems), len(probe.numbers)))
    for line, problem, tally in zip(outputs, problems, tallies, strict=True):
        if problem.is_exact:
            # It saw all its rows, which therefore get no verdict. To other rows it is a vote that cannot be theirs.
            line[:] = np.where(np.isin(probe.strata, problem.strata), np.nan, 0.0)
        else:
            line[:] = tally.unseen_scores(problem, levels)
            line += tally.rule(problem, probe.rows.weights).intercept if probe.task == "one_class" else 0
    return outputs.T if len(problems) == 1 else -outputs.T


def curve(probe: ValidationRows, problems: Sequence[Problem], tallies: Sequence[PartialSum]) -> list[CurvePoint]:
    members = min(tally.members for problem, tally in zip(problems, tallies, strict=True) if not problem.is_exact)
    points = []
    for level in range((members - 1).bit_length() + 1):
        losses = probe.losses(unseen_outputs(probe, problems, tallies, level + 1))
        # Where sub-samples hold most rows, the first few members leave too few unseen to judge by.
        if np.isfinite(losses).sum() >= (1 if 1 << level >= members else len(losses) / 5):
            points.append(CurvePoint(k=min(1 << level, members), score=probe.score(losses)))
    return points


def summarise(probe: ValidationRows, problems: Sequence[Problem], tallies: Sequence[PartialSum]) -> OutOfBag | None:
    losses = probe.losses(unseen_outputs(probe, problems, tallies))
    rows, score, points = int(np.isfinite(losses).sum()), probe.score(losses), curve(probe, problems, tallies)
    if not rows:
        return None
    if probe.task == "regression":
        return OutOfBag(rows=rows, metric="rmse", curve=points, rmse=score)
    if probe.task == "one_class":
        return OutOfBag(rows=rows, metric="flagged", curve=points, flagged=score)
    return OutOfBag(rows=rows, metric="accuracy", curve=points, accuracy=score, recall=probe.recall(losses))
