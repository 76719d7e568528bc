"""The race of the branches on growing sub-samples: all explore, and the best descend on ever more rows."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import Dataset, MemoryDataset
from kmdr_service.data.splits import Split, Splitter
from kmdr_service.data.subset import RowSubset
from kmdr_service.runtime.clock import worked
from kmdr_service.training.auto.bench import FoldRows, Goal
from kmdr_service.training.auto.branch import Branch
from kmdr_service.training.auto.budget import share_of
from kmdr_service.training.auto.climb import ClimbTask, climb
from kmdr_service.training.diagnostics.validation_rows import draw_with_weights
from kmdr_service.training.fit import Run
from kmdr_service.training.labels import positive_class
from kmdr_service.training.params import Params
from kmdr_service.training.report import AutoTrial, Progress
from kmdr_service.training.sample_run import sample_run

FIRST_HEAT_ROWS = 2000  # to train on; so many fit one block on either backend
_GROWTH, _LEAST_GROWTH = 4, 1.9
_SHARE, _LAST_SHARE = 0.4, 0.8  # for a heat, of the time and the progress that are left
_FOLDS = 5
_FIRST_STEPS, _LATER_STEPS = 10, 5  # of descent
_CLOSE = (0.15, 0.05)  # how far behind a second branch may be and go on: before any descent, and after
_SCORED_ROWS = 4000  # over all folds, where the data has them
_SAMPLE_ROWS, _SAMPLE_VALUES = 200_000, 1 << 26
_MOST_CLASSES = 32
# The most rows² x (features + 14) of a fit in a heat. A constant, and no clock, so that a seed fixes the result.
_HEAT_WORK = {"cpu": 6e9, "cuda": 1.2e12}


@dataclass(frozen=True, eq=False)
class Winner:
    branch: Branch
    rows: int  # that it was last trained on
    tried: list[AutoTrial]


class _Heat(NamedTuple):
    number: int
    rows: int  # to train on
    steps: int  # of descent; 0 to explore
    branches: list[Branch]


def race(run: Run, given: Params, scoring: str | None, deadline: float, stretch: tuple[float, float]) -> Winner:
    """The best branch on the run's rows. `stretch` is its part of the search's progress."""
    sample, seed = _sample(run, given), given.random_state or 0
    splits = Splitter(sample, RowSubset.of(sample, run.task == "classification"), seed).folds(_FOLDS)
    most = int(splits[0].train.sizes.sum())
    most = min(most, given.subsample_size) if given.is_set("subsample_size") and not given.refine else most
    positive = positive_class(given, np.asarray(run.dataset.classes)) if run.task == "classification" else 1
    branches = Branch.all_for(given, run.statistics, float(np.asarray(sample.load().weights).mean()))
    heat, tried, done = _Heat(0, min(most, FIRST_HEAT_ROWS), 0, branches), list[AutoTrial](), stretch[0]
    while True:
        share = _LAST_SHARE if heat.number and _LEAST_GROWTH * heat.rows > most else _SHARE
        span, until = (done, done + share * (stretch[1] - done)), share_of(deadline, share)
        folds = _fold_rows(sample, splits, heat.rows, seed)
        ranked = _run_heat(run, sample, heat, folds, Goal(scoring, positive), until, span)
        tried += [trial for branch in ranked for trial in branch.trials(heat.rows)]
        ranked.sort(key=lambda branch: branch.loss)
        following = _next_heat(heat, ranked, most)
        if not following or worked() + _seconds_for(following, ranked[0], heat.rows) > deadline:
            return Winner(ranked[0], heat.rows, tried)
        heat, done = following, span[1]


def _next_heat(last: _Heat, ranked: list[Branch], most_rows: int) -> _Heat | None:
    best, closeness = ranked[0], _CLOSE[last.number] if last.number < len(_CLOSE) else 0.0
    branches = [best, *(second for second in ranked[1:2] if second.loss < (1 + closeness) * best.loss)]
    if not last.number:
        return _Heat(1, last.rows, _FIRST_STEPS, branches)
    affordable = min(most_rows, int(math.sqrt(_HEAT_WORK[best.device] / (len(best.weights) + 14))))
    rows = affordable if affordable < 1.5 * _GROWTH * last.rows else _GROWTH * last.rows  # no small last step
    return _Heat(last.number + 1, rows, _LATER_STEPS, branches) if rows >= _LEAST_GROWTH * last.rows else None


def _seconds_for(heat: _Heat, best: Branch, last_rows: int) -> float:
    """For the few fits without which the heat would be of no use."""
    return _LATER_STEPS * best.fit_seconds * (heat.rows / last_rows) ** 2


def _run_heat(
    run: Run,
    sample: Dataset,
    heat: _Heat,
    folds: list[FoldRows],
    goal: Goal,
    deadline: float,
    span: tuple[float, float],
) -> list[Branch]:
    marks = np.linspace(*span, len(heat.branches) + 1).tolist()
    in_turn = math.ceil(len(heat.branches) / run.runner.workers())
    seconds, is_alone = (deadline - worked()) / in_turn, in_turn == len(heat.branches)
    tasks = [
        ClimbTask(branch, folds, heat.steps, heat.number == 1, goal, seconds, own if is_alone else None)
        for branch, own in zip(heat.branches, itertools.pairwise(marks), strict=True)
    ]

    def on_done(count: int) -> None:
        run.monitor.progress(Progress(stage="search", fraction=marks[count]))

    on_done(0)
    return run.runner.map("tune", climb, sample, tasks, dataclasses.replace(run.monitor, checkpoints=None), on_done)


def _sample(run: Run, given: Params) -> MemoryDataset:
    """The rows that all heats draw from. y is a class number or a standard score."""
    size = min(_SAMPLE_ROWS, max(2 * FIRST_HEAT_ROWS, _SAMPLE_VALUES // run.dataset.n_features))
    small = sample_run(run, given, size, _MOST_CLASSES)
    rows, target = small.dataset.load(), run.statistics.target if run.task == "regression" else None
    if target is None:
        y: Array = np.searchsorted(np.asarray(small.dataset.classes), np.asarray(rows.y))
    else:
        y = (np.asarray(rows.y, np.float64) - target.mean[0]) / (math.sqrt(target.variance[0]) or 1.0)
    if not small.splitter(given).has_folds:  # random folds choose better than none, and the scores do not rest on them
        return MemoryDataset(Chunk(rows.X, y, rows.weights))
    return MemoryDataset(dataclasses.replace(rows, y=y))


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
