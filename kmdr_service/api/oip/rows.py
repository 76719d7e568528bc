"""The inputs of an inference request as a model's rows: one matrix, or one input for each column."""

from typing import Any

import numpy as np

from kmdr_service.api.oip.tensors import BYTES
from kmdr_service.arrays import Array, Matrix
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.tables.cells import listed, quoted
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.formats.tables.roles import columns_by_name
from kmdr_service.model.inputs import Inputs


def describe_inputs(inputs: Inputs) -> list[dict[str, Any]]:
    """For a model's metadata: its columns if any is a category, a date or text, and else the numeric matrix."""
    columns = inputs.columns
    if not columns.is_coded:
        return [{"name": "input", "datatype": "FP64", "shape": [-1, inputs.n_features]}]
    texts = {*columns.levels, *columns.categories, *columns.dates, *columns.texts}
    return [
        {"name": name, "datatype": BYTES if name in texts else "FP64", "shape": [-1]} for name in columns.names or []
    ]


def coded_rows(names: list[str], tensors: list[Array], inputs: Inputs, public_width: int) -> Matrix:
    """`public_width` is the model's number of features after one-hot coding."""
    needed, first = inputs.columns.names, tensors[0]
    if len(tensors) > 1 or (names == needed and first.shape[1:] in ((), (1,))):
        return _from_columns(names, tensors, inputs)
    width = first.shape[-1] if first.ndim in (1, 2) else 0
    if first.dtype == object:
        if width == (len(needed) if needed else inputs.width_for(width)):
            return rows_for_model(first.reshape(-1, width).tolist(), inputs)
    elif width == (inputs.width_for(width) if inputs.is_open else public_width):
        X = first.reshape(-1, width)
        X = inputs.columns.coded(X if X.dtype in (np.float32, np.float64) else X.astype(np.float64))
        return (
            rows_for_model(inputs.columns.cells(X), inputs) if inputs.columns.blank and not inputs.columns.texts else X
        )
    ways = f"[rows, {public_width}]"
    if needed:
        ways += f" of numbers, or [rows, {len(needed)}] of {BYTES}, or an input for each of {listed(needed)}"
    raise InvalidInput(f"the input's shape is {list(first.shape)}; the model takes {ways}")


def _from_columns(names: list[str], tensors: list[Array], inputs: Inputs) -> Matrix:
    if inputs.columns.names is None:
        raise InvalidInput(f"the model has no column names; send one input of shape [rows, {inputs.n_features}]")
    columns: list[list[Any]] = []
    for place in columns_by_name(names, inputs.columns.names):
        values = tensors[place]
        if values.ndim == 0 or values.shape[1:] not in ((), (1,)) or (columns and len(values) != len(columns[0])):
            raise InvalidInput(
                f"the shape of the input {quoted(names[place])} is {list(values.shape)}; "
                "every column must be [rows] or [rows, 1], with the same number of rows"
            )
        columns.append(values.ravel().tolist())
    return rows_for_model(list(map(list, zip(*columns, strict=True))), inputs)
