"""The score of a fit that has outputs and no model."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model import metrics
from kmdr_service.model.one_vs_one import decide
from kmdr_service.model.probabilities import class_probabilities
from kmdr_service.training.labels import positive_class
from kmdr_service.training.params import Params
from kmdr_service.training.sigmoids import fit_sigmoids


def score_outputs(
    scoring: str, params: Params, classes: Array | None, y: Array, outputs: Floats, weights: Floats | None
) -> float:
    """The log loss is that of sigmoids fitted to these same rows, which flatters every candidate alike."""
    if classes is None:
        return metrics.score(scoring, None, y, outputs[:, 0], outputs[:, 0], weights)
    (chosen, scores), probabilities = decide("classification", len(classes), outputs), None
    if scoring == "log_loss":
        sigmoids = fit_sigmoids(outputs, np.searchsorted(classes, y), np.ones(len(y)) if weights is None else weights)
        probabilities = class_probabilities(outputs, sigmoids, len(classes))
    positive = positive_class(params, classes)
    return metrics.score(scoring, classes, y, classes[chosen], scores, weights, probabilities, positive)
