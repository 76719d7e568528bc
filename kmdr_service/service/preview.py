"""A few rows from all over a data set, for plots and for trying a prediction."""

import numpy as np
from pydantic import BaseModel, Field

from kmdr_service.arrays import Array
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import Dataset
from kmdr_service.service.records import Label

MAX_PREVIEW_ROWS = 1_000
MAX_PREVIEW_VALUES = 500_000
MAX_CHUNKS_READ = 16


class Preview(BaseModel):
    columns: list[str] | None
    rows: list[list[float | str]] = Field(description="As a prediction takes them: categorical values are text.")
    labels: list[Label] | None


def preview_rows(dataset: Dataset, limit: int) -> Preview:
    """The same rows every time, in file order. They are drawn at random: a stride can skip a class altogether."""
    wanted = max(1, min(limit, MAX_PREVIEW_VALUES // dataset.n_features))
    spread = np.linspace(0, dataset.n_chunks - 1, min(dataset.n_chunks, MAX_CHUNKS_READ))
    chunks = [dataset.chunk(int(number)) for number in spread]
    starts = np.cumsum([0, *(len(chunk.X) for chunk in chunks)])
    drawn = np.sort(np.random.default_rng(0).choice(starts[-1], min(wanted, starts[-1]), replace=False))
    rows: list[list[float | str]] = []
    labels: list[Label] = []
    for chunk, start, numbers in zip(chunks, starts, np.split(drawn, drawn.searchsorted(starts[1:-1])), strict=False):
        rows += _as_given(chunk.X[numbers - start], dataset.columns)
        labels += [] if chunk.y is None else chunk.y[numbers - start].tolist()
    return Preview(columns=dataset.columns.names, rows=rows, labels=labels if dataset.has_labels else None)


def _as_given(X: Array, columns: Columns) -> list[list[float | str]]:
    """Undo one-hot coding."""
    if not columns.categories or columns.names is None:
        return list(X.tolist())
    cells = []
    start = 0
    for name in columns.names:
        values = columns.categories.get(name)
        block = X[:, start : start + (len(values) if values else 1)]
        cells.append([values[hot] for hot in block.argmax(axis=1)] if values else block[:, 0].tolist())
        start += block.shape[1]
    return [list(row) for row in zip(*cells, strict=True)]
