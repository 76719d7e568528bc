"""Weighing the words of text columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from kmdr_service.arrays import Matrix
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.matrix import from_scipy
from kmdr_service.errors import InvalidInput
from kmdr_service.preprocessing.step import Feature, OnnxOperator, Step, Wanted, places_of


@dataclass(frozen=True)
class Words:
    """Of one text column."""

    width: int
    features: list[int]  # rising: those that training saw
    rows: list[int]  # in how many it saw each


@dataclass(frozen=True)
class TfIdf(Step):
    """scikit-learn's TF-IDF with `sublinear_tf`, for each text column apart.

    Unlike other steps it is given the sparse counts of words, which stand after the table's columns.
    """

    texts: list[Words]
    rows: int  # that were counted
    step: Literal["tf_idf"] = "tf_idf"
    title = "the words of a text column"

    @classmethod
    def fit(cls, X: Matrix, features: Sequence[Feature], wanted: Wanted) -> Self | None:
        texts, first = [], 0
        for width in _widths(features):
            counts = np.bincount(X.between(first, first + width).columns)
            texts.append(Words(width, np.flatnonzero(counts).tolist(), counts[counts > 0].tolist()))
            first += width
        return cls(texts, len(X)) if texts else None

    def describe(self, features: Sequence[Feature]) -> list[Feature]:
        self._require(self.texts and [words.width for words in self.texts] == _widths(features))
        self._require(0 < self.rows < 2**53)
        described = list(features)
        for place, words in zip(places_of(features, "text"), self.texts, strict=True):
            self._require(len(words.features) == len(words.rows) and all(0 < it <= self.rows for it in words.rows))
            self._require(all(0 <= feature < words.width for feature in words.features))
            described[place] = features[place].after(f"TF-IDF of {len(words.features):,} hashed words")
        return described

    @property
    def width(self) -> int:
        return sum(words.width for words in self.texts)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_transformers"}

    @cached_property
    def _transformers(self) -> list[Any]:
        from sklearn.feature_extraction.text import TfidfTransformer

        transformers = [TfidfTransformer(sublinear_tf=True) for _ in self.texts]
        for transformer, words in zip(transformers, self.texts, strict=True):
            transformer.idf_ = np.full(words.width, np.log1p(self.rows) + 1)
            transformer.idf_[words.features] -= np.log1p(words.rows)
        return transformers

    def apply(self, X: Matrix) -> Matrix:
        if (X.values <= 0).any():
            raise InvalidInput("a count of words is not above 0")
        weighed, first = SparseRows.of(np.empty((len(X), 0), np.float32)), 0
        for words, transformer in zip(self.texts, self._transformers, strict=True):
            counts = X.between(first, first + words.width)
            # In float32 whatever the table's other columns need, so that a text always gets the same weights.
            own = from_scipy(transformer.transform(counts.astype(np.float32).to_scipy())) if len(X) else counts
            weighed, first = weighed.beside(own) if first else own, first + words.width
        return weighed

    def onnx(self, op: OnnxOperator, X: str) -> str:
        raise InvalidInput(f"an ONNX file cannot hold {self.title}; export as kmdr")


def _widths(features: Sequence[Feature]) -> list[int]:
    return [feature.words for feature in features if feature.kind == "text"]
