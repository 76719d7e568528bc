"""What each column of a training table is, kept in the model so that prediction lines up with training.

Rows take two forms. In the *coded* matrix, which is stored and trained on, a number or a date (days since 1970, UTC)
is one column with NaN for a blank; a found category is one column of codes, with -1 for an unknown value; and a column
named by the option `categorical` is one-hot. The *public* matrix is the same, but found categories are one-hot too.
With a column of free text both are sparse rows: the column itself is all zeros, and the counts of its hashed words
follow after the table's last column.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from kmdr_service.arrays import Array, Matrix
from kmdr_service.backends.sparse.matrix import SparseRows, as_dense

PUBLIC_LEVELS = 1000  # of one column; its other values are all zeros in the public matrix
Kind = Literal["number", "category", "date", "identifier", "text", "label", "weight", "group", "order", "dropped"]


@dataclass(frozen=True)
class FoundColumn:
    name: str
    kind: Kind
    blanks: int = 0
    note: str = ""  # a few words on how it was read


class Columns(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    # The table's feature columns in order, before one-hot coding; None where the data had no names.
    names: list[str] | None = None
    # For each column named by `categorical`, its values in the order of its one-hot features.
    categories: dict[str, list[str]] = {}
    label: str | None = None
    # 0 or 1 where the data was LIBSVM text.
    index_base: int | None = None
    # For each found category, its values in the order of their codes: sorted, the commonest PUBLIC_LEVELS first.
    levels: dict[str, list[str]] = {}
    # For each date column, whether 03/04/2021 has the day first; None if training did not show it.
    dates: dict[str, bool | None] = {}
    texts: dict[str, int] = {}  # for each column of free text, the number of features that its words are hashed to
    ids: list[str] = []  # identifier columns, which are no features
    weight: str | None = None
    group: str | None = None
    order: str | None = None
    # How training read its cells: further spellings of a blank, the decimal mark if known, and the option `strict`.
    blank: list[str] = []
    decimal: Literal[".", ","] | None = None
    strict: bool = False
    coerced: list[str] = []  # named by `numeric` or `date`: any other cell in them is a blank
    # Every column of the table, in the file's order. Empty for LIBSVM text and arrays.
    found: list[FoundColumn] = []

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle lacks the fields that were added after it was made."""
        super().__setstate__(state | {"__dict__": Columns().__dict__ | state["__dict__"]})

    @property
    def is_coded(self) -> bool:
        """Whether a row's cells must be read, and are more than its features."""
        return bool(self.levels or self.dates or self.texts)

    @property
    def word_features(self) -> int:
        return sum(self.texts.values())

    @property
    def input_names(self) -> list[str]:
        """The columns of X as the table has them, also those that became no feature."""
        return [it.name for it in self.found if it.kind not in ("label", "weight", "group", "order")]

    @property
    def feature_names(self) -> list[str] | None:
        """One name for each column of the public matrix, but for the hashed words."""
        if self.names is None:
            return None
        features: list[str] = []
        for name in self.names:
            values = self.levels[name][:PUBLIC_LEVELS] if name in self.levels else self.categories.get(name)
            features += [name] if values is None else [f"{name}={value}" for value in values]
        return features

    @property
    def starts(self) -> Array:
        """Where each of `names` starts in the coded matrix, and last its width without the hashed words."""
        return np.cumsum([0] + [len(self.categories.get(name, [name])) for name in self.names or []])

    def table_part(self, X: Matrix) -> Array:
        """Coded or public rows as an array, without the hashed words."""
        table: Array = as_dense(SparseRows.of(X).between(0, X.shape[1] - self.word_features) if self.texts else X)
        return table

    def with_table_part(self, table: Array, X: Matrix) -> Matrix:
        """`table`, and the hashed words of X."""
        if not self.texts:
            return table
        return SparseRows.of(table).beside(SparseRows.of(X).between(X.shape[1] - self.word_features, X.shape[1]))

    def one_hot(self, X: Matrix) -> Matrix:
        """The public matrix for a coded one."""
        return self.with_table_part(self._one_hot(self.table_part(X)), X) if self.levels else X

    def coded(self, X: Matrix) -> Matrix:
        """The coded matrix for a public one."""
        if not self.levels:
            return SparseRows.of(X) if self.texts else X
        return self.with_table_part(self._coded(self.table_part(X)), X)

    def _one_hot(self, X: Array) -> Array:
        widths, is_level = self.public_widths()
        starts = np.cumsum(widths) - widths
        public = np.zeros((len(X), widths.sum()), X.dtype)
        public[:, starts[~is_level]] = X[:, ~is_level]
        for column in np.flatnonzero(is_level):
            rows = np.flatnonzero((X[:, column] >= 0) & (X[:, column] < widths[column]))
            public[rows, starts[column] + X[rows, column].astype(np.intp)] = 1
        return public

    def _coded(self, X: Array) -> Array:
        widths, is_level = self.public_widths()
        starts = np.cumsum(widths) - widths
        coded = np.ascontiguousarray(X[:, starts], np.result_type(X.dtype, np.float32))
        for column in np.flatnonzero(is_level):
            coded[:, column] = _hot(X[:, starts[column] : starts[column] + widths[column]])
        return coded

    def cells(self, X: Matrix, ids: Mapping[str, Array] | None = None) -> list[list[float | str | None]]:
        """Coded rows as JSON rows: dates in ISO 8601, and None for a blank or an unknown value. `ids` has texts."""
        X = self.table_part(X)
        if self.names is None:
            return np.where(np.isnan(X), np.array(None), X).tolist()  # type: ignore[no-any-return]
        table = np.full((len(X), len(self.names)), None, object)
        for column, (name, start) in enumerate(zip(self.names, self.starts, strict=False)):
            values, known = X[:, start], ~np.isnan(X[:, start])
            if name in self.texts:
                table[:, column] = (ids or {}).get(name)
            elif (texts := self.levels.get(name, self.categories.get(name))) is not None:
                codes = values if name in self.levels else _hot(X[:, start : start + len(texts)])
                table[codes >= 0, column] = np.array(texts, object)[codes[codes >= 0].astype(np.intp)]
            else:
                table[known, column] = iso_dates(values[known]) if name in self.dates else values[known].tolist()
        rows: list[list[float | str | None]] = table.tolist()
        return rows

    def public_widths(self) -> tuple[Array, Array]:
        """For each column of the coded matrix, its width in the public one, and whether it holds codes."""
        starts = self.starts
        widths, is_level = np.ones(starts[-1], np.intp), np.zeros(starts[-1], bool)
        for name, start in zip(self.names or [], starts, strict=False):
            if name in self.levels:
                widths[start], is_level[start] = min(len(self.levels[name]), PUBLIC_LEVELS), True
        return widths, is_level


def iso_dates(days: Array) -> list[str]:
    """To the millisecond, with no time of day at midnight."""
    moments = np.rint(days.astype(np.float64) * 86_400_000).astype(np.int64).astype("datetime64[ms]")
    return [str(moment).removesuffix(".000").removesuffix("T00:00:00") for moment in moments]


def _hot(one_hot: Array) -> Array:
    """The position of each row's 1, or -1 if it has none."""
    return np.where((one_hot > 0).any(axis=1), one_hot.argmax(axis=1), -1)
