"""The score of a fit that has outputs and no model."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.voting import HostPairOutputs, PairOutputs
from kmdr_service.model import metrics
from kmdr_service.model.one_vs_one import decide, winners
from kmdr_service.model.probabilities import class_probabilities
from kmdr_service.training.labels import positive_class
from kmdr_service.training.params import Params
from kmdr_service.training.sigmoids import fit_sigmoids


def score_outputs(
    scoring: str, params: Params, classes: Array | None, y: Array, outputs: Floats | PairOutputs, weights: Floats | None
) -> float:
    """The log loss is that of sigmoids fitted to these same rows, which flatters every candidate alike."""
    if classes is None:
        f = np.asarray(outputs)[:, 0]
        return metrics.score(scoring, None, y, f, f, weights)
    truth, row_weights, probabilities = (
        np.searchsorted(classes, y),
        np.ones(len(y)) if weights is None else weights,
        None,
    )
    if len(classes) == 2:
        chosen, scores = decide("classification", outputs := np.asarray(outputs))
        if scoring == "log_loss":
            probabilities = class_probabilities(outputs, fit_sigmoids(outputs, truth, row_weights), 2)
    else:
        pairs = HostPairOutputs(outputs.T) if isinstance(outputs, np.ndarray) else outputs
        chosen = winners(scores := pairs.scores())
        if scoring == "log_loss":
            probabilities = pairs.probabilities(fit_sigmoids(pairs.own(truth), truth, row_weights))
    positive = positive_class(params, classes)
    return metrics.score(scoring, classes, y, classes[chosen], scores, weights, probabilities, positive)
