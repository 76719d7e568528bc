"""A row's group and its place in time, each as one number. Folds and test rows respect them."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.errors import InvalidInput


def text_keys(texts: Iterable[str]) -> Array:
    """64-bit hashes that are the same in every process, so that no table of the groups is kept or sent."""
    digests = b"".join(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest() for text in texts)
    return np.frombuffer(digests, "<i8").astype(np.int64)


def as_groups(values: Any) -> Array:
    """int64, equal for equal values. Integers stand for themselves."""
    values = np.asarray(values)
    if values.dtype.kind in "biu":
        groups: Array = values.astype(np.int64, copy=False)
        return groups
    return text_keys(map(str, values.ravel().tolist())).reshape(values.shape)


def as_order(values: Any) -> Floats:
    """Numbers as they are, and dates as days since 1970."""
    if getattr(getattr(values, "dtype", None), "kind", "") == "M":  # NumPy would make objects of times with a zone
        values = np.asarray(values, "datetime64[us]")
    values = np.asarray(values)
    try:
        if values.dtype.kind == "M" or (values.size and hasattr(values.flat[0], "toordinal")):
            values = (values.astype("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "D")
        order: Floats = values.astype(np.float64, copy=False)
    except (ValueError, TypeError):
        raise InvalidInput("the order must be numbers or dates, with no blanks") from None
    if not (finite := np.isfinite(order)).all():
        raise InvalidInput(f"the order is blank or infinite in row {finite.argmin()}, counting from 0")
    return order
