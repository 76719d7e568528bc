"""Choosing parameters, and scoring the choice on rows that had no say in it."""

import dataclasses
import math
from dataclasses import dataclass, field

import numpy as np

from kmdr_service.data.splits import NoSplit, Split
from kmdr_service.training.auto.budget import JUDGE_SHARE, SEARCH_SHARE, share_of
from kmdr_service.training.auto.choose import Choice, choose
from kmdr_service.training.calibration import MIN_CLASS_ROWS
from kmdr_service.training.diagnostics.scores_advice import uneven_split
from kmdr_service.training.diagnostics.unseen import Unseen
from kmdr_service.training.fit import Run
from kmdr_service.training.full_fit import fit_fully
from kmdr_service.training.model_selection.search import search
from kmdr_service.training.params import Params, Search
from kmdr_service.training.report import Advice, SearchTable

_HELD_OUT, _MOST_HELD_OUT = 0.2, 20_000
_NESTED_ROWS, _NESTED_FOLDS = 250, 5  # a fifth of so few says too little, so each fifth is held out in turn
_SPARE_ROWS = 5  # beyond one of each class


@dataclass(frozen=True, eq=False)
class Judged:
    choice: Choice
    table: SearchTable | None  # of the caller's own grid
    unseen: Unseen | None = None
    notes: list[Advice] = field(default_factory=list)


def choose_and_judge(run: Run, given: Params, grid: Search | None, deadline: float, has_test_rows: bool) -> Judged:
    """Leaves time before `deadline` for the last fit. Rows that the caller has set aside need no others beside them."""
    sizes, splitter = run.statistics.subset.sizes, run.splitter(given)
    rows, fraction = int(sizes.sum()), min(_HELD_OUT, _MOST_HELD_OUT / sizes.sum())
    if has_test_rows or (sizes - 1).sum() < _SPARE_ROWS:
        return _choose(run, given, grid, deadline, (0, 1))
    counts = np.minimum(np.rint(sizes * fraction), sizes - MIN_CLASS_ROWS).clip(min=0).astype(np.int64)
    is_nested = rows <= _NESTED_ROWS and run.task != "one_class"
    try:
        splits = splitter.folds(_NESTED_FOLDS) if is_nested else [splitter.hold_out(fraction, counts)]
    except NoSplit:
        splits = []
    if not splits or not len(splits[0].rows):
        return _choose(run, given, grid, deadline, (0, 1))
    if not is_nested:
        judged = _on_split(run, given, grid, splits[0], deadline, (0, 1))
        return dataclasses.replace(
            judged, notes=[] if splitter.is_random else uneven_split(len(splits[0].rows), fraction * rows)
        )
    marks, parts = np.linspace(0, 1, len(splits) + 2).tolist(), []
    for number, split in enumerate(splits):
        until = share_of(deadline, 1 / (len(splits) + 1 - number))
        parts.append(_on_split(run, given, grid, split, until, (marks[number], marks[number + 1])).unseen)
    final = _choose(run, given, grid, deadline, (marks[-2], 1))
    return dataclasses.replace(final, unseen=Unseen.join([part for part in parts if part]))


def _on_split(
    run: Run, given: Params, grid: Search | None, split: Split, deadline: float, stretch: tuple[float, float]
) -> Judged:
    inner = run.on(split.train)
    judged = _choose(inner, given, grid, deadline, stretch)
    until, inner = share_of(deadline, JUDGE_SHARE), inner.quiet() if stretch[1] < 1 else inner
    # Against the clock, the log loss is not worth another fit.
    params = judged.choice.to_train(inner, until, calibrates=deadline == math.inf)
    if not inner.splitter(given).has_folds:
        params = params.model_copy(update={"probability": False, "threshold": None})
    return dataclasses.replace(
        judged, unseen=Unseen.predicted(inner, fit_fully(inner, params, until).model, split.rows)
    )


def _choose(run: Run, given: Params, grid: Search | None, deadline: float, stretch: tuple[float, float]) -> Judged:
    until, has_grid = share_of(deadline, SEARCH_SHARE), bool(grid and grid.grid)
    choice = choose(run, given, grid.scoring if grid else None, share_of(until, 0.5) if has_grid else until, stretch)
    table = None
    if grid and has_grid:
        best, table, _ = search(run, choice.to_train(run, math.inf, calibrates=False), grid, until)
        choice = dataclasses.replace(
            choice, params=choice.params.model_copy(update={name: getattr(best, name) for name in grid.grid})
        )
    if choice.pace and deadline < math.inf:
        choice = dataclasses.replace(choice, pace=choice.pace.refined(run, choice.params, deadline))
    return Judged(choice.with_refit(run, deadline), table)
