"""Each task as the one QP of `backends.qp`; w is class weight times row weight.

| Task        | Variables | p                        | Box                            | Sum         |
|-------------|-----------|--------------------------|--------------------------------|-------------|
| Two classes | one a row | -1 or +1                 | [-Cw, 0] for -1, [0, Cw] for +1| 0           |
| Regression  | two a row | y - epsilon; y + epsilon | [0, Cw]; [-Cw, 0]              | 0           |
| (epsilon 0) | one a row | y                        | [-Cw, Cw]                      | 0           |
| One class   | one a row | 0                        | [0, w]                         | nu * sum(w) |

The nu formulations have two sums, of the variables that rise and of those that fall, each half of nu times the boxes:

| nu-SVC      | one a row | 0                        | [-w, 0] for -1, [0, w] for +1  |
| nu-SVR      | two a row | y; y                     | [0, Cw]; [-Cw, 0]              |
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset
from kmdr_service.model.model import Task
from kmdr_service.runtime.jit import compiled, read_only
from kmdr_service.runtime.threads import spread
from kmdr_service.solver.certificate import Solution
from kmdr_service.training.problems import Problem, Problems, is_nu
from kmdr_service.training.rules import Rules, add_by_row


@dataclass(frozen=True, eq=False)
class Strata:
    """The rows of some strata, each listed once however many problems share it."""

    places: Array
    starts: Array  # in `places`, for each stratum

    @classmethod
    def of(cls, problems: Problems, dataset: Dataset) -> "Strata":
        """The places are row numbers."""
        subset = problems.subset
        sizes = subset.sizes * (np.bincount(problems.strata.ravel(), minlength=len(subset.sizes)) > 0)
        parts = [
            subset.locate(dataset, stratum, np.arange(size)) for stratum, size in enumerate(sizes.tolist()) if size
        ]
        return cls(np.concatenate(parts), np.cumsum(sizes) - sizes)

    @cached_property
    def mixed(self) -> "Strata":
        """So that the first rows of a stratum are a sample of it, though a file be sorted."""
        strata = np.searchsorted(self.starts, np.arange(len(self.places)), side="right")
        return Strata(self.places[np.lexsort((np.random.default_rng(0).random(len(strata)), strata))], self.starts)


def pose_whole(problems: Problems, strata: Strata, rows: Chunk) -> QPBatch:
    """A QP for each problem, on the first `counts` rows of its strata."""
    batch = QPBatch.zeros(len(problems), int(problems.variables.max()), is_nu(problems.task, problems.params))
    if problems.task == "classification":
        _fill_pairs(batch, strata.places, strata.starts[problems.strata], problems.counts, problems.costs, rows)
    else:
        _fill(batch, problems[0], strata.places[None, : problems.counts[0, 0]], rows)
    _share_out_nu(batch, problems.task, problems.params.nu)
    return batch


def pose(draws: Sequence[tuple[Problem, Array]], rows: Chunk) -> tuple[QPBatch, list[slice]]:
    """One batch of QPs from problems and the places (draws, size) of their rows in `rows`; and where each one's are."""
    ends = np.cumsum([0] + [len(places) for _, places in draws]).tolist()
    spans = list(map(slice, ends[:-1], ends[1:]))
    first = draws[0][0]
    batch = QPBatch.zeros(ends[-1], max(problem.variables for problem, _ in draws), is_nu(first.task, first.params))
    for (problem, places), span in zip(draws, spans, strict=True):
        _fill(batch[span], problem, places, rows)
        _share_out_nu(batch[span], problem.task, problem.params.nu)
    return batch, spans


def rules_of(problems: Problems, batch: QPBatch, solution: Solution) -> Rules:
    """From the solution of `pose_whole`'s QPs. Their rows are its places."""
    support = Groups.nonzero(batch.rows, solution.beta)
    counts, rows, beta = np.diff(support.starts), support.indices, support.coefficients[0]
    if problems.task == "regression":  # where a row may have two variables
        rows, beta = add_by_row(rows, beta)
        counts, beta = np.array([len(rows)]), beta * problems.target_unit
    intercepts = solution.thresholds * problems.target_unit + problems.target_offset
    return Rules(problems.outputs, counts, rows, beta, intercepts, solution.steps)


