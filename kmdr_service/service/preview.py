"""A few rows from all over a data set, for plots and for trying a prediction."""

from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from kmdr_service.formats.chunk_store import StoredDataset
from kmdr_service.formats.tables.sparse_json import as_sparse_json
from kmdr_service.service.records import Label

MAX_PREVIEW_ROWS = 1_000
MAX_PREVIEW_VALUES = 500_000
MAX_CHUNKS_READ = 16
MAX_TEXT_ROWS = 100


class Preview(BaseModel):
    columns: list[str] | None
    rows: list[list[float | str | None] | dict[str, list[int] | list[float]]] = Field(
        description="As a prediction takes them: categories and dates are text, and a blank is null. "
        "Sparse rows are `indices` and `values`."
    )
    labels: list[Label] | None


def preview_rows(dataset: StoredDataset, limit: int) -> Preview:
    """The same rows every time, in file order. They are drawn at random: a stride can skip a class altogether."""
    texts = dataset.columns.texts
    wanted = max(1, min(limit, MAX_PREVIEW_VALUES // dataset.row_values, MAX_TEXT_ROWS if texts else limit))
    spread = np.linspace(0, dataset.n_chunks - 1, min(dataset.n_chunks, MAX_CHUNKS_READ))
    numbers = spread.astype(int).tolist()
    starts = np.cumsum([0, *(dataset.summaries[number].rows for number in numbers)])
    drawn = np.sort(np.random.default_rng(0).choice(starts[-1], min(wanted, starts[-1]), replace=False))
    shares = zip(numbers, starts, np.split(drawn, drawn.searchsorted(starts[1:-1])), strict=False)
    rows: list[Any] = []
    labels: list[Label] = []
    places = {number: share - start for number, start, share in shares}
    one_by_one = (dataset.rows_with_ids(number, row, row + 1) for number in places for row in places[number].tolist())
    for chunk in one_by_one if texts else dataset.at_places(places):
        rows += (
            as_sparse_json(chunk.X) if dataset.is_sparse and not texts else dataset.columns.cells(chunk.X, chunk.ids)
        )
        labels += [] if chunk.y is None else chunk.y.tolist()
    return Preview(columns=dataset.columns.names, rows=rows, labels=labels if dataset.has_labels else None)
