"""Free text as counts of hashed words. Stored models rely on these settings, so they never change."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.matrix import from_scipy

TEXT_FEATURES = 1 << 18  # of one column
WORDS_OF_TEXT = 5  # in a cell on average, from which a column is found to be text
MOST_TEXTS = 32  # columns


def word_counts(texts: Sequence[str], width: int) -> SparseRows:
    """A word is a run of two or more letters or digits, in any case and any Unicode spelling."""
    return from_scipy(_hasher(width).transform(texts))


@functools.lru_cache(maxsize=4)
def _hasher(width: int) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        n_features=width,
        preprocessor=lambda text: unicodedata.normalize("NFKC", text).casefold(),
        token_pattern=r"\w\w+",
        alternate_sign=False,
        norm=None,
        dtype=np.float32,
    )
