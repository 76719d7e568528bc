"""One-hot coding of the categories that the reader found."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.preprocessing.step import Feature, OnnxOperator, Step, Wanted, onnx_columns, onnx_number, places_of
from kmdr_service.runtime.memory import check_fits_memory

LEAST_ROWS = 3  # of a value that gets a feature of its own
MOST_VALUES = 200  # of one column


@dataclass(frozen=True)
class Category:
    place: int
    codes: list[int]  # sorted: the values that have a feature each
    # Without rare values in training, "other" would be a feature that the model knows nothing of. All zeros is nearer.
    has_other: bool


@dataclass(frozen=True)
class OneHot(Step):
    """Replaces each column of codes by 0/1 features, after all other columns. Rare and unseen values share "other"."""

    categories: list[Category]
    width: int
    step: Literal["one_hot"] = "one_hot"
    title = "the one-hot coding of categories"

    @classmethod
    def fit(cls, X: Array, features: Sequence[Feature], wanted: Wanted) -> Self | None:
        categories = []
        for place in places_of(features, "code"):
            counts = np.bincount(X[X[:, place] >= 0, place].astype(np.intp), minlength=1)
            commonest = np.argsort(-counts, kind="stable")[:MOST_VALUES]
            # In a table so small that every value is rare, the commonest still tell rows apart.
            codes = np.sort(commonest[counts[commonest] >= np.clip(counts.max(), 1, LEAST_ROWS)])
            categories.append(Category(place, codes.tolist(), bool(counts[codes].sum() < len(X))))
        return cls(categories, X.shape[1]) if categories else None

    def describe(self, features: Sequence[Feature]) -> list[Feature]:
        places = [category.place for category in self.categories]
        self._require(places and places == places_of(features, "code") and self.width == len(features))
        made = [feature for feature in features if feature.kind != "code"]
        for category in self.categories:
            feature, codes = features[category.place], category.codes
            self._require(codes == sorted(set(codes)) and all(0 <= code < len(feature.values) for code in codes))
            self._require(codes or category.has_other)
            phrase = f"one-hot, {len(codes)} value{'s' * (len(codes) != 1)}" + ' and "other"' * category.has_other
            parts = [f"={feature.values[code]}" for code in codes] + [" is other"] * category.has_other
            made += [feature.derived(part, "indicator").after(phrase) for part in parts]
        return made

    @cached_property
    def _others(self) -> list[int]:
        return sorted(set(range(self.width)) - {category.place for category in self.categories})

    @cached_property
    def _lookup(self) -> tuple[Array, Array, Array, int]:
        """One table from all codes to their features (-1 for none), each column's first and last entry, and the width.

        A column's last entry serves every code that has no entry of its own.
        """
        tables, width = [], len(self._others)
        for category in self.categories:
            count = len(category.codes)
            tables.append(np.full(max(category.codes, default=-1) + 2, width + count if category.has_other else -1))
            tables[-1][category.codes] = width + np.arange(count)
            width += count + category.has_other
        ends = np.cumsum([len(table) for table in tables])
        return np.concatenate(tables), np.concatenate([[0], ends[:-1]]), ends - 1, width

    def apply(self, X: Array) -> Array:
        table, firsts, lasts, width = self._lookup
        check_fits_memory(len(X) * width * X.itemsize, f"{len(X):,} rows of {width:,} one-hot coded features")
        codes = X[:, [category.place for category in self.categories]]
        entries = np.where((codes >= 0) & (codes < lasts - firsts), firsts + codes, lasts)
        hot = table[entries.astype(np.intp)]
        coded = np.zeros((len(X), width), X.dtype)
        coded[:, : len(self._others)] = X[:, self._others]
        coded[np.nonzero(hot >= 0)[0], hot[hot >= 0]] = 1
        return coded

    def onnx(self, op: OnnxOperator, X: str) -> str:
        parts = [onnx_columns(op, X, self._others)] if self._others else []
        for category in self.categories:
            # -2 is no value's code, and keeps the matrix from being empty.
            is_hot = op("Equal", onnx_columns(op, X, [category.place]), np.array(category.codes or [-2], np.float64))
            hot = onnx_number(op, is_hot)
            parts += [hot] if category.codes else []
            parts += [op("Sub", 1.0, op("ReduceSum", hot, [1]))] if category.has_other else []
        return op("Concat", *parts, axis=1)
