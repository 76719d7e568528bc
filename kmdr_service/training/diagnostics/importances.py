"""Which columns matter: how far a model's scores move when one column is shuffled among the rows."""

import numpy as np

from kmdr_service.arrays import Matrix
from kmdr_service.backends.sparse.matrix import SparseRows, row_values
from kmdr_service.data.matrix import from_scipy
from kmdr_service.model.predictor import Predictor
from kmdr_service.preprocessing.preparation import coded_features

MOST_COLUMNS = 5000
MOST_ROWS, _LEAST_ROWS = 500, 16
_WORK = 2e10  # kernel values times features, over all columns
_BLOCK_VALUES = 1 << 22


def importances(predictor: Predictor, X: Matrix) -> dict[str, float]:
    """Each column's share of the mean squared change at some coded rows X, largest first."""
    model, generator = predictor.model, np.random.default_rng(0)
    if isinstance(X, SparseRows) and not model.columns.texts:
        return {}
    places: dict[str, list[int]] = {}
    features = coded_features(model.columns, model.n_features)
    end = len(features)
    for place, feature in enumerate(features):
        places.setdefault(feature.source, []).extend([place, *range(end, end + feature.words)])
        end += feature.words
    if len(places) > MOST_COLUMNS:
        return {}
    a_row = len(places) * (len(model.support) + 200) * (row_values(model.preparation.apply(X[:_LEAST_ROWS])) + 14)
    X = X[generator.permutation(len(X))[: int(np.clip(_WORK / a_row, _LEAST_ROWS, MOST_ROWS))]]
    scores, others = predictor.predict(X).scores, X[np.roll(np.arange(len(X)), 1)]
    columns, changes, step = list(places.values()), [], max(1, _BLOCK_VALUES // (len(X) * row_values(X)))
    for first in range(0, len(columns), step):
        block = columns[first : first + step]
        shuffled = np.concatenate([_with_columns_of(others, X, column) for column in block])
        moved = predictor.predict(shuffled).scores.reshape(len(block), -1) - scores.ravel()
        changes.append(((moved / (abs(scores).max() or 1)) ** 2).mean(axis=1))
    change = np.concatenate(changes)
    shares = change / change.sum() if change.any() else np.full(len(change), 1 / len(change))
    return dict(sorted(zip(places, shares.tolist(), strict=True), key=lambda item: -item[1]))


def _with_columns_of(others: Matrix, X: Matrix, columns: list[int]) -> Matrix:
    if isinstance(X, SparseRows):
        own, taken = X.keeping(~np.isin(X.columns, columns)), others.keeping(np.isin(others.columns, columns))
        return from_scipy(own.to_scipy() + taken.to_scipy())
    rows = X.copy()
    rows[:, columns] = others[:, columns]
    return rows
