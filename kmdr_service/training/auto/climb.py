"""The `tune` task: exploring a branch by a coarse search and the slopes of f, or descending the loss's gradient."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from kmdr_service.backends.protocol import Backend
from kmdr_service.data.dataset import Dataset
from kmdr_service.training.auto.bench import Bench, Candidate, FoldRows, Goal, Scored
from kmdr_service.training.auto.branch import Branch
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.report import Progress

_GAIN = 0.003  # of the loss; less is noise
_MOST_MOVES = 4
_SLOPE_TURNS = 3
_LEAST_WEIGHT = 1e-3  # of the largest; a feature that falls to 0 could never come back
_EPSILONS = (0.2, 0.6)  # times the RMSE
# With fewer scored rows for each weight, or fewer that tell, descent would fit the weights to those very rows.
_ROWS_A_WEIGHT, _TELLING_ROWS_A_WEIGHT = 10, 2.5
_LONGEST_STEP, _SHORTEST_STEP = 0.7, 0.1  # in the natural logarithm of a weight
_SATURATION = 0.2  # of the largest derivative; any beyond it moves about a full step
_MOMENTUM = 0.5
_CHANCE = 2.0


@dataclass(frozen=True, eq=False)
class ClimbTask:
    branch: Branch
    folds: list[FoldRows]
    steps: int  # of descent; 0 to explore
    chooses_epsilon: bool
    goal: Goal
    seconds: float
    progress: tuple[float, float] | None  # its stretch of the stage, if no other task runs beside it


def climb(backend: Backend, dataset: Dataset, task: ClimbTask, monitor: Monitor) -> Branch:
    """The branch, moved to the best point and weights that these folds show."""

    def tell(done: float) -> None:
        if stretch := task.progress:
            monitor.progress(Progress(stage="search", fraction=stretch[0] + done * (stretch[1] - stretch[0])))

    branch = task.branch
    bench = Bench(backend, dataset, branch, task.folds, task.goal, task.seconds, monitor)
    best = bench.best_of([Candidate(branch.point, [branch.weights] * len(task.folds), branch.is_weighted)], None)
    if not task.steps:
        best = _pattern_search(bench, branch, best, 2)
        tell(0.5)
        best = _weigh_by_slopes(bench, branch, best) if branch.learns_weights else best
    else:
        best = _choose_epsilon(bench, best) if task.chooses_epsilon and branch.is_free("epsilon") else best
        is_radial = branch.fitted.transform.kernel.is_radial
        best = _descend(bench, branch, best, task.steps, tell) if is_radial else _pattern_search(bench, branch, best, 1)
    point, weights, is_weighted = best.candidate
    return dataclasses.replace(
        branch,
        point=point,
        weights=branch.normalised(np.sqrt(np.mean(np.square(weights), axis=0))),
        is_weighted=is_weighted,
        loss=best.loss,
        tried=bench.tried,
        fit_seconds=bench.seconds_each[0] / len(task.folds),
        device=backend.device,
    )


def _improved(bench: Bench, best: Scored, candidates: Sequence[Candidate], gain: float = _GAIN) -> Scored | None:
    if not candidates or not bench.has_time_for(len(candidates)):
        return None
    found = bench.best_of(candidates, best)
    return found if found.loss < (1 - gain) * best.loss else None


def _pattern_search(bench: Bench, branch: Branch, best: Scored, step: float) -> Scored:
    seen = {best.candidate.point}
    for _ in range(_MOST_MOVES):
        points = [point for point in branch.neighbours(best.candidate.point, step) if point not in seen]
        seen.update(points)
        if not (better := _improved(bench, best, [best.candidate._replace(point=point) for point in points])):
            break
        is_slowing, best = better.loss > (1 - 5 * _GAIN) * best.loss, better
        if is_slowing:
            break
    return best


def _weigh_by_slopes(bench: Bench, branch: Branch, best: Scored) -> Scored:
    """The diagonal form of Radhakrishnan and others' recursive feature machine, with a half step beside the whole.

    Each fold learns its own weights, so that no row has shaped those that it judges.
    """
    for _ in range(_SLOPE_TURNS):
        slopes = bench.slopes(best) if bench.has_time_for(3) else []
        if not slopes or not all(0 < it.max() < math.inf for it in slopes):
            break
        whole = [branch.normalised(np.maximum(it / it.max(), _LEAST_WEIGHT)) for it in slopes]
        half = [branch.normalised(np.sqrt(new * old)) for new, old in zip(whole, best.candidate.weights, strict=True)]
        if not (better := _improved(bench, best, [Candidate(best.candidate.point, it, True) for it in (whole, half)])):
            break
        best = better
    return best


def _choose_epsilon(bench: Bench, best: Scored) -> Scored:
    """The search starts without one, which halves its variables. A tie goes to the sparser model."""
    rmse, point = math.sqrt(best.smooth.value), best.candidate.point
    for share in _EPSILONS:
        wider = best.candidate._replace(point=point._replace(epsilon=share * rmse))
        if not (better := _improved(bench, best, [wider], gain=0)):
            break
        best = better
    return best


def _descend(bench: Bench, branch: Branch, best: Scored, steps: int, tell: Callable[[float], None]) -> Scored:
    """`gradient` and `move` are vectors of the logarithms of C, of gamma, and then of a factor for each column."""
    names, columns = np.unique(branch.sources, return_inverse=True)
    most = min(bench.scored_rows / _ROWS_A_WEIGHT, best.smooth.telling_rows / _TELLING_ROWS_A_WEIGHT)
    moves_weights = branch.learns_weights and len(names) <= most
    is_free = np.array([branch.is_free("C"), branch.is_free("gamma")] + [moves_weights] * len(names))
    start = best
    length, last, gradient = _LONGEST_STEP, np.zeros(len(is_free)), None
    for step in range(steps):
        tell(step / steps)
        if length < _SHORTEST_STEP or not is_free.any() or not bench.has_time_for(2):
            break
        if gradient is None:
            by_C, *by_weight = bench.hypergradient(best)
            gradient = is_free * np.concatenate([[by_C, sum(by_weight)], np.bincount(columns, by_weight)])
        if not 0 < abs(gradient).max() < math.inf:
            break
        move = _MOMENTUM * last - gradient / (abs(gradient) + _SATURATION * abs(gradient).max())
        move *= length / abs(move).max()
        point, [weights, *_], is_weighted = best.candidate
        stretched = weights * np.exp(move[2:][columns])
        weights = branch.normalised(stretched)
        growth = move[1] / 2 + math.log(stretched.max() / weights.max())  # of all distances
        point = branch.moved(point, 2 * move[0] / math.log(2), 2 * growth / math.log(2))
        found = bench.best_of(
            [Candidate(point, [weights] * len(bench.folds), is_weighted or bool(moves_weights))], best
        )
        if found.loss < best.loss:
            gain = 1 - found.loss / best.loss
            last, length = move / length, length * (1 if gain > max(_GAIN, -0.25 * move @ gradient) else 0.6)
            best, gradient = found, None
        else:
            last, length = 0 * last, length / 2
    # As in Akaike's criterion: each number fitted to the scored rows lowers their loss a little by chance alone.
    return best if best.loss < start.loss * (1 - _CHANCE * is_free.sum() / bench.scored_rows) else start
