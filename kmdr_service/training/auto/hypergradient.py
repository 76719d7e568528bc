"""How the loss of a fold's scored rows changes with C and the feature weights, the SVM being refitted as they do.

Free multipliers F move so that their rows stay on the margin: `K_FF dbeta + db = -dK_FS beta` and `sum(dbeta) = 0`.
Let r be the derivative of the loss by f at the scored rows V, and u solve `K_FF u + c = K_FV r` with `sum(u) = sum(r)`.
Then, for a change of the kernel,

    dloss = r.dK_VS beta - u.dK_FS beta

and, since the multipliers B on their bounds grow with C, `dloss / dlog C = beta_B.(K_BV r - K_BF u - c)`.
The equation for u is a QP with a wide box, so SMO solves it too.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import QPBatch
from kmdr_service.solver.certificate import Solution
from kmdr_service.solver.gradient import stretch_gradients
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.solver.together import solve_together
from kmdr_service.training.auto.folds import Fold
from kmdr_service.training.model_selection.posed import Solved

_TOL = 0.1  # of the root mean square of r
_BOX = 8.0  # times the largest derivative; it keeps u bounded where K_FF is nearly singular


class FoldFit(NamedTuple):
    fold: Fold
    kernel: KernelMatrix
    solved: Solved
    pairs: Array  # as in `Loss`, for the fold's scored rows
    slopes: Floats


def hypergradient(fits: Sequence[FoldFit], stopping: Stopping, observer: Observer) -> Floats:
    """(1 + features,): the derivatives of the loss by the logarithms of C and of each weight."""
    unit = float(np.sqrt(np.mean(np.concatenate([fit.slopes for fit in fits]) ** 2))) or 1.0
    fits = [fit._replace(slopes=fit.slopes / unit) for fit in fits]
    adjoints = [_adjoint_qps(fit) for fit in fits]
    jobs = [(fit.kernel, qp) for fit, qps in zip(fits, adjoints, strict=True) for qp in qps]
    solutions = iter(solve_together(jobs, dataclasses.replace(stopping, tol=_TOL, gap=0.0), observer))
    by_fold = [_of_fold(fit, [(qp, next(solutions)) for qp in qps]) for fit, qps in zip(fits, adjoints, strict=True)]
    total: Floats = unit * np.sum(by_fold, axis=0)
    return total


def _of_fold(fit: FoldFit, adjoints: Sequence[tuple[QPBatch, Solution]]) -> Floats:
    fold, posed, rules = fit.fold, fit.solved.posed, fit.solved.rules()
    weights = np.zeros((len(rules.counts), len(fold.X)))  # r and -u, for each output
    weights[fit.pairs, fold.scored] = fit.slopes
    for (qp, solution), outputs in zip(adjoints, posed.outputs, strict=True):
        used = np.nonzero(solution.beta)
        np.subtract.at(weights, (outputs[used[0]], qp.rows[used]), solution.beta[used])
    found, pulls = np.zeros(1 + fold.X.shape[1]), _sums_at_training_rows(fit, weights)
    for qp, solution, (_, adjoint), outputs in zip(
        posed.batches, fit.solved.solutions, adjoints, posed.outputs, strict=True
    ):
        bound = np.where(_is_free(qp, solution), 0.0, solution.beta)
        found[0] += (bound * (pulls[outputs[:, None], qp.rows] - adjoint.thresholds[:, None])).sum()
    for outputs, groups, rows in fold.by_class(rules, np.flatnonzero(weights.any(axis=0))):
        own = weights[np.ix_(outputs, rows)]
        found[1:] += stretch_gradients(fold.backend, fit.kernel.transform, fold.X, groups, fold.X[rows], own)
    return found


def _is_free(qp: QPBatch, solution: Solution) -> Array:
    is_free: Array = (qp.lo < solution.beta) & (solution.beta < qp.hi)
    return is_free


def _sums_at_training_rows(fit: FoldFit, weights: Floats) -> Floats:
    """(outputs, training rows), for `weights` (outputs, all rows)."""
    groups = Groups.nonzero(np.broadcast_to(np.arange(weights.shape[1]), weights.shape), weights)
    expansion = fit.fold.backend.expansion(fit.kernel.rows, groups)
    sums: Floats = expansion.evaluate(fit.kernel.rows.take(np.arange(len(fit.fold.train))))[:, 0]
    return sums


def _adjoint_qps(fit: FoldFit) -> list[QPBatch]:
    posed = fit.solved.posed
    slopes = np.zeros((len(posed.problems), len(fit.fold.X)))
    slopes[fit.pairs, fit.fold.scored] = fit.slopes
    pulls = _sums_at_training_rows(fit, slopes)
    totals, box = np.bincount(fit.pairs, fit.slopes, len(posed.problems)), _BOX * max(abs(fit.slopes).max(), 1.0)
    adjoints = []
    for qp, solution, outputs in zip(posed.batches, fit.solved.solutions, posed.outputs, strict=True):
        is_free = _is_free(qp, solution)
        is_free[:, 0] |= ~is_free.any(axis=1)  # some row must fix the threshold
        lengths = is_free.sum(axis=1)
        first = np.argsort(~is_free, axis=1, kind="stable")[:, : max(lengths.max(), 2)]
        rows, is_free = (np.take_along_axis(part, first, axis=1) for part in (qp.rows, is_free))
        start = is_free * (totals[outputs] / lengths)[:, None]
        room = is_free * box
        p = is_free * pulls[outputs[:, None], rows]
        adjoints.append(QPBatch(rows, p, start - room, start + room, start, np.maximum(lengths, 2).astype(np.int32)))
    return adjoints
