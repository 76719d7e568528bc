"""The answer of the prediction route: JSON, or a table with the columns that the caller keeps."""

import json
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from fastapi import Request, Response
from pydantic import BaseModel, Field

from kmdr_service.api.bodies import json_response
from kmdr_service.api.downloads import CSV, TABLE_CONTENT
from kmdr_service.arrays import Array
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import check_columns
from kmdr_service.formats.prediction_table import csv_blocks, table_part
from kmdr_service.formats.tables.cells import NameIndex, as_text, is_id_name, loose
from kmdr_service.formats.tables.roles import find_column
from kmdr_service.service.records import Label
from kmdr_service.service.serving.resident import Answer, ResidentModel

WARNINGS_HEADER = "KMDR-Warnings"
MAX_WARNINGS_BYTES = 3_000  # proxies refuse an answer whose headers pass 4 kB

_WARNINGS = {"description": "With a table: the warnings, as a JSON list.", "schema": {"type": "string"}}
TABLE_ANSWER: dict[int | str, dict[str, Any]] = {
    200: {"content": {CSV: TABLE_CONTENT[CSV]}, "headers": {WARNINGS_HEADER: _WARNINGS}}
}


class Predictions(BaseModel):
    model_id: str
    predictions: list[Label] = Field(description="Labels as given, regression values, or 1 (inlier) and -1 (outlier).")
    scores: list[float] | list[list[float]] = Field(description="Decision values: one a row, or one a class.")
    classes: list[Label] | None
    probabilities: list[list[float]] | None = Field(default=None, description="If trained with `probability`.")
    ids: dict[str, list[str]] | None = Field(default=None, description="A file's identifiers, or the columns `keep`.")
    device: str
    warnings: list[str] | None = Field(default=None, description="About the rows or the data file.")


class Wish(NamedTuple):
    """What a request says about its answer."""

    is_table: bool
    keep: list[str] | None


def wish_of(request: Request, form: Sequence[tuple[str, str]] = ()) -> Wish:
    """An empty `keep=` keeps no column."""
    query = request.query_params.multi_items() if request.scope["query_string"] else ()
    keep = [value for name, value in chain(query, form) if name == "keep"]
    accept = request.headers.get("accept", "").lower()
    is_table = CSV in accept and _quality(accept, CSV) > _quality(accept, "application/json")
    return Wish(is_table, list(filter(None, keep)) if keep else None)


def kept_cells(rows: list[Any], columns: Columns, keep: list[str] | None) -> dict[str, Array]:
    """The columns `keep` of JSON rows, as text; by default the model's identifiers and unused keys named like one."""
    features = columns.names or []
    rows = [row if isinstance(row, dict | list) else [row] for row in rows]  # a text can be a row
    if keep and any(not isinstance(row, dict) and len(row) != len(features) for row in rows):
        raise InvalidInput("these rows have no named columns, so `keep` can name none")
    named = (row if isinstance(row, dict) else features for row in rows)
    names = list(dict.fromkeys(chain.from_iterable(named)))
    check_columns(len(names))
    if keep is None:
        ids, used = set(map(loose, columns.ids)), {*map(loose, features), loose(columns.label or "")}
        keep = [name for name in names if loose(name) not in used and (loose(name) in ids or is_id_name(name))]
    else:
        index = NameIndex(names)
        keep = [names[find_column(index, names, name, "keep")] for name in keep]
    if not keep:
        return {}
    objects = [row if isinstance(row, dict) else dict(zip(features, row, strict=False)) for row in rows]
    if len(keep) * len(rows) > 2 * sum(map(len, objects)):
        raise InvalidInput("most rows lack the columns to keep; give every row the same keys, or name fewer in `keep`")
    return {name: np.array([as_text(row.get(name)) for row in objects], object) for name in keep}


def prediction_response(
    answer: Answer, resident: ResidentModel, ids: dict[str, Array] | None, warnings: list[str], wish: Wish
) -> Response:
    if wish.is_table:
        table = table_part(ids, answer.predictions, answer.probabilities, resident.model.classes)
        return Response(b"".join(csv_blocks([table])), headers={WARNINGS_HEADER: _as_header(warnings)}, media_type=CSV)
    body: dict[str, Any] = {name: values.tolist() for name, values in answer.by_name().items()}
    if ids:
        body["ids"] = {name: cells.tolist() for name, cells in ids.items()}
    rest = {"classes": resident.classes, "device": resident.device, "warnings": warnings}
    return json_response({"model_id": resident.id, **body, **rest})


def _quality(accept: str, media_type: str) -> float:
    """The weight that an Accept header gives a type that it names, else 0."""
    for entry in accept.replace(" ", "").split(","):
        name, *parameters = entry.split(";")
        if name == media_type:
            try:
                return next((float(text[2:]) for text in parameters if text.startswith("q=")), 1.0)
            except ValueError:
                raise InvalidInput(f"in the Accept header, the weight of {media_type} is not a number") from None
    return 0.0


def _as_header(warnings: list[str]) -> str:
    """JSON in ASCII, which holds no line break. Warnings are cut short until it fits."""
    length = MAX_WARNINGS_BYTES
    while True:
        text = json.dumps([it if len(it) <= length else it[:length] + "..." for it in warnings])
        if len(text) <= MAX_WARNINGS_BYTES or not length:
            return text
        length = length * 3 // 4
