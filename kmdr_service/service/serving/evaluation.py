"""A resident model's measures on a stored data set."""

from collections.abc import Callable
from typing import Any

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.chunk_store import StoredDataset
from kmdr_service.formats.stored_rows import chunk_for_model
from kmdr_service.formats.tables.cells import NameIndex, loose, quoted
from kmdr_service.formats.tables.roles import has_own_names
from kmdr_service.model.metrics import evaluate
from kmdr_service.service.serving.resident import Answer, ResidentModel


def evaluate_on(
    dataset: StoredDataset,
    resident: ResidentModel,
    is_label_given: bool,
    only: Array | None = None,
    check: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """The truth is the column that is named like the model's label.

    Without such a column it is the set's own label, if the upload named that or the model has no name for its label.
    `only` holds the numbers of the rows to score, if not all. `check` is called for each chunk, and raises to cancel.
    """
    model, inputs, columns = resident.model, resident.inputs, dataset.columns
    wanted = model.columns.label
    has_wanted = wanted is not None and bool(NameIndex(_kept_names(columns)).matches(wanted))
    features = set(map(loose, model.columns.names or [])) if has_own_names(model.columns) else set()
    takes_own = is_label_given and not has_wanted and loose(columns.label or "") not in features
    parts: list[Answer] = []
    labels, weights, counter = [], [], inputs.counter()
    for index in range(dataset.n_chunks):
        check()
        stored = dataset.rows_with_ids(index)
        if only is not None:
            stored = stored[np.flatnonzero(np.isin(dataset.row_starts[index] + np.arange(len(stored)), only))]
            if not len(stored):
                continue
        rows = chunk_for_model(stored, columns, inputs, first_row=int(dataset.row_starts[index]))
        y = stored.y if takes_own else rows.y
        if y is None and model.task != "one_class":
            raise InvalidInput(_why_no_labels(columns, wanted, has_wanted))
        parts += resident.slices(rows.X, probabilities=model.sigmoids is not None)
        counter.add(rows.X)
        labels += [y] if y is not None and model.task != "one_class" else []
        weights += [] if rows.weights is None else [rows.weights]
    predictions, scores, probabilities = Answer.join(parts)
    truth, row_weights = (np.concatenate(arrays) if arrays else None for arrays in (labels, weights))
    warnings = inputs.warnings(rows.X.shape[1]) + counter.warnings()
    if labels and has_own_names(columns) and columns.label and not (has_wanted or is_label_given):
        warnings.append(f"The column {quoted(columns.label)} is taken for the label; an upload's `label` sets another.")
    rest = (row_weights, probabilities, model.positive)
    return evaluate(model.task, model.classes, truth, predictions, scores, *rest) | {"warnings": warnings}


def _kept_names(columns: Columns) -> list[str]:
    return [*(columns.names or []), *columns.ids, *filter(None, [columns.label, columns.weight])]


def _why_no_labels(columns: Columns, wanted: str | None, has_wanted: bool) -> str:
    start = "this data set has no labels to compare the predictions with"
    if wanted is None or not has_own_names(columns):
        return start
    if has_wanted:
        return f"some rows have no label in the column {quoted(wanted)}; fill them in, or remove those rows"
    return (
        f"{start}: the model's label is {quoted(wanted)}, and the set has no such column. If it has another name "
        "there, upload the file with that name in the option `label`"
    )
