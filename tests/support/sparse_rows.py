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


def reviews(rows, seed=0):
    """A frame whose label follows from its words, and a little from its other columns."""
    import pandas as pd

    generator = np.random.default_rng(seed)
    is_good, filler = generator.random(rows) < 0.5, [f"word{number}" for number in range(300)]
    telling = {True: ["superb", "Café", "loved", "fine"], False: ["awful", "broken", "dull", "fine"]}
    texts = [
        " ".join(generator.permutation([*generator.choice(filler, 8), *generator.choice(telling[bool(good)], 3)])) + "!"
        for good in is_good
    ]
    price = np.where(generator.random(rows) < 0.1, np.nan, np.round(2000 + 30 * generator.normal(is_good), 1))
    columns = {"review_id": [f"r{seed}-{row}" for row in range(rows)], "review": texts, "price": price}
    shop = generator.choice(["north", "south", "web"], rows)
    return pd.DataFrame(columns | {"shop": shop, "verdict": np.where(is_good, "good", "bad")})
