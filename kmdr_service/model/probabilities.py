"""Class probabilities: each pair's sigmoid, coupled across the pairs as by Wu, Lin and Weng."""

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.backends.voting import MIN_PAIR_PROBABILITY as MIN_PAIR_PROBABILITY
from kmdr_service.backends.voting import HostPairOutputs

# The predicted class's relative lead where it had to be levelled: wide enough to survive float32 and six digits.
LEAD = 1e-5


def class_probabilities(outputs: Array, sigmoids: Floats, n_classes: int, predicted: Array | None = None) -> Floats:
    """(rows, classes) from the outputs (rows, pairs). A row's `predicted` class, if given, is made the likeliest."""
    if n_classes > 2:
        return led_by(predicted, HostPairOutputs(outputs.T).probabilities(sigmoids))
    positive = sigmoid(outputs * sigmoids[:, 0] + sigmoids[:, 1]).clip(MIN_PAIR_PROBABILITY, 1 - MIN_PAIR_PROBABILITY)
    return led_by(predicted, np.hstack([1 - positive, positive]))


def led_by(predicted: Array | None, probabilities: Floats) -> Floats:
    """The same array, with each row's `predicted` class made the likeliest."""
    if predicted is None:
        return probabilities
    own = probabilities[np.arange(len(predicted)), predicted]
    rivalled = np.flatnonzero((probabilities >= own[:, None]).sum(axis=1) > 1)
    probabilities[rivalled] = _level(probabilities[rivalled], predicted[rivalled])
    return probabilities


def sigmoid(exponent: Floats) -> Floats:
    probability: Floats = np.exp(-np.logaddexp(0, exponent))
    return probability


def _level(probabilities: Floats, predicted: Array) -> Floats:
    """Pool the predicted class with those above it, then give it the lead: the least change that puts it first."""
    is_predicted = np.arange(probabilities.shape[1]) == predicted[:, None]
    rivals = -np.sort(-np.where(is_predicted, 0, probabilities), axis=1)
    pooled = (probabilities[is_predicted][:, None] + rivals.cumsum(axis=1)) / np.arange(2, rivals.shape[1] + 2)
    level = pooled.max(axis=1, keepdims=True)
    levelled: Floats = np.where(is_predicted, level * (1 + LEAD), np.minimum(probabilities, level)) / (1 + level * LEAD)
    return levelled
