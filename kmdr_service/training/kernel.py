"""The preparation, the scaling and the kernel that a set of parameters comes to on some training rows."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.data.moments import Moments
from kmdr_service.data.subset import SubsetStatistics
from kmdr_service.preprocessing.preparation import Preparation
from kmdr_service.preprocessing.scaling import Scaling, gamma_for_scale, input_transform
from kmdr_service.preprocessing.step import Wanted
from kmdr_service.preprocessing.weights import factors_for, weights_by_name
from kmdr_service.training.params import Params

# Medians, quantiles and counts of categories need no more rows than this, however many there are.
_PREPARATION_ROWS = 200_000
_PREPARATION_VALUES = 1 << 25
_LEAST_ROWS = 2000
_BLOCK_ROWS = 4096
Made = TypeVar("Made")

# A search asks again for each candidate. Sharing saves time, and with millions of features memory too.
_fitted = WeakKeyDictionary[SubsetStatistics, dict[object, Any]]()


@dataclass(frozen=True, eq=False)
class FittedKernel:
    preparation: Preparation
    moments: Moments  # of the prepared features, before scaling
    scaling: Scaling | None
    transform: InputTransform

    @classmethod
    def fit(cls, params: Params, statistics: SubsetStatistics) -> "FittedKernel":
        wanted = Wanted(params.missing == "fill", params.scaling == "rank")
        preparation, prepared = _once(statistics, wanted, lambda: _prepare(statistics, wanted))
        moments = prepared or statistics.dataset.moments  # good enough to centre by, and the same for every fold
        key = (wanted, params.scaling, repr(params.feature_weights))
        scaling = _once(statistics, key, lambda: _scaling(params, statistics, preparation, prepared))
        if params.gamma == "scale":
            gamma = gamma_for_scale(prepared or statistics.features, scaling)
            gamma = gamma**0.5 if params.kernel == "exponential" else gamma  # of a distance, not of its square
        else:
            gamma = 1 / moments.width if params.gamma == "auto" else params.gamma
        kernel = Kernel(params.kernel, gamma, params.degree, params.coef0)
        return _once(
            statistics,
            (key, kernel),
            lambda: cls(preparation, moments, scaling, input_transform(kernel, scaling, moments)),
        )

    @cached_property
    def identity(self) -> tuple[object, ...]:
        """Equal where problems can share one kernel matrix."""
        digests = (hashlib.sha256(part.tobytes()).digest() for part in (self.transform.offset, self.transform.factor))
        return self.transform.kernel, *digests, repr(self.preparation)


def _once(statistics: SubsetStatistics, key: object, make: Callable[[], Made]) -> Made:
    known: dict[object, Made] = _fitted.setdefault(statistics, {})
    if key not in known:
        known[key] = make()
    return known[key]


def _scaling(
    params: Params, statistics: SubsetStatistics, preparation: Preparation, prepared: Moments | None
) -> Scaling | None:
    columns, width, scaling = statistics.dataset.columns, statistics.dataset.n_features, None
    if params.scaling:
        scaling = Scaling.fit(params.scaling, prepared or statistics.features, columns.word_features)
    if params.feature_weights is None:
        return scaling
    weights = factors_for(weights_by_name(params.feature_weights, columns, width), preparation.features(columns, width))
    return (scaling or Scaling.identity(len(weights))).weighted(weights)


def _prepare(statistics: SubsetStatistics, wanted: Wanted) -> tuple[Preparation, Moments | None]:
    """Also the moments of the prepared training rows, unless those are the rows as they were."""
    dataset, columns = statistics.dataset, statistics.dataset.columns
    if not (columns.is_coded or (any(wanted) and not dataset.is_sparse)):
        return Preparation(), None
    X = statistics.sample(min(_PREPARATION_ROWS, max(_LEAST_ROWS, _PREPARATION_VALUES // dataset.row_values)))
    preparation = Preparation.fit(X, columns, wanted)
    if dataset.blanks is None and not preparation.changes_full_rows:
        return preparation, None
    step = len(X) if dataset.is_sparse else _BLOCK_ROWS
    blocks = (preparation.apply(X[first : first + step]) for first in range(0, len(X), step))
    return preparation, Moments.join([Moments.of(block) for block in blocks])
