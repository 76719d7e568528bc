"""A few rows from all over a data set, for plots and for trying a prediction."""

import numpy as np
from pydantic import BaseModel, Field

from kmdr_service.data.dataset import Dataset
from kmdr_service.service.records import Label

MAX_PREVIEW_ROWS = 1_000
MAX_PREVIEW_VALUES = 500_000
MAX_CHUNKS_READ = 16


class Preview(BaseModel):
    columns: list[str] | None
    rows: list[list[float | str | None]] = Field(
        description="As a prediction takes them: categories and dates are text, and a blank is null."
    )
    labels: list[Label] | None


def preview_rows(dataset: Dataset, limit: int) -> Preview:
    """The same rows every time, in file order. They are drawn at random: a stride can skip a class altogether."""
    wanted = max(1, min(limit, MAX_PREVIEW_VALUES // dataset.n_features))
    spread = np.linspace(0, dataset.n_chunks - 1, min(dataset.n_chunks, MAX_CHUNKS_READ))
    numbers = spread.astype(int).tolist()
    starts = np.cumsum([0, *(dataset.summaries[number].rows for number in numbers)])
    drawn = np.sort(np.random.default_rng(0).choice(starts[-1], min(wanted, starts[-1]), replace=False))
    shares = zip(numbers, starts, np.split(drawn, drawn.searchsorted(starts[1:-1])), strict=False)
    rows: list[list[float | str | None]] = []
    labels: list[Label] = []
    for chunk in dataset.at_places({number: share - start for number, start, share in shares}):
        rows += dataset.columns.cells(chunk.X)
        labels += [] if chunk.y is None else chunk.y.tolist()
    return Preview(columns=dataset.columns.names, rows=rows, labels=labels if dataset.has_labels else None)
