"""Where a `tune` task tries candidates: all on the same folds, in shared launches, and from the best one's solution."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Backend
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.model import metrics
from kmdr_service.model.model import Task
from kmdr_service.preprocessing.scaling import Scaling
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.training.auto.branch import Branch, Point, Tried
from kmdr_service.training.auto.folds import Fold
from kmdr_service.training.auto.hypergradient import FoldFit, hypergradient
from kmdr_service.training.auto.loss import Loss, smooth_loss
from kmdr_service.training.model_selection.outputs import outputs_at
from kmdr_service.training.model_selection.posed import Solved, solve_posed
from kmdr_service.training.model_selection.scoring import score_outputs
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params

_GAP = 1e-2  # enough to rank candidates by
_CLASS_TOL, _TARGET_TOL = 0.03, 0.01
_SLOPE_ROWS = 1500  # over all folds


class FoldRows(NamedTuple):
    """Row numbers in the task's data set, and how much each row counts."""

    train: Array
    train_weights: Floats
    scored: Array
    scored_weights: Floats


class Goal(NamedTuple):
    scoring: str | None  # the caller's own, in place of `smooth_loss`
    positive: int


class Candidate(NamedTuple):
    point: Point
    weights: list[Floats]  # for each fold
    is_weighted: bool


@dataclass(frozen=True, eq=False)
class Scored:
    candidate: Candidate
    loss: float
    smooth: Loss
    fits: list[tuple[KernelMatrix, Solved]]  # for each fold


class Bench:
    def __init__(
        self,
        backend: Backend,
        dataset: Dataset,
        branch: Branch,
        folds: Sequence[FoldRows],
        goal: Goal,
        seconds: float,
        monitor: Monitor,
    ) -> None:
        self._branch, self._goal, self._observer = branch, goal, Observer(monitor.check)
        tol = _TARGET_TOL if branch.is_regression else _CLASS_TOL
        gap = _GAP if branch.fitted.transform.kernel.is_definite else 0.0
        self._stopping = Stopping(tol, gap, worked() + seconds, "second_order", 0)
        self.tried: list[Tried] = []
        self.seconds_each: list[float] = []  # of a candidate, at each call
        fitted = branch.fitted
        scaling = fitted.scaling or Scaling.identity(len(fitted.moments.mean))
        numbers = np.unique(np.concatenate([part for fold in folds for part in (fold.train, fold.scored)]))
        rows = dataset.take(numbers)
        X, y = scaling.apply(fitted.preparation.apply(rows.X)).astype(np.float32), np.asarray(rows.y)
        centre = (fitted.transform.offset - scaling.offset) * scaling.factor
        task: Task = "regression" if branch.is_regression else "classification"
        self.folds = []
        for fold in folds:
            own = np.searchsorted(numbers, np.concatenate([fold.train, fold.scored]))
            train = Chunk(np.zeros((len(fold.train), 1)), y[own[: len(fold.train)]], fold.train_weights)
            self.folds.append(Fold(backend, task, X[own], y[own], train, centre))
        self._truth = np.concatenate([fold.y[fold.scored] for fold in self.folds])
        self._weights = np.concatenate([fold.scored_weights for fold in folds])

    @property
    def scored_rows(self) -> int:
        return len(self._truth)

    def has_time_for(self, candidates: int) -> bool:
        return worked() + candidates * self.seconds_each[-1] < self._stopping.deadline

    def best_of(self, candidates: Sequence[Candidate], start: Scored | None) -> Scored:
        began, jobs = worked(), []
        for point, weights, _ in candidates:
            C, epsilon = self._branch.C_and_epsilon(point)
            # Without epsilon a row has one variable, and with it two.
            is_like = start and bool(epsilon) == bool(self._branch.C_and_epsilon(start.candidate.point)[1])
            for number, fold in enumerate(self.folds):
                matrix = fold.kernel_matrix(self._branch.kernel(point), weights[number], self._stopping.tol, C)
                jobs.append((matrix, fold.posed(C, epsilon, start.fits[number][1] if start and is_like else None)))
        solved = solve_posed(jobs, self._stopping, self._observer)
        fits = [(matrix, it) for (matrix, _), it in zip(jobs, solved, strict=True)]
        each = len(self.folds)
        found = [self._scored(it, fits[number * each : (number + 1) * each]) for number, it in enumerate(candidates)]
        self.tried += [Tried(it.candidate.point, it.candidate.is_weighted, it.loss) for it in found]
        self.seconds_each.append((worked() - began) / len(candidates))
        return min(found, key=lambda it: it.loss)

    def _scored(self, candidate: Candidate, fits: list[tuple[KernelMatrix, Solved]]) -> Scored:
        by_fold = zip(fits, self.folds, strict=True)
        outputs = np.concatenate([outputs_at(matrix, it.rules(), fold.scored) for (matrix, it), fold in by_fold])
        has_classes, scoring = not self._branch.is_regression, self._goal.scoring
        smooth = smooth_loss(outputs, self._truth, self._weights, has_classes)
        if scoring is None:
            return Scored(candidate, smooth.value, smooth, fits)
        classes = np.unique(self.folds[0].y) if has_classes else None
        params = Params(positive_label=None if self._goal.positive else 0)
        score = score_outputs(scoring, params, classes, self._truth, outputs, self._weights)
        return Scored(candidate, score if scoring in metrics.LOWER_IS_BETTER else 1 - score, smooth, fits)

    def slopes(self, scored: Scored) -> list[Floats]:
        """For each fold, the root mean square of df/dx over some of its own training rows."""
        rows, by_fold = _SLOPE_ROWS // len(self.folds), zip(self.folds, scored.fits, strict=True)
        return [np.sqrt(fold.squared_slopes(matrix.transform, solved, rows)) for fold, (matrix, solved) in by_fold]

    def hypergradient(self, scored: Scored) -> Floats:
        """(1 + features,): the derivatives of log(loss) by the logarithms of C and of each weight."""
        ends = np.cumsum([len(fold.scored) for fold in self.folds])[:-1]
        by_fold = (self.folds, scored.fits, np.split(scored.smooth.pairs, ends), np.split(scored.smooth.slopes, ends))
        fits = [FoldFit(fold, *fit, pairs, slopes) for fold, fit, pairs, slopes in zip(*by_fold, strict=True)]
        return hypergradient(fits, self._stopping, self._observer) / (scored.smooth.value or math.inf)
