"""Grid search."""

import math
from collections.abc import Sequence

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.data import sampling
from kmdr_service.data.splits import Split
from kmdr_service.model import metrics
from kmdr_service.runtime.clock import worked
from kmdr_service.training.fit import Run
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.params import Params, Search
from kmdr_service.training.refit.search import refit_scores
from kmdr_service.training.report import SearchRow, SearchTable

_FIRST_HEAT_ROWS = 2000
_GROWTH = 4  # of the training rows from one heat to the next
_KEPT_SHARE = 0.25
_LEAST_KEPT = 3


def search(run: Run, params: Params, plan: Search, deadline: float) -> tuple[Params, SearchTable, int]:
    """The best parameters, the table of scores, and the number of fits that stopped short."""
    scoring = plan.scoring or ("rmse" if run.task == "regression" else "balanced_accuracy")
    candidates, splits = plan.candidates(params), run.splitter(params).folds(plan.folds)
    if scoring in ("auc", "roc_auc", "average_precision"):  # which a fold of one class cannot give
        splits = [it for it in splits if len(np.unique(np.asarray(run.dataset.take(it.rows).y))) > 1] or splits
    runners, heats = np.arange(len(candidates)), _heats(splits, params) if plan.race else [splits]
    rows, unfinished = dict[int, SearchRow](), 0
    for number, heat in enumerate(heats):
        if len(runners) <= _LEAST_KEPT and heat is not splits:
            continue
        until = worked() + (deadline - worked()) / (len(heats) - number)
        validate = refit_scores if params.max_vectors else _scores
        scores, short = validate(run, [candidates[i] for i in runners], heat, scoring, until)
        unfinished, is_scored = unfinished + short, ~np.isnan(scores).all(axis=1)
        runners, scores = runners[is_scored], scores[is_scored]
        for runner, by_fold in zip(runners.tolist(), scores, strict=True):
            rows[runner] = _row(candidates[runner], plan, by_fold[~np.isnan(by_fold)])
            if plan.race:
                rows[runner]["rows"] = int(heat[0].train.sizes.sum())
        ranking = np.argsort(
            np.nanmean(scores, axis=1) * (1 if scoring in metrics.LOWER_IS_BETTER else -1), kind="stable"
        )
        runners = runners[ranking[: max(_LEAST_KEPT, math.ceil(_KEPT_SHARE * len(runners)))]]
    table = SearchTable(scoring=scoring, folds=len(splits), results=list(rows.values()), best=rows[runners[0]])
    return candidates[runners[0]], table, unfinished


def _scores(
    run: Run, candidates: Sequence[Params], splits: Sequence[Split], scoring: str, deadline: float
) -> tuple[Floats, int]:
    results = cross_validate(run, candidates, splits, scoring, deadline, "search")
    scores = np.full((len(candidates), len(splits)), np.nan)  # for a trial that there was no time for
    for fold in results:
        scores[fold.trial.candidate, fold.trial.fold] = fold.result
    return scores, scores.size - sum(it.converged for it in results)


def _row(candidate: Params, plan: Search, by_fold: Floats) -> SearchRow:
    params = candidate.model_dump(include=set(map(str, plan.grid)))
    return SearchRow(params=params, score=float(by_fold.mean()), std=float(by_fold.std()), fold_scores=by_fold.tolist())


def _heats(splits: Sequence[Split], params: Params) -> list[Sequence[Split]]:
    """The splits, after copies of them with ever fewer training rows."""
    heats, share = [splits], 1 / _GROWTH
    while share * splits[0].train.sizes.sum() >= _FIRST_HEAT_ROWS / 2:
        key = (sampling.RACE, params.random_state or 0)
        dropped = [it.train.draw(key, (it.train.sizes * (1 - share)).astype(np.int64)) for it in splits]
        heats.insert(0, [Split(it.train.without(ranks), it.rows) for it, ranks in zip(splits, dropped, strict=True)])
        share /= _GROWTH
    return heats
