"""Choosing parameters, and scoring the choice on rows that had no say in it."""

from dataclasses import dataclass

import numpy as np

from kmdr_service.data.splits import Split
from kmdr_service.runtime.clock import worked
from kmdr_service.training.auto.choose import Choice, choose
from kmdr_service.training.calibration import MIN_CLASS_ROWS
from kmdr_service.training.diagnostics.unseen import Unseen
from kmdr_service.training.fit import Run
from kmdr_service.training.full_fit import fit_fully
from kmdr_service.training.model_selection.search import search
from kmdr_service.training.params import Params, Search
from kmdr_service.training.report import SearchTable

_HELD_OUT, _MOST_HELD_OUT = 0.2, 20_000
_NESTED_ROWS, _NESTED_FOLDS = 250, 5  # a fifth of so few says too little, so each fifth is held out in turn
_LEAST_ROWS = 5
_SEARCH_SHARE = 0.5  # of the time


@dataclass(frozen=True, eq=False)
class Judged:
    choice: Choice
    table: SearchTable | None  # of the caller's own grid
    unseen: Unseen | None


def choose_and_judge(run: Run, given: Params, grid: Search | None, deadline: float, has_test_rows: bool) -> Judged:
    """Leaves time before `deadline` for the last fit. Rows that the caller has set aside need no others beside them."""
    sizes = run.statistics.subset.sizes
    rows, is_nested = int(sizes.sum()), sizes.sum() <= _NESTED_ROWS and run.task != "one_class"
    if has_test_rows or (sizes - 1).sum() < _LEAST_ROWS:
        return _choose(run, given, grid, deadline, (0, 1))
    if not is_nested:
        fraction = min(_HELD_OUT, _MOST_HELD_OUT / rows)
        counts = np.minimum(np.rint(sizes * fraction), sizes - MIN_CLASS_ROWS).clip(min=0).astype(np.int64)
        return _on_split(run, given, grid, run.splitter(given).hold_out(fraction, counts), deadline, (0, 1))
    splits, parts = run.splitter(given).folds(_NESTED_FOLDS), []
    marks = np.linspace(0, 1, len(splits) + 2).tolist()
    for number, split in enumerate(splits):
        until = _share_of(deadline, 1 / (len(splits) + 1 - number))
        parts.append(_on_split(run, given, grid, split, until, (marks[number], marks[number + 1])).unseen)
    final = _choose(run, given, grid, deadline, (marks[-2], 1))
    return Judged(final.choice, final.table, Unseen.join([part for part in parts if part]))


def _on_split(
    run: Run, given: Params, grid: Search | None, split: Split, deadline: float, stretch: tuple[float, float]
) -> Judged:
    inner = run.on(split.train)
    judged = _choose(inner, given, grid, deadline, stretch, int(run.statistics.subset.sizes.sum()))
    params, inner = judged.choice.params, inner.quiet() if stretch[1] < 1 else inner
    model = fit_fully(inner, params, _share_of(deadline, 0.4)).model
    return Judged(judged.choice, judged.table, Unseen.predicted(inner, model, split.rows))


def _choose(
    run: Run, given: Params, grid: Search | None, deadline: float, stretch: tuple[float, float], final_rows: int = 0
) -> Judged:
    until, has_grid = _share_of(deadline, _SEARCH_SHARE), bool(grid and grid.grid)
    scoring = grid.scoring if grid else None
    choice = choose(run, given, scoring, _share_of(until, 0.5) if has_grid else until, deadline, stretch, final_rows)
    if not (grid and has_grid):
        return Judged(choice, None, None)
    params, table, _ = search(run, choice.params, grid, until)
    return Judged(Choice(params, choice.tried), table, None)


def _share_of(deadline: float, share: float) -> float:
    return worked() + share * (deadline - worked())
