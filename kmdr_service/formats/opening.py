"""Tells a file's format by its content and its name, and opens it."""

import os
import re
import zipfile
from itertools import islice
from pathlib import Path

from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import DEFAULT_MAX_BYTES, check_unpacked, size_text
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.readers.numpy_files import open_npy, open_npz
from kmdr_service.formats.source import ZIP_ERRORS, Lines, Source, refusing
from kmdr_service.formats.tables.cells import listed
from kmdr_service.formats.tables.table import Table, numbered_column
from kmdr_service.model.inputs import Inputs

_NO_OPTIONS = ColumnOptions()
_FORMATS = "LIBSVM text, CSV, Parquet, .xlsx, .npz or .npy"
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
_PAIR = re.compile(rb'(?:[0-9]+|qid):(?:[^\s,;|"]*|[-+]?[0-9]+,[0-9]+)|[\w.-]+:[-+.0-9]+')


def open_data(
    path: str | os.PathLike[str],
    options: ColumnOptions = _NO_OPTIONS,
    *,
    filename: str | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> DataFile:
    """Opens a file or a Parquet folder for training. `filename` is the user's name for an uploaded file."""
    return _open(Path(path), filename, max_bytes, options, None)


def open_for_model(
    path: str | os.PathLike[str],
    inputs: Inputs,
    options: ColumnOptions = _NO_OPTIONS,
    *,
    filename: str | None = None,
    max_bytes: int = DEFAULT_MAX_BYTES,
) -> DataFile:
    """Opens a file with its features lined up with a model's. The chunks' y is None unless every row has a label."""
    inputs = inputs.closed_at(options.n_features)
    file = _open(Path(path), filename, max_bytes, options, inputs)
    file.warnings.extend(inputs.warnings(file.n_features))
    return file


def _open(path: Path, name: str | None, max_bytes: int, options: ColumnOptions, inputs: Inputs | None) -> DataFile:
    from kmdr_service.formats.tables.tabular import open_for_prediction, open_for_training

    source = Source(path, name or path.name, max_bytes, options.encoding)
    named = [*filter(None, [options.label, options.weight]), *options.drop, *options.categorical]
    reading = options
    if inputs:
        named += [name for name in inputs.columns.names or [] if numbered_column(name) is None]
        # Here the last column may be a feature, and has its say in how numbers are spelt.
        reading = options.model_copy(update={"no_label": True})
    table = _binary_table(source, reading, named)
    if table is None:
        head = source.head()
        if options.separator is None and _is_libsvm(source, head, inputs):
            from kmdr_service.formats.readers.libsvm import open_libsvm

            return open_libsvm(source, options, inputs)
        table = _delimited_table(source, head, reading, named)
    if inputs:
        return open_for_prediction(table, options, max_bytes, inputs)
    return open_for_training(table, options, max_bytes)


def _delimited_table(source: Source, head: Lines, options: ColumnOptions, named: list[str]) -> Table:
    from kmdr_service.formats.readers.delimited import open_delimited
    from kmdr_service.formats.text.separator import find_separator

    if re.match(rb'\s*([{\[]\s*[{\["]|<[?!]|<html)', head.text):
        raise InvalidInput(f"The file is JSON, XML or a web page. Save the data as {_FORMATS}.")
    return open_delimited(source, options.separator or find_separator(head, options.decimal), options, named)


def _binary_table(source: Source, options: ColumnOptions, named: list[str]) -> Table | None:
    signature = b"" if source.path.is_dir() else _signature(source)
    # In Parquet a control character follows, which tells it from a header such as PAR1,PAR2.
    if source.path.is_dir() or re.match(rb"PAR1[^ -~\t\r\n]", signature):
        from kmdr_service.formats.readers.parquet import open_parquet

        return open_parquet(source)
    if signature.startswith(b"\x93NUMPY"):
        return open_npy(source)
    if signature.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _zipped_table(source, options, named)
    for magic, kind in _OTHER_FORMATS.items():
        if signature.startswith(magic):
            raise InvalidInput(f"The file is {kind}. Save the data as {_FORMATS}.")
    return None


def _signature(source: Source) -> bytes:
    if source.path.exists() and not source.path.is_file():
        raise InvalidInput(f"{source.name} is a pipe or a device. Save the data to a file, since it is read twice.")
    try:
        signature = source.signature()
    except OSError as error:
        raise InvalidInput(f"Cannot read {source.path}: {error.strerror}.") from error
    if source.size > source.max_bytes:
        raise LimitExceeded(f"The file has {size_text(source.size)}, and the limit is {size_text(source.max_bytes)}.")
    return signature


def _zipped_table(source: Source, options: ColumnOptions, named: list[str]) -> Table:
    with refusing(".npz or .xlsx file", ZIP_ERRORS), zipfile.ZipFile(source.path) as archive:
        members = archive.infolist()
    names = [member.filename for member in members]
    if "xl/workbook.xml" in names:
        from kmdr_service.formats.readers.workbook import open_workbook

        check_unpacked(sum(member.file_size for member in members), source.size, source.max_bytes)
        return open_workbook(source, options, named)
    if any(name.endswith(".npy") for name in names):
        return open_npz(source, members)
    raise InvalidInput(f"The file is a zip archive of {listed(names) or 'nothing'}. Give the data as {_FORMATS}.")


def _is_libsvm(source: Source, head: Lines, inputs: Inputs | None) -> bool:
    """Whether most of the first lines that have several words go on with index:value."""
    text = re.sub(rb"#.*", b"", head.text)
    lines = [match[0] for match in islice(re.finditer(rb"\S.*", text), 100)]
    # The first two words and the last.
    telling = [
        line.split(maxsplit=2)[:2] + line.rsplit(maxsplit=1)[1:] for line in lines if re.search(rb"[:,;]|\s\S", line)
    ]
    n_sparse = sum(bool(_PAIR.fullmatch(words[-1]) and any(map(_PAIR.fullmatch, words[:2]))) for words in telling)
    if not telling and inputs and inputs.columns.index_base is not None and inputs.n_features > 1:
        return True  # rows of zeros: labels alone
    if source.suffixes & {"libsvm", "svm", "svmlight"}:
        return n_sparse > 0 or not telling
    if source.suffixes & {"csv", "tsv"}:  # where 12:30 is more likely a time of day
        return 0 < n_sparse == len(telling)
    return n_sparse > 0 and n_sparse * 2 >= len(telling)
