"""Column options in a query or a form, for uploads and for files to predict."""

from collections.abc import Collection, Iterable
from typing import Any

from kmdr_service.formats.options import ColumnOptions

OPTION_SCHEMAS: dict[str, Any] = ColumnOptions.model_json_schema()["properties"]


def option_parameters(skip: Collection[str] = ()) -> list[dict[str, Any]]:
    """For the OpenAPI description."""
    return [
        {"name": name, "in": "query", "schema": schema} for name, schema in OPTION_SCHEMAS.items() if name not in skip
    ]


def option_values(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """An option that takes a list is repeated: `drop=a&drop=b`."""
    values: dict[str, Any] = {}
    for name, value in pairs:
        if OPTION_SCHEMAS.get(name, {}).get("type") == "array":
            values.setdefault(name, []).append(value)
        elif name != "filename":
            values[name] = value
    return values
