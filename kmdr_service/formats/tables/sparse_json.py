"""JSON rows of the form {"indices": [...], "values": [...]}. The indices count features from 0, in any order."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from kmdr_service.backends.sparse.matrix import SparseRows, starts_of
from kmdr_service.data.matrix import MAX_SPARSE_FEATURES, are_rising, without_zeros
from kmdr_service.errors import InvalidInput
from kmdr_service.model.inputs import Inputs


def is_sparse_row(row: Any) -> bool:
    """A table's cell is never a list, so columns with these names are not taken for one."""
    return isinstance(row, dict) and any(isinstance(row.get(key), list) for key in ("indices", "values"))


def read_sparse_rows(rows: Sequence[Any], inputs: Inputs) -> SparseRows:
    if inputs.columns.is_coded:
        raise InvalidInput("The model takes the cells of a table, not indices and values.")
    limit = MAX_SPARSE_FEATURES if inputs.is_open else inputs.n_features
    for number, row in enumerate(rows, 1):
        if fault := _fault(row, limit):
            raise InvalidInput(f"In row {number}: {fault}")
    columns = np.fromiter(chain.from_iterable(row["indices"] for row in rows), np.int32)
    values = np.fromiter(chain.from_iterable(row["values"] for row in rows), np.float64)
    starts, width = starts_of(np.array([len(row["values"]) for row in rows])), int(columns.max(initial=0)) + 1
    X = SparseRows(starts, columns, values, inputs.width_for(width))
    order = slice(None) if are_rising(X) else np.lexsort((columns, X.entry_rows))
    return without_zeros(SparseRows(starts, columns[order], values[order], X.width))


def as_sparse_json(X: SparseRows) -> list[dict[str, list[Any]]]:
    spans = (slice(*ends) for ends in pairwise(X.starts))
    return [{"indices": X.columns[span].tolist(), "values": X.values[span].tolist()} for span in spans]


def _fault(row: Any, limit: int) -> str | None:
    if not isinstance(row, dict) or set(row) != {"indices", "values"} or {*map(type, row.values())} != {list}:
        return 'sparse rows must all be {"indices": [...], "values": [...]}, with no other key.'
    indices, values = row["indices"], row["values"]
    if len(indices) != len(values):
        return f"there are {len(indices):,} indices and {len(values):,} values."
    if not all(type(index) is int and 0 <= index < limit for index in indices):
        return f"an index is not a whole number from 0 to {limit - 1:,}."
    if len(set(indices)) < len(indices):
        return "an index is repeated."
    if not all(type(value) in (int, float) and abs(value) < 1e308 for value in values):
        return "a value is not a finite number."
    return None
