"""Each task as the one QP of `backends.qp`; w is class weight times row weight.

| Task        | Variables | p                        | Box                            | Sum         |
|-------------|-----------|--------------------------|--------------------------------|-------------|
| Two classes | one a row | -1 or +1                 | [-Cw, 0] for -1, [0, Cw] for +1| 0           |
| Regression  | two a row | y - epsilon; y + epsilon | [0, Cw]; [-Cw, 0]              | 0           |
| (epsilon 0) | one a row | y                        | [-Cw, Cw]                      | 0           |
| One class   | one a row | 0                        | [0, w]                         | nu * sum(w) |
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.qp import QPBatch
from kmdr_service.data import sampling
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.model.model import Task
from kmdr_service.model.one_vs_one import class_layout, class_pairs, classes_behind
from kmdr_service.training.labels import class_weights
from kmdr_service.training.params import Params


@dataclass(frozen=True, eq=False)
class Rule:
    """The solution of a problem, in the user's units: f(x) = sum_j coefficients[j] K(row rows[j], x) + intercept"""

    rows: Array
    coefficients: Floats
    intercept: float


@dataclass(frozen=True, eq=False)
class Rules:
    """A `Rule` for each output of a model, end to end."""

    counts: Array
    rows: Array
    coefficients: Floats
    intercepts: Floats

    @classmethod
    def join(cls, rules: Sequence[Rule]) -> "Rules":
        rows, coefficients = (
            np.concatenate([getattr(rule, part) for rule in rules]) for part in ("rows", "coefficients")
        )
        return cls(
            np.array([len(it.rows) for it in rules]), rows, coefficients, np.array([it.intercept for it in rules])
        )

    def by_class(self, n_rows: int) -> tuple[Array, Floats, Array]:
        """For pairs of classes: the support vectors' rows grouped by class, `dual_coef`, and each class's count."""
        n_classes = classes_behind(len(self.counts))
        support, places = sampling.distinct(self.rows, n_rows)
        labels, dual_coef = np.zeros(len(support), np.int16), np.zeros((n_classes - 1, len(support)))
        labels[places], rivals = class_layout(n_classes, self.counts, self.coefficients)
        dual_coef[rivals, places] = self.coefficients
        order = np.argsort(labels, kind="stable")
        return support[order], dual_coef.take(order, axis=1), np.bincount(labels, minlength=n_classes)


@dataclass(frozen=True, eq=False)
class Problem:
    """The SVM behind one output of a model, and the draws that it is solved on: all its rows once, or sub-samples."""

    task: Task
    params: Params
    subset: RowSubset
    output: int
    strata: tuple[int, ...]  # the negative and the positive class, or (0,)
    counts: tuple[int, ...]  # rows that a draw takes from each
    costs: tuple[float, ...]  # the box of a row of weight 1 in each
    members: int  # the number of draws
    tol: float
    target_offset: float = 0.0  # regression solves for (y - offset) / unit
    target_unit: float = 1.0

    @property
    def subset_size(self) -> int:
        return int(sum(self.subset.sizes[stratum] for stratum in self.strata))

    @property
    def is_exact(self) -> bool:
        return sum(self.counts) == self.subset_size

    @property
    def variables(self) -> int:
        return sum(self.counts) * (2 if self.task == "regression" and self.params.epsilon else 1)

    def draw(self, dataset: Dataset, members: range) -> Array:
        """(members, rows): the row numbers of these members' sub-samples, stratum after stratum."""
        parts = []
        for stratum, count in zip(self.strata, self.counts, strict=True):
            key = (sampling.MEMBERS, self.params.random_state or 0, self.output, stratum)
            ranks = sampling.draw_ranks(key, members, int(self.subset.sizes[stratum]), count)
            parts.append(self.subset.locate(dataset, stratum, ranks))
        return np.concatenate(parts, axis=1)

    def fill(self, batch: QPBatch, places: Array, rows: Chunk) -> None:
        """Write into a batch of zeros the QPs of the draws whose rows lie at `places` in `rows`."""
        size = places.shape[1]
        box = np.repeat(self.costs, self.counts) * (1.0 if rows.weights is None else rows.weights[places])
        batch.lengths[:] = self.variables
        batch.rows[:, :size] = places
        if self.task == "classification":
            split = self.counts[0]
            batch.p[:, :split], batch.lo[:, :split] = -1, -box[..., :split]
            batch.p[:, split:size], batch.hi[:, split:size] = 1, box[..., split:]
        elif self.task == "regression":
            target = (np.asarray(rows.y)[places].astype(np.float64) - self.target_offset) / self.target_unit
            twins = slice(self.variables - size, self.variables)  # without epsilon, the same variables
            batch.p[:, :size], batch.hi[:, :size] = target - self.params.epsilon, box
            batch.p[:, twins], batch.lo[:, twins], batch.rows[:, twins] = target + self.params.epsilon, -box, places
        else:
            filled = np.cumsum(box, axis=-1)
            batch.hi[:, :size] = box
            batch.beta[:, :size] = np.clip(self.params.nu * filled[..., -1:] - (filled - box), 0, box)


