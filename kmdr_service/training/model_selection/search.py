"""Grid search."""

import numpy as np

from kmdr_service.model import metrics
from kmdr_service.training.fit import Run
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.params import Params, Search
from kmdr_service.training.report import SearchRow, SearchTable


def search(run: Run, params: Params, plan: Search, deadline: float) -> tuple[Params, SearchTable, int]:
    """The best parameters, the table of scores, and the number of fits that stopped short."""
    scoring = plan.scoring or ("rmse" if run.task == "regression" else "balanced_accuracy")
    candidates = plan.candidates(params)
    results = cross_validate(run, candidates, plan.folds, scoring, deadline, "search")
    scores = np.empty((len(candidates), plan.folds))
    for fold in results:
        scores[fold.trial.candidate, fold.trial.fold] = fold.result
    rows = [
        SearchRow(
            params=candidate.model_dump(include=set(map(str, plan.grid))),
            score=float(by_fold.mean()),
            std=float(by_fold.std()),
            fold_scores=by_fold.tolist(),
        )
        for candidate, by_fold in zip(candidates, scores, strict=True)
    ]
    best = int(np.argmin(scores.mean(axis=1) * (1 if scoring in metrics.LOWER_IS_BETTER else -1)))
    table = SearchTable(scoring=scoring, folds=plan.folds, results=rows, best=rows[best])
    return candidates[best], table, sum(not fold.converged for fold in results)
