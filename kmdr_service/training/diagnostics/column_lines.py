"""The report's account of what training did with each column."""

from collections import defaultdict

from kmdr_service.data.columns import FoundColumn
from kmdr_service.data.dataset import Dataset
from kmdr_service.model.filled_cells import FilledCells
from kmdr_service.preprocessing.scaling import is_zero_or_one
from kmdr_service.training.fit import Fit
from kmdr_service.training.report import ColumnLine

MOST_PLAIN_COLUMNS = 1000  # a wider table gets lines only for the columns that are more than full columns of numbers
_NO_FEATURE = {
    "identifier": "not learned from; kept beside predictions",
    "label": "what the model predicts",
    "weight": "weighs the rows",
    "group": "not learned from; its rows stay together in a split",
    "order": "not learned from; only later rows are tested",
    "dropped": "left out",
}


def training_blanks(dataset: Dataset) -> FilledCells:
    filled = FilledCells(dataset.columns, fills=True)
    if dataset.blanks is not None:
        filled.add_blanks(dataset.blanks.tolist())
    return filled


def column_lines(dataset: Dataset, fit: Fit) -> list[ColumnLine]:
    """In the table's order. Empty for a matrix that has neither names nor blanks."""
    columns, scaling = dataset.columns, fit.params.scaling
    if not (columns.found or columns.names or dataset.blanks is not None):
        return []
    features = fit.model.preparation.features(columns, dataset.n_features)
    is_scaled = (~is_zero_or_one(fit.kernel.moments) | (scaling == "standard"))[: len(features)]
    scaled = ["scaled from 0 to 1" if scaling == "minmax" else "standardised"] if scaling else []
    steps, last = defaultdict[str, list[str]](list), dict[str, list[str]]()
    for feature, has_scale in zip(features, is_scaled, strict=True):
        steps[feature.source] += feature.done
        last |= {feature.source: scaled} if has_scale and feature.kind != "text" else {}
    blanks = training_blanks(dataset).blanks
    found = columns.found or [
        FoundColumn(name, "category" if name in columns.categories else "number", blanks[name]) for name in steps
    ]
    lines = []
    for column in found:
        if len(found) > MOST_PLAIN_COLUMNS and column.kind == "number" and not (column.blanks or column.note):
            continue
        done = [*dict.fromkeys(steps[column.name]), *last.get(column.name, [])] or ["used as it is"]
        done = [_NO_FEATURE[column.kind]] if column.kind in _NO_FEATURE else done
        note = "" if column.kind == "category" else column.note  # its one-hot coding counts its values already
        phrase = "; ".join(filter(None, [note, *done]))
        lines.append(ColumnLine(name=column.name, kind=column.kind, blanks=column.blanks, done=phrase))
    return lines
