"""Choosing gamma where there are no labels to score against."""

import dataclasses
import math

import numpy as np

from kmdr_service.training.fit import Run
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.model_selection.cross_validation import cross_validate
from kmdr_service.training.params import Params
from kmdr_service.training.report import AutoTrial
from kmdr_service.training.sample_run import sample_run

_ROWS, _LEAST_ROWS, _FOLDS = 2500, 10, 5
_FACTORS = (0.25, 0.5, 1, 2, 4, 8, 16)  # of gamma="scale"
_EXCESS = 0.25  # of nu


def one_class_gamma(run: Run, params: Params, deadline: float, is_set: bool) -> tuple[float | str, list[AutoTrial]]:
    """The narrowest kernel, and so the closest boundary, that still flags about nu of unseen rows."""
    if is_set or params.kernel == "linear" or run.statistics.subset.sizes.sum() < _LEAST_ROWS:
        return params.gamma, []
    scale = FittedKernel.fit(params, run.statistics).transform.kernel.gamma
    small = dataclasses.replace(sample_run(run, params, _ROWS), monitor=run.monitor)
    if not small.splitter(params).has_folds:
        return params.gamma, []
    gammas = [float(f"{scale * factor:.4g}") for factor in _FACTORS]
    candidates = [params.model_copy(update={"gamma": gamma, "refine": True}) for gamma in gammas]
    splits = small.splitter(params).folds(_FOLDS)
    flagged, scored = np.zeros(len(gammas)), sum(len(split.rows) for split in splits)
    for fold in cross_validate(small, candidates, splits, None, deadline, "search"):
        flagged[fold.trial.candidate] += (fold.result <= 0).sum() / scored
    allowed = params.nu + _EXCESS * min(params.nu, 1 - params.nu) / 2 + math.sqrt(params.nu / scored)
    best = gammas[max(np.flatnonzero(flagged <= allowed), default=0)]
    rows = int(splits[0].train.sizes.sum())
    tried = [
        AutoTrial(rows=rows, params={"gamma": gamma}, weighted=False, loss=share, kept=gamma == best)
        for gamma, share in zip(gammas, flagged.tolist(), strict=True)
    ]
    return best, tried
