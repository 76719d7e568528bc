"""Solving any number of problems on all their rows, in batches, and by a deadline."""

import dataclasses
import math

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.chunks import Chunk
from kmdr_service.runtime.clock import worked
from kmdr_service.solver.certificate import StopReason
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.smo_batches import qps_between_checks
from kmdr_service.solver.solve import solve
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.training.posing import Strata, pose_whole, rules_of
from kmdr_service.training.problems import Problems
from kmdr_service.training.progress import RefinementProgress, SolvingProgress
from kmdr_service.training.rules import SolvedProblems

_BATCH_VARIABLES = 1 << 20
_TIMED_TOGETHER = 8  # QPs in rounds between two looks at a deadline
_PACE_BATCHES = 3  # before the pace is believed; the first may have waited for a compiler
_LEAST_CLASS_ROWS = 2


def solve_whole(
    kernel: KernelMatrix, problems: Problems, strata: Strata, rows: Chunk, stopping: Stopping, progress: SolvingProgress
) -> SolvedProblems:
    """`kernel` is over `rows`, where `strata` has its places, and so do the rules.

    A pair of classes without a rule would spoil the vote. So when the deadline would pass before the last pair, the
    remaining ones learn from fewer rows.
    """
    problems = problems.take(np.argsort(problems.variables // 128, kind="stable"))
    left, paces, first, parts = np.cumsum(problems.variables[::-1])[::-1], list[float](), 0, []
    while first < len(problems):
        began, share = worked(), 1.0
        if len(problems) > 1 and (len(paces) >= _PACE_BATCHES or began > stopping.deadline):
            share = (stopping.deadline - began) / (min(paces, default=1.0) * left[first] + 1e-9)
        batch = _next_batch(kernel, problems, first, share, stopping.deadline < math.inf)
        if share < 1 and not batch.is_exact.all():
            unrecorded = SolvingProgress(progress.monitor)
            solved = _solve_batch(kernel, batch, strata.mixed, rows, stopping, unrecorded)
            parts.append(
                solved._replace(certificate=dataclasses.replace(solved.certificate, stop=StopReason.TIME, gap=1.0))
            )
        else:
            parts.append(_solve_batch(kernel, batch, strata, rows, stopping, progress))
            paces.append((worked() - began) / batch.variables.sum())
        first += len(batch)
        progress.finish(len(batch))
    return SolvedProblems.join(parts)


def _next_batch(kernel: KernelMatrix, problems: Problems, first: int, share: float, is_timed: bool) -> Problems:
    """From number `first` on, with `share` of their rows: problems that fit a block, or ones that do not."""
    width = max(int(problems.variables[first] * min(max(share, 0), 1)), 2 * _LEAST_CLASS_ROWS)
    if is_small := kernel.fits_a_block(width):
        most = min(_BATCH_VARIABLES // width, qps_between_checks(kernel, width) if is_timed else len(problems))
    else:
        most = _TIMED_TOGETHER if is_timed else len(problems)
    batch = problems.take(slice(first, first + max(most, 1)))
    if share < 1:
        fewer = np.maximum((batch.counts * max(share, 0)).astype(np.int64), _LEAST_CLASS_ROWS)
        batch = dataclasses.replace(batch, counts=np.minimum(batch.counts, fewer))
    widths: Array = np.maximum.accumulate(batch.variables)
    if not is_small:
        return batch
    fits = (widths <= kernel.backend.block_limit) & (widths * np.arange(len(widths)) < _BATCH_VARIABLES)
    return batch.take(slice(max(1, int(fits.sum()))))


def _solve_batch(
    kernel: KernelMatrix, problems: Problems, strata: Strata, rows: Chunk, stopping: Stopping, progress: SolvingProgress
) -> SolvedProblems:
    def solve_some(kernel: KernelMatrix, some: Problems, stopping: Stopping) -> SolvedProblems:
        qp = pose_whole(some, strata, rows)
        if kernel.fits_a_block(qp.p.shape[1]):
            solution, history = solve(kernel, qp, stopping, None, Observer(progress.monitor.check)), []
        else:
            watcher = RefinementProgress(progress, stopping, int(some.outputs[0]))
            solution, history = solve(kernel, qp, stopping, watcher.checkpoint_for(qp), watcher), watcher.history
        if some.task == "one_class" and some.tol < some.params.tol:
            solution.thresholds[:] += (
                stopping.tol
            )  # nu is less than one row, so the rows on the boundary belong inside it
        return SolvedProblems(rules_of(some, qp, solution), solution.certificate, history)

    widest = int(problems.variables.max())
    if len(problems) == 1 or kernel.fits_a_block(widest):
        return solve_some(kernel, problems, stopping)
    parts, beside_others = dict[int, SolvedProblems](), dataclasses.replace(stopping, has_one_thread=True)

    def solve_one(number: int) -> None:
        place = len(problems) - 1 - number  # the largest first, so that none is left to run alone at the end
        parts[place] = solve_some(kernel.twin(), problems.take(slice(place, place + 1)), beside_others)

    kernel.backend.side_by_side(solve_one, len(problems), kernel.rows, widest)
    return SolvedProblems.join([parts[place] for place in range(len(problems))])
