"""Counting the cells that a model has to make up for."""

from collections import Counter
from typing import Any

import numpy as np

from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.columns import Columns
from kmdr_service.preprocessing.preparation import coded_features

_NAMED_COLUMNS = 5


class FilledCells:
    """Blanks, and values of a category that training never saw, over any number of blocks of coded rows."""

    def __init__(self, columns: Columns, fills: bool) -> None:
        self._columns, self._fills = columns, fills
        self.blanks, self.unseen = Counter[str](), Counter[str]()

    def add(self, X: Any) -> None:
        if not self._fills:  # such rows are refused
            return
        columns = self._columns
        if isinstance(X, SparseRows) and not (columns.levels or columns.categories):
            return self.add_blanks(np.bincount(X.columns[np.isnan(X.values)]).tolist())
        X = columns.table_part(X)
        is_blank = np.isnan(X)
        if is_blank.any():
            self.add_blanks(is_blank.sum(axis=0).tolist())
        if not (columns.levels or columns.categories):
            return
        starts = columns.starts.tolist()
        is_unknown = (X < 0).any(axis=0).tolist()
        for name, start, stop in zip(columns.names or [], starts, starts[1:], strict=False):
            if name in columns.categories:
                self.unseen += {name: len(X) - int(X[:, start:stop].any(axis=1).sum())}
            elif is_unknown[start] and name in columns.levels:
                self.unseen[name] += int((X[:, start] < 0).sum())

    def add_blanks(self, counts: list[int]) -> None:
        """`counts` has an entry for each coded column, up to the last that has blanks at least."""
        for feature, count in zip(coded_features(self._columns, len(counts)), counts, strict=False):
            if count:
                self.blanks[feature.source] += count

    def merge(self, other: "FilledCells") -> None:
        self.blanks += other.blanks
        self.unseen += other.unseen

    def warnings(self) -> list[str]:
        """One sentence, or none if every cell was known."""
        parts = []
        if total := self.blanks.total():
            cells = "1 blank cell was" if total == 1 else f"{total:,} blank cells were"
            parts.append(f"{cells} filled with the training median ({_by_column(self.blanks)})")
        if total := self.unseen.total():
            cells = "1 cell holds a category" if total == 1 else f"{total:,} cells hold categories"
            parts.append(f'{cells} that training never saw, taken as "other" ({_by_column(self.unseen)})')
        return ["; ".join(parts) + "."] if parts else []


def _by_column(counts: Counter[str]) -> str:
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    shown = [f"{count:,} in {name[:60]!r}" for name, count in ranked[:_NAMED_COLUMNS]]
    rest = sum(count for _, count in ranked[_NAMED_COLUMNS:])
    return ", ".join(shown + [f"{rest:,} in other columns"] * (rest > 0))
