"""Class labels as JSON and back, keeping their type."""

import datetime
import decimal
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput, LimitExceeded

# NumPy pads every text label to the longest, so the classes together take their number times that length.
MAX_PADDED_CHARACTERS = 2**26
DTYPE = r"^(bool|u?int(8|16|32|64)|float(16|32|64)|(datetime|timedelta)64\[\d{0,6}[A-Za-z]{1,2}\]|str|bytes|object)$"
_UNSIZED = {"U": "str", "T": "str", "S": "bytes"}
# Python objects that JSON lacks, as a tag, a type and a parser. A datetime is a date too, so it comes first.
_TAGGED: dict[str, tuple[type, Callable[[str], object]]] = {
    "datetime": (datetime.datetime, datetime.datetime.fromisoformat),
    "date": (datetime.date, datetime.date.fromisoformat),
    "decimal": (decimal.Decimal, decimal.Decimal),
    "bytes": (bytes, bytes.fromhex),
}


class StoredLabels(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    dtype: Annotated[str, Field(pattern=DTYPE)]
    values: list[bool | int | float | str | tuple[str, str]]


def store_labels(classes: Array) -> StoredLabels:
    labels = classes.astype(np.int64) if classes.dtype.kind in "mM" else classes
    if classes.dtype.kind in "cV" or (classes.dtype.kind == "f" and classes.itemsize > 8):
        raise _unstorable(classes.dtype.name)
    values = [_store(label.item() if isinstance(label, np.generic) else label) for label in labels.tolist()]
    return StoredLabels(dtype=_UNSIZED.get(classes.dtype.kind, classes.dtype.name), values=values)


def restore_labels(stored: StoredLabels) -> Array:
    if max((len(str(value)) for value in stored.values), default=0) * len(stored.values) > MAX_PADDED_CHARACTERS:
        raise LimitExceeded(f"the labels, padded to the longest, pass {MAX_PADDED_CHARACTERS:,} characters")
    try:
        labels = [_TAGGED[value[0]][1](value[1]) if isinstance(value, tuple) else value for value in stored.values]
        with np.errstate(over="raise"):
            classes = np.array(labels, dtype=stored.dtype)
        if store_labels(classes) == stored:
            return classes
    except (KeyError, TypeError, ValueError, ArithmeticError):
        pass
    raise InvalidInput(f"the classes are not values of type {stored.dtype}")


def _store(label: Any) -> bool | int | float | str | tuple[str, str]:
    if isinstance(label, bool | int | float | str):
        return label
    for tag, (kind, _) in _TAGGED.items():
        if isinstance(label, kind):
            return tag, label.hex() if isinstance(label, bytes) else str(label)
    raise _unstorable(type(label).__name__)


def _unstorable(type_name: str) -> InvalidInput:
    return InvalidInput(
        f"a model file cannot hold labels of type {type_name}; train on numbers, text or dates, or pickle the estimator"
    )
