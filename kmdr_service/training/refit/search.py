"""Cross-validating `max_vectors`. Each fit has all the workers, so they run one after another."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from kmdr_service.arrays import Array, Floats, Matrix
from kmdr_service.data.splits import Split
from kmdr_service.model.predictor import Predictor
from kmdr_service.runtime.clock import worked
from kmdr_service.training.fit import Run
from kmdr_service.training.methods import fit_model
from kmdr_service.training.model_selection.scoring import score_outputs
from kmdr_service.training.params import Params
from kmdr_service.training.report import Progress


@dataclass(frozen=True, eq=False)
class _Pairs:
    """A model's `PairOutputs` at some rows. They stay on the device, where they are computed for each use."""

    run: Run
    predictor: Predictor
    X: Matrix

    def all(self) -> Floats:
        return self.predictor.predict(self.X, pairs=True).outputs

    def scores(self) -> Floats:
        return self.predictor.predict(self.X).scores

    def own(self, truth: Array) -> Floats:
        return self.predictor.votes(self.X, truth)[1]

    def probabilities(self, sigmoids: Floats) -> Floats:
        calibrated = self.run.predictor(replace(self.predictor.model, sigmoids=sigmoids, predicts_likeliest=False))
        return np.asarray(calibrated.predict(self.X, probabilities=True).probabilities)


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
            predictor, y = run.predictor(fit.model), np.asarray(rows.y)
            outputs = (
                _Pairs(run, predictor, rows.X) if len(fit.model.intercept) > 1 else predictor.predict(rows.X).outputs
            )
            scores[number, fold] = score_outputs(scoring, params, fit.model.classes, y, outputs, rows.weights)
            short += not fit.certificate.stop.converged
    return scores, short
