"""Cross-validating `max_vectors`. Each fit has all the workers, so they run one after another."""

import itertools
from collections.abc import Sequence

import numpy as np

from kmdr_service.arrays import Floats
from kmdr_service.data.splits import Split
from kmdr_service.runtime.clock import worked
from kmdr_service.training.fit import Run
from kmdr_service.training.methods import fit_model
from kmdr_service.training.model_selection.scoring import score_outputs
from kmdr_service.training.params import Params
from kmdr_service.training.report import Progress


def refit_scores(
    run: Run, candidates: Sequence[Params], splits: Sequence[Split], scoring: str, deadline: float
) -> tuple[Floats, int]:
    """Each candidate's score on each split, and the number of fits that stopped short."""
    scores, short, done = np.empty((len(candidates), len(splits))), 0, itertools.count()
    seconds_each = (deadline - worked()) / scores.size
    for fold, split in enumerate(splits):
        inner, rows = run.on(split.train).quiet(), run.dataset.take(split.rows)
        for number, params in enumerate(candidates):
            run.monitor.progress(Progress(stage="search", fraction=next(done) / scores.size))
            fit = fit_model(inner, params, worked() + seconds_each, is_scored=False)
            outputs, y = run.predictor(fit.model).predict(rows.X, pairs=True).outputs, np.asarray(rows.y)
            scores[number, fold] = score_outputs(scoring, params, fit.model.classes, y, outputs, rows.weights)
            short += not fit.certificate.stop.converged
    return scores, short
