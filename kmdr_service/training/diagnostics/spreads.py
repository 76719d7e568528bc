"""What the spreads of the features say about scaling, before any score is measured."""

import numpy as np

from kmdr_service.data.moments import SparseMoments
from kmdr_service.preprocessing.scaling import is_zero_or_one
from kmdr_service.training.fit import Fit, Run

_UNEVEN = 3  # the ratio of two features' deviations


def looks_unscaled(run: Run, fit: Fit) -> bool:
    """Whether scaling is worth a try."""
    moments, params = fit.kernel.moments, fit.params
    if params.scaling or params.feature_weights is not None or run.dataset.is_sparse:
        return False
    if run.task == "regression" and not 1 / _UNEVEN**2 < run.statistics.target.variance[0] < _UNEVEN**4:
        return True
    deviations = np.sqrt(moments.variance)
    deviations = np.sort(np.where(is_zero_or_one(moments), 0.5, deviations)[deviations > 0])
    if not len(deviations) or 0.5 <= max(-moments.low.min(), moments.high.max()) <= 1:  # scaled by the caller
        return False
    width = deviations[-1] ** (1 if params.kernel == "exponential" else 2) * fit.model.kernel.gamma
    return bool(deviations[-1] > _UNEVEN * deviations[(len(deviations) - 1) // 4] or width > 100)


def gross_spread(fit: Fit) -> str | None:
    """A feature that is far out of scale, in words."""
    model, moments, kernel = fit.model, fit.kernel.moments, fit.model.kernel
    if model.scaling or isinstance(moments, SparseMoments):  # common words outweigh rare ones, and should
        return None
    spans = np.sort((moments.high - moments.low)[moments.high > moments.low])
    if not len(spans):
        return None
    widest, deviation = int(moments.variance.argmax()), float(np.sqrt(moments.variance.max()))
    name = model.preparation.features(model.columns, model.n_features)[widest].name if model.columns.names else widest
    narrow, gamma = (
        spans[len(spans) // 4],
        {"linear": 1.0, "exponential": kernel.gamma**2}.get(kernel.name, kernel.gamma),
    )
    if deviation > 10 * narrow:
        return f"feature {name!r} varies by {deviation:.3g}, which drowns others whose whole range is {narrow:.3g}"
    if gamma * deviation**2 > 1e4:
        return f"feature {name!r} varies by {deviation:.3g}, which is very large for this kernel"
    return None
