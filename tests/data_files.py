"""Shared by the tests of the data readers."""

import numpy as np
import pytest

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data import ColumnOptions, open_for_model, read_dataset


def write(folder, content, name="data"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read(folder, content, name="data", **options):
    return read_dataset(write(folder, content, name), **options)


def refusal(folder, content, name="data", **options):
    with pytest.raises(InvalidInput) as caught:
        read(folder, content, name, **options)
    return str(caught.value)


def for_model(folder, training, content, **options):
    """X and y as lists, and the warnings, of a file lined up with the data that `read` returned."""
    path = write(folder, content, "test")
    file = open_for_model(path, training.columns, training.X.shape[1], options=ColumnOptions(**options))
    chunks = list(file.chunks())
    y = None if chunks[0].y is None else np.concatenate([chunk.y for chunk in chunks]).tolist()
    return np.concatenate([chunk.X for chunk in chunks]).tolist(), y, file.warnings
