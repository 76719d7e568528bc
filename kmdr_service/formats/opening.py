"""Tells a file's format by its content and its name, and opens it."""

import os
import pkgutil
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType

from kmdr_service.errors import InvalidInput
from kmdr_service.formats import readers
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import DEFAULT_MAX_BYTES
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.source import Source
from kmdr_service.formats.tables.cells import listed
from kmdr_service.formats.tables.for_prediction import open_for_prediction
from kmdr_service.formats.tables.for_training import open_for_training
from kmdr_service.model.inputs import Inputs

_NO_OPTIONS = ColumnOptions()
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an .xls workbook or one with a password",
    b"\x28\xb5\x2f\xfd": "packed with Zstandard, not as .gz, .bz2 or .xz",
    b"\x89HDF": "HDF5",
    b"ARROW1": "Feather",
    b"MATLAB ": "MATLAB's",
    b"SQLite f": "an SQLite database",
    b"\x80\x04": "a pickle",
    b"\x80\x05": "a pickle",
}


def open_data(
    path: str | os.PathLike[str],
    options: ColumnOptions = _NO_OPTIONS,
    *,
    filename: str | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> DataFile:
    """Opens a file or a Parquet folder for training. `filename` is the user's name for an uploaded file."""
    return _open(Path(path), filename, max_bytes, options, None, None)


def open_for_model(
    path: str | os.PathLike[str],
    inputs: Inputs,
    options: ColumnOptions = _NO_OPTIONS,
    *,
    keep: Sequence[str] | None = None,
    filename: str | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> DataFile:
    """Opens a file with its features lined up with a model's. The chunks' y is None unless every row has a label.

    Their `ids` hold the columns `keep` as text: by default the model's identifiers, and unused columns named like one.
    """
    inputs = inputs.closed_at(options.n_features)
    file = _open(Path(path), filename, max_bytes, options, inputs, keep)
    file.warnings.extend(inputs.warnings(file.n_features))
    return file


def column_names(
    path: Path, options: ColumnOptions, *, filename: str | None = None, max_bytes: int = DEFAULT_MAX_BYTES
) -> list[str]:
    """The names of a table's columns, whatever their cells hold. Other files have none."""
    request = readers.Request(Source(path, filename or path.name, max_bytes, options.encoding), options, None)
    opened = _reader_of(request).read(request)
    return [] if isinstance(opened, DataFile) else [opened.name(column) for column in range(opened.width)]


def _open(
    path: Path,
    name: str | None,
    max_bytes: int,
    options: ColumnOptions,
    inputs: Inputs | None,
    keep: Sequence[str] | None,
) -> DataFile:
    request = readers.Request(Source(path, name or path.name, max_bytes, options.encoding), options, inputs, bool(keep))
    opened = _reader_of(request).read(request)
    if isinstance(opened, DataFile):
        if keep:
            raise InvalidInput("The file has no named columns, so `keep` can name none.")
        return opened
    if inputs:
        return open_for_prediction(opened, options, max_bytes, inputs, keep)
    return open_for_training(opened, options, max_bytes)


def _reader_of(request: readers.Request) -> ModuleType:
    for stage in ("binary", "text", "last"):
        for reader in _readers():
            if stage == reader.STAGE and reader.is_own(request):
                return reader
        if (members := request.source.members) is not None:
            names = listed(member.filename for member in members) or "nothing"
            raise InvalidInput(f"The file is a zip archive of {names}. Give the data as {readers.FORMATS}.")
        for magic, kind in _OTHER_FORMATS.items():
            if request.source.signature.startswith(magic):
                raise InvalidInput(f"The file is {kind}. Save the data as {readers.FORMATS}.")
    raise InvalidInput(f"The file is JSON, XML or a web page. Save the data as {readers.FORMATS}.")


@cache
def _readers() -> list[ModuleType]:
    return [import_module(f"{readers.__name__}.{module.name}") for module in pkgutil.iter_modules(readers.__path__)]