def pose(draws: Sequence[tuple[Problem, Array]], rows: Chunk) -> tuple[QPBatch, list[slice]]:
    """One batch of QPs from problems and the places (draws, size) of their rows in `rows`; and where each one's are."""
    ends = np.cumsum([0] + [len(places) for _, places in draws]).tolist()
    spans = list(map(slice, ends[:-1], ends[1:]))
    batch = QPBatch.zeros(ends[-1], max(problem.variables for problem, _ in draws))
    for (problem, places), span in zip(draws, spans, strict=True):
        problem.fill(batch[span], places, rows)
    return batch, spans


def add_by_row(rows: Array, beta: Floats) -> tuple[Array, Floats]:
    """Each row once, with the sum of its multipliers, unless that is zero."""
    if rows.max(initial=0) < 16 * len(rows):
        sums = np.bincount(rows, beta)
        numbers = np.flatnonzero(sums != 0)
        return numbers, sums.take(numbers).astype(np.float64, copy=False)
    numbers, places = np.unique(rows, return_inverse=True)
    sums = np.bincount(places, beta, len(numbers))
    return numbers[sums != 0], sums[sums != 0].astype(np.float64, copy=False)


def problems_for(task: Task, params: Params, statistics: SubsetStatistics) -> list[Problem]:
    """A problem for each output of the model."""
    subset = statistics.subset
    if task != "classification":
        size = int(subset.sizes[0])
        # The mean rule sets one class's threshold from rows that a member did not draw, so it needs twice m rows.
        count, members = _draw_shape(params, size, room=2 if task == "one_class" else 1)
        offset, unit = 0.0, 1.0
        if task == "regression" and params.scaling:
            offset, unit = float(statistics.target.mean[0]), float(np.sqrt(statistics.target.variance[0])) or 1.0
        cost = params.C if task == "regression" else 1.0
        tol = params.tol * min(params.nu * count, 1.0)
        if task == "regression":
            tol = _target_tol(params, float(np.sqrt(statistics.target.variance[0])) / unit)
        return [Problem(task, params, subset, 0, (0,), (count,), (cost,), members, tol, offset, unit)]

    weights = class_weights(params, np.asarray(statistics.dataset.classes), subset.sizes)
    problems = []
    for output, pair in enumerate(np.column_stack(class_pairs(len(weights)))):
        sizes, costs = subset.sizes[pair], params.C * weights[pair]
        count, members = _draw_shape(params, int(sizes.sum()))
        counts = sampling.apportion(count, sizes.astype(np.float64), sizes)
        if params.class_weight is not None and count < sizes.sum():
            # Draw classes in proportion to their weight, then scale the costs so that each keeps its share of the loss.
            counts = sampling.apportion(count, weights[pair] * statistics.class_weights[pair], sizes)
            costs = costs * (sizes / sizes.sum()) / (counts / count)
        shape = (tuple(part.tolist()) for part in (pair, counts, costs))
        problems.append(
            Problem(task, params, subset, output, next(shape), next(shape), next(shape), members, params.tol)
        )
    return problems


def _target_tol(params: Params, deviation: float) -> float:
    """`tol` is in the target's units, so on a tiny target a constant would pass for solved."""
    if deviation >= params.tol or not deviation:
        return min(params.tol, deviation / 50 or params.tol)
    return 1e-3 * deviation * max(min(1.0, deviation / params.C), 1e-8)  # the duality gap grows with C x tol


def _draw_shape(params: Params, size: int, room: int = 1) -> tuple[int, int]:
    """The rows in a draw, and the number of draws."""
    whole = params.refine or size <= room * params.subsample_size
    return (size, 1) if whole else (params.subsample_size, params.n_subsamples)
