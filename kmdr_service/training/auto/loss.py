"""What the search makes small."""

from typing import NamedTuple

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.model.one_vs_one import closest_pairs, later_class_sign
from kmdr_service.model.probabilities import sigmoid
from kmdr_service.training.sigmoids import fit_sigmoid


class Loss(NamedTuple):
    value: float
    pairs: Array  # for each row, the one output that its loss depends on
    slopes: Floats  # and the derivative by that, signed as the pair's QP is
    telling_rows: float  # how many rows the loss effectively comes from: few, if most are predicted almost perfectly


def smooth_loss(outputs: Floats, y: Array, weights: Floats, has_classes: bool) -> Loss:
    """The mean squared error, or a Brier score, since accuracy is too noisy to compare close candidates by."""
    shares, pairs = weights / weights.sum(), np.zeros(len(y), np.intp)
    if not has_classes:
        errors = outputs[:, 0] - y
        return _summed(shares * errors**2, pairs, 2 * shares * errors)
    pairs, signs = closest_pairs(outputs, y)
    leads = outputs[np.arange(len(y)), pairs] * later_class_sign(outputs.shape[1]) * signs
    sides = np.arange(len(y)) % 2 == 0  # half of the rows are mirrored, so that the sigmoid is centred on the boundary
    slope, _ = fit_sigmoid(np.where(sides, leads, -leads), sides, weights)
    parts, slopes = _brier(sigmoid(slope * leads), 1, slope, shares)
    if outputs.shape[1] > 1:
        return _summed(parts, pairs, slopes * signs)
    # A rare class may lie wholly on the wrong side of the boundary, and its ranking should still count.
    slope, offset = fit_sigmoid(outputs[:, 0], y == 1, weights)
    ranking, ranking_slopes = _brier(sigmoid(slope * outputs[:, 0] + offset), y, slope, shares)
    return _summed((parts + ranking) / 2, pairs, (slopes * signs + ranking_slopes) / 2)


def _summed(parts: Floats, pairs: Array, slopes: Floats) -> Loss:
    total = float(parts.sum())
    return Loss(total, pairs, slopes, total**2 / (float((parts**2).sum()) or 1.0))


def _brier(chances: Floats, truth: Array | int, slope: float, shares: Floats) -> tuple[Floats, Floats]:
    errors = chances - truth
    return shares * errors**2, -2 * slope * shares * errors * chances * (1 - chances)
