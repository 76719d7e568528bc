"""Shared by the tests of the data readers."""

import csv
import io

import pytest

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.loading import read_dataset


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
    data = read(folder, content, "test", like=training, **options)
    return data.X.tolist(), None if data.y is None else data.y.tolist(), data.warnings


def table(**columns):
    """CSV text of these columns, and a last one of labels."""
    rows = [[*cells, row % 2] for row, cells in enumerate(zip(*columns.values(), strict=True))]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([[*columns, "y"], *rows])
    return text.getvalue()


def verdicts(data):
    """Each column's kind and its count of blanks."""
    return {found.name: (found.kind, found.blanks) for found in data.columns.found}
