"""Which columns matter: how far a model's scores move when one column is shuffled among the rows."""

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.model.predictor import Predictor
from kmdr_service.preprocessing.preparation import coded_features

MOST_COLUMNS = 5000
MOST_ROWS, _LEAST_ROWS = 500, 16
_WORK = 2e10  # kernel values times features, over all columns
_BLOCK_VALUES = 1 << 22


def importances(predictor: Predictor, X: Array) -> dict[str, float]:
    """Each column's share of the mean squared change at some coded rows X, largest first."""
    model, generator = predictor.model, np.random.default_rng(0)
    if isinstance(X, SparseRows):
        return {}
    places: dict[str, list[int]] = {}
    for place, feature in enumerate(coded_features(model.columns, model.n_features)):
        places.setdefault(feature.source, []).append(place)
    if len(places) > MOST_COLUMNS:
        return {}
    a_row = len(places) * (len(model.support) + 200) * (model.preparation.apply(X[:1]).shape[1] + 14)
    X = X[generator.permutation(len(X))[: int(np.clip(_WORK / a_row, _LEAST_ROWS, MOST_ROWS))]]
    scores, others = predictor.predict(X).scores, np.roll(X, 1, axis=0)
    columns, changes, step = list(places.values()), [], max(1, _BLOCK_VALUES // X.size)
    for first in range(0, len(columns), step):
        block = columns[first : first + step]
        shuffled = np.repeat(X[None], len(block), axis=0)
        for rows, column in zip(shuffled, block, strict=True):
            rows[:, column] = others[:, column]
        moved = predictor.predict(shuffled.reshape(-1, X.shape[1])).scores.reshape(len(block), -1) - scores.ravel()
        changes.append(((moved / (abs(scores).max() or 1)) ** 2).mean(axis=1))
    change = np.concatenate(changes)
    shares = change / change.sum() if change.any() else np.full(len(change), 1 / len(change))
    return dict(sorted(zip(places, shares.tolist(), strict=True), key=lambda item: -item[1]))
