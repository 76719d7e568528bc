"""The race of the branches on growing sub-samples: all explore, and the best descend on ever more rows."""

import dataclasses
import itertools
import math
from dataclasses import dataclass

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.splits import Split, Splitter
from kmdr_service.data.subset import RowSubset
from kmdr_service.runtime.clock import worked
from kmdr_service.training.auto.bench import FoldRows, Goal
from kmdr_service.training.auto.branch import Branch
from kmdr_service.training.auto.climb import ClimbTask, climb
from kmdr_service.training.diagnostics.validation_rows import draw_with_weights
from kmdr_service.training.fit import Run
from kmdr_service.training.labels import class_weights, positive_class
from kmdr_service.training.params import Params
from kmdr_service.training.report import AutoTrial, Progress

FIRST_HEAT_ROWS = 2000  # to train on; so many fit one block on either backend
_GROWTH = 4
_FOLDS = 5
_FIRST_STEPS, _LATER_STEPS = 10, 5  # of descent
_CLOSE = (0.15, 0.05)  # how far behind a second branch may be and go on: before any descent, and after
_SCORED_ROWS = 4000  # over all folds, where the data has them
_SAMPLE_ROWS, _SAMPLE_VALUES = 200_000, 1 << 26
_MOST_CLASSES = 32  # pairs are solved apart, so the commonest classes can choose for all
# The most rows² x (features + 14) of a fit in a heat. A constant, and no clock, so that a seed fixes the result.
_HEAT_WORK = {"cpu": 6e9, "cuda": 1.2e12}


@dataclass(frozen=True, eq=False)
class Winner:
    branch: Branch
    rows: int  # that it was last trained on
    tried: list[AutoTrial]


def race(run: Run, given: Params, scoring: str | None, deadline: float, stretch: tuple[float, float]) -> Winner:
    """The best branch on the run's rows. `stretch` is its part of the search's progress."""
    branches, seed = Branch.all_for(given, run.statistics), given.random_state or 0
    sample = _sample(run, given)
    splits = Splitter(sample, RowSubset.of(sample, run.task == "classification"), seed).folds(_FOLDS)
    most = int(splits[0].train.sizes.sum())
    most = min(most, given.subsample_size) if given.is_set("subsample_size") and not given.refine else most
    positive = positive_class(given, np.asarray(run.dataset.classes)) if run.task == "classification" else 1
    goal, tried = Goal(scoring, positive), list[AutoTrial]()
    rows, steps, done = min(most, FIRST_HEAT_ROWS), 0, stretch[0]
    for heat in itertools.count():
        share = 0.8 if heat and 2 * rows > most else 0.4  # of the time and the progress that are left
        marks = np.linspace(done, done + (stretch[1] - done) * share, len(branches) + 1).tolist()
        in_turn = math.ceil(len(branches) / run.runner.workers())
        folds, seconds = _fold_rows(sample, splits, rows, seed), (deadline - worked()) * share / in_turn
        tasks = [
            ClimbTask(branch, folds, steps, heat == 1, goal, seconds, span if in_turn == len(branches) else None)
            for branch, span in zip(branches, itertools.pairwise(marks), strict=True)
        ]
        branches = _run_heat(run, sample, tasks, marks)
        tried += [
            AutoTrial(rows=rows, params=branch.values(it.point), weighted=it.is_weighted, loss=it.loss)
            for branch in branches
            for it in branch.tried
        ]
        branches.sort(key=lambda branch: branch.loss)
        best = branches[0]
        affordable = min(most, int(math.sqrt(_HEAT_WORK[best.device] / (len(best.weights) + 14))))
        following = rows if not heat else affordable if affordable < 1.5 * _GROWTH * rows else _GROWTH * rows
        is_late = worked() + 5 * best.fit_seconds * (following / rows) ** 2 > deadline
        if is_late or (heat and following < 1.9 * rows):
            break
        rivals = [it for it in branches[1 : 2 if heat < 2 else 1] if it.loss < (1 + _CLOSE[min(heat, 1)]) * best.loss]
        branches, rows, steps, done = [best, *rivals], following, _LATER_STEPS if heat else _FIRST_STEPS, marks[-1]
    return Winner(best, rows, tried)


def _run_heat(run: Run, sample: MemoryDataset, tasks: list[ClimbTask], marks: list[float]) -> list[Branch]:
    def on_done(count: int) -> None:
        run.monitor.progress(Progress(stage="search", fraction=marks[count]))

    on_done(0)
    return run.runner.map("tune", climb, sample, tasks, dataclasses.replace(run.monitor, checkpoints=None), on_done)


def _sample(run: Run, given: Params) -> MemoryDataset:
    """The rows that all heats draw from. y is a class number or a standard score, and weights include the class's."""
    subset = run.statistics.subset
    size = min(_SAMPLE_ROWS, max(2 * FIRST_HEAT_ROWS, _SAMPLE_VALUES // run.dataset.n_features))
    commonest = np.sort(np.argsort(-subset.sizes, kind="stable")[:_MOST_CLASSES])
    size = int(size * subset.sizes.sum() / subset.sizes[commonest].sum())
    numbers, strata, weights = draw_with_weights(run.dataset, subset, given.random_state or 0, size)
    kept = np.isin(strata, commonest)
    rows, strata, weights = run.dataset.take(numbers[kept]), strata[kept], weights[kept] / weights[kept].mean()
    y: Array = np.searchsorted(commonest, strata)
    if run.task == "classification":
        weights = weights * class_weights(given, np.asarray(run.dataset.classes), subset.sizes)[strata]
    else:
        target = run.statistics.target
        y = (np.asarray(rows.y, np.float64) - target.mean[0]) / (math.sqrt(target.variance[0]) or 1.0)
    weights = weights * (1.0 if rows.weights is None else rows.weights)
    return MemoryDataset(Chunk(rows.X, y, weights, groups=rows.groups, order=rows.order))


def _fold_rows(sample: MemoryDataset, splits: list[Split], rows: int, seed: int) -> list[FoldRows]:
    """As few folds as score enough rows, each with a draw of `rows` to train on."""
    weights: Floats = np.asarray(sample.load().weights)
    wanted = max(_SCORED_ROWS, rows // 3) if rows <= FIRST_HEAT_ROWS else max(_SCORED_ROWS // 2, rows // 3)
    folds = []
    for number, split in enumerate(splits):
        train, _, shares = draw_with_weights(sample, split.train, seed + number, rows)
        most = max(_SCORED_ROWS, rows) if rows > FIRST_HEAT_ROWS else FIRST_HEAT_ROWS
        scored = np.sort(np.random.default_rng(seed).permutation(split.rows)[:most])
        folds.append(FoldRows(train, weights[train] * shares / shares.mean(), scored, weights[scored]))
        if sum(len(fold.scored) for fold in folds) >= 0.9 * wanted:
            break
    return folds