def _fill(batch: QPBatch, problem: Problem, places: Array, rows: Chunk) -> None:
    """Write into a batch of zeros the QPs of the draws whose rows lie at `places` in `rows`."""
    draws, size = places.shape
    if problem.task == "classification":
        starts = np.arange(draws)[:, None] * size + (0, problem.counts[0])
        counts, costs = (np.tile(part, (draws, 1)) for part in (problem.counts, problem.costs))
        _fill_pairs(batch, places.ravel(), starts, counts, costs, rows)
        return
    box = np.repeat(problem.costs, size) * (1.0 if rows.weights is None else rows.weights[places])
    batch.lengths[:], batch.rows[:, :size], batch.hi[:, :size] = problem.variables, places, box
    if problem.task == "regression":
        target = (np.asarray(rows.y)[places].astype(np.float64) - problem.target_offset) / problem.target_unit
        twins = slice(problem.variables - size, problem.variables)  # without epsilon, the same variables
        epsilon = problem.params.epsilon if batch.in_second is None else 0.0
        batch.p[:, :size] = target - epsilon
        batch.p[:, twins], batch.lo[:, twins], batch.rows[:, twins] = target + epsilon, -box, places
    else:
        batch.beta[:, :size] = _poured(box, problem.params.nu * np.cumsum(box, axis=-1)[..., -1:])


def _poured(boxes: Floats, total: Floats) -> Floats:
    """LIBSVM's start: the first variables at their bounds, until they make up the total."""
    return np.clip(total - (np.cumsum(boxes, axis=-1) - boxes), 0, boxes)


def _share_out_nu(batch: QPBatch, task: Task, nu: float) -> None:
    """Turn QPs of the C formulation, if they were made with two sums, into those of the nu formulation."""
    if batch.in_second is None:
        return
    up, down = batch.hi.sum(axis=1, keepdims=True), -batch.lo.sum(axis=1, keepdims=True)
    total = nu * up / 2
    if task == "classification":
        total = np.minimum(nu * (up + down) / 2, np.minimum(up, down))  # a draw may be more uneven than the whole
        batch.p[:] = 0
    batch.in_second[:] = batch.hi > 0 if task == "classification" else batch.lo < 0
    batch.beta[:] = _poured(batch.hi, total) - _poured(-batch.lo, total)


def _fill_pairs(batch: QPBatch, places: Array, starts: Array, counts: Array, costs: Floats, rows: Chunk) -> None:
    """`starts` in `places`, `counts` and `costs` are (QPs, 2): of the negative class, and of the positive."""
    weights = np.empty(0) if rows.weights is None else rows.weights
    given = [read_only(np.asarray(part, np.int64)) for part in (places, starts, counts)]
    given += [read_only(np.asarray(part, np.float64)) for part in (costs, weights)]
    batch.lengths[:], arrays = counts.sum(axis=1), (*given, batch.rows, batch.p, batch.lo, batch.hi)
    spread(lambda first, stop: _write_pairs(first, stop, *arrays), len(batch), 8 * batch.p.shape[1])


@compiled
def _write_pairs(
    first: int,
    stop: int,
    places: Array,
    starts: Array,
    counts: Array,
    costs: Floats,
    weights: Floats,
    rows: Array,
    p: Floats,
    lo: Floats,
    hi: Floats,
) -> None:
    for qp in range(first, stop):
        for side in range(2):
            label, bound = 2.0 * side - 1, hi if side else lo
            for rank in range(counts[qp, side]):
                t, place = side * counts[qp, 0] + rank, places[starts[qp, side] + rank]
                rows[qp, t], p[qp, t] = place, label
                bound[qp, t] = label * costs[qp, side] * (weights[place] if len(weights) else 1.0)
