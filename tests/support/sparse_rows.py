"""Made rows that look like text: a few columns are in most rows, and most columns in a few."""

import numpy as np
from scipy import sparse


def skewed(rows, width, draws=20, seed=0, classes=2):
    """A CSR matrix with rows of about unit length, and labels that tilt the columns' odds."""
    generator = np.random.default_rng(seed)
    used = generator.choice(width, min(width, 3000), replace=False)
    y = np.arange(rows) % classes
    odds = np.exp(0.7 * generator.normal(size=(classes, len(used)))) / (np.arange(len(used)) + 2)
    columns = np.empty((rows, draws), np.int64)
    for label, own in enumerate(odds):
        columns[y == label] = generator.choice(used, ((y == label).sum(), draws), p=own / own.sum())
    values = generator.uniform(0.3, 1.2, columns.size) / draws**0.5
    X = sparse.csr_matrix((values, columns.ravel(), np.arange(rows + 1) * draws), (rows, width))
    X.sum_duplicates()
    return X, y


def used_columns(*matrices):
    """The matrices as arrays, without the columns that none of them uses."""
    used = np.unique(np.concatenate([X.indices for X in matrices]))
    return [X[:, used].toarray() for X in matrices]
