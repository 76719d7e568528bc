"""The host memory that a task of a run takes, as far as it is known before the run."""

from kmdr_service.data.dataset import Dataset
from kmdr_service.preprocessing.one_hot import MOST_VALUES
from kmdr_service.runtime.memory import SURELY_FITS
from kmdr_service.training.params import Plan

TASK_ROW_BYTES = 512 << 20  # of the rows that a task of the mean rule draws, as float64
VALIDATION_ROWS = 2000  # that every task of the mean rule scores
_ROW_BYTES = 100  # a row's label, multiplier, gradient, bounds and ranks


def rows_bytes(dataset: Dataset, rows: int) -> int:
    """To train on so many rows: as they were read, and two copies for the solver, which may be as precise."""
    values = rows * (dataset.row_values + sum(min(len(it), MOST_VALUES) for it in dataset.columns.levels.values()))
    itemsize = dataset.itemsize if 24 * values > SURELY_FITS else 8  # to look opens every chunk
    return 3 * itemsize * values + _ROW_BYTES * rows


def drawn_rows(dataset: Dataset, members: int, size: int) -> int:
    """The most that a task of the mean rule holds."""
    return min(dataset.n_rows, members * size, max(size, TASK_ROW_BYTES // (8 * dataset.row_values)))


def largest_task(dataset: Dataset, plan: Plan) -> tuple[int, str, str]:
    """Its bytes, what it does, and how to make it smaller."""
    params, shape = plan.params, f"rows of {dataset.n_features:,} features"
    if plan.search and (plan.search.grid or not params.auto):
        rows, what, remedy = dataset.n_rows, "a search on", "search on fewer rows"
    elif params.refine:
        rows, what, remedy = dataset.n_rows, "refining", "train without `refine`"
        sizes = sorted(dataset.chunk_class_counts.sum(axis=0).tolist()) if plan.task == "classification" else []
        if len(sizes) > 2:  # pairs are dealt out to tasks, as members are
            rows = drawn_rows(dataset, len(sizes) ** 2, sum(sizes[-2:]))
    else:
        rows = drawn_rows(dataset, params.subsamples_per_task or params.n_subsamples, params.subsample_size)
        rows += min(dataset.n_rows, VALIDATION_ROWS)
        what, remedy = "a task on", "lower `subsamples_per_task` or `subsample_size`, or use fewer features"
    return rows_bytes(dataset, rows), f"{what} {rows:,} {shape}", remedy
