"""From the scanned lines to chunks."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from kmdr_service.arrays import Array
from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.matrix import MAX_SPARSE_FEATURES, without_zeros
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile, narrowed
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.readers.libsvm.scan import MAX_INDEX, Fault, scan, scan_buffers
from kmdr_service.formats.source import Lines, Source
from kmdr_service.formats.sparse_file import in_cheaper_form
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.cells import quoted
from kmdr_service.formats.tables.labels import LABELS_IGNORED, Labels, MissingLabel
from kmdr_service.formats.tables.spelling import from_numpy, plain_numbers
from kmdr_service.model.inputs import Inputs

_FAULTS = {
    Fault.NOT_A_PAIR: "is not a pair of the form index:value",
    Fault.INDEX_TOO_LARGE: f"has an index past the limit of {MAX_SPARSE_FEATURES:,} features",
    Fault.INDEX_OUT_OF_ORDER: "repeats an index or is out of order; the indices of a line must rise",
    Fault.NO_VALUE: "has no value",
}


@dataclass(frozen=True)
class _Pairs:
    """The sparse rows of one block of lines."""

    lines: Array
    ends: Array  # the pairs before each row, and last their number
    labels: ArrowBlock
    n_labelled: int
    indices: Array
    values: pa.Array  # as text

    def about_pair(self, pair: int) -> str:
        line = self.lines[np.searchsorted(self.ends, pair, side="right") - 1]
        return f"In line {line}: {quoted(f'{self.indices[pair]}:{self.values[pair].as_py()}')}"


@dataclass
class _Survey:
    n_rows: int = 0
    n_labelled: int = 0
    text_bytes: int = 0
    n_pairs: int = 0
    lowest: int = MAX_INDEX
    highest: int = -1
    lowest_pair: str = ""
    highest_pair: str = ""
    first_unlabelled: int = 0
    numbers_rows: bool = True  # whether index 0 holds 1, 2, 3 ...

    def add(self, rows: _Pairs) -> None:
        if self.numbers_rows and len(rows.lines):
            firsts = np.flatnonzero(rows.indices == 0)
            numbers = plain_numbers(rows.values.take(from_numpy(firsts)))
            self.numbers_rows = np.array_equal(numbers, self.n_rows + 1 + np.arange(len(rows.lines)))
        self.n_rows += len(rows.lines)
        self.n_pairs += len(rows.indices)
        self.n_labelled += rows.n_labelled
        if rows.n_labelled < len(rows.lines) and not self.first_unlabelled:
            self.first_unlabelled = rows.lines[rows.labels.columns[0].to_pylist().index("")]
        if len(rows.indices):
            low, high = int(rows.indices.argmin()), int(rows.indices.argmax())
            if rows.indices[low] < self.lowest:
                self.lowest, self.lowest_pair = int(rows.indices[low]), rows.about_pair(low)
            if rows.indices[high] > self.highest:
                self.highest, self.highest_pair = int(rows.indices[high]), rows.about_pair(high)


def open_libsvm(source: Source, options: ColumnOptions, inputs: Inputs | None) -> DataFile:
    if inputs is None and options.named_columns:
        raise InvalidInput(
            "The file is LIBSVM text, where a line starts with its label and columns have no names: "
            "options that name columns, such as `label`, `drop` and `categorical`, are for tables."
        )
    if inputs and (inputs.columns.levels or inputs.columns.texts):
        raise InvalidInput(
            "The file is LIBSVM text, and the model needs a table with its columns of categories or text."
        )
    survey, labels = _Survey(), Labels(0, None)
    for lines in source.lines():
        survey.text_bytes += len(lines.text)
        rows = _scan(lines)
        survey.add(rows)
        if rows.n_labelled and not options.no_label:
            labels.survey(rows.labels)
    if survey.n_rows == 0:
        raise InvalidInput("The file has no rows of data.")
    has_labels, warnings = survey.n_labelled > 0 and not options.no_label, []
    try:
        if has_labels and survey.first_unlabelled:
            raise MissingLabel(f"In line {survey.first_unlabelled}: there is no label, while other lines have one.")
        warnings += labels.settle(may_mix=False) if has_labels else []
    except MissingLabel:
        if inputs is None:
            raise
        has_labels = False
        warnings.append(LABELS_IGNORED)
    if inputs and options.index_base != 0 and survey.lowest == 0 and inputs.has_serials(survey.highest):
        survey.lowest = 1  # `_chunks` leaves index 0 out
    base, width = _base_and_width(survey, options, inputs, warnings)
    if inputs:
        inputs.check_spelt_out(survey.highest + 1 - base)
    if base == 0 and survey.numbers_rows and survey.n_rows == survey.highest > 1:
        warnings.append(
            "Index 0 counts the rows, as in LIBSVM's files of a precomputed kernel. Train on it with `kernel` set to "
            "'precomputed'; any other kernel takes the values for features."
        )
    if width > MAX_SPARSE_FEATURES:
        raise InvalidInput(f"{survey.highest_pair} {_FAULTS[Fault.INDEX_TOO_LARGE]}.")
    columns = (inputs.columns if inputs else Columns()).model_copy(update={"index_base": base, "label": None})
    chunks = partial(_chunks, source, base, width, labels if has_labels else None)
    file = DataFile("libsvm", columns, survey.n_rows, width, warnings, chunks)
    return in_cheaper_form(file, survey.n_pairs, options.sparse, survey.text_bytes, source.max_bytes)


def _base_and_width(
    survey: _Survey, options: ColumnOptions, inputs: Inputs | None, warnings: list[str]
) -> tuple[int, int]:
    base = options.index_base
    if base is None and inputs:
        base = inputs.columns.index_base
    if base is None:
        base = min(survey.lowest, 1)
        if inputs and base == 1 and 0 < survey.highest < inputs.n_features:
            warnings.append("Indices are taken to count from 1; if they count from 0, set the option `index_base`.")
    if survey.lowest < base:
        raise InvalidInput(
            f"{survey.lowest_pair} has the index 0, but indices count from 1{' for this model' if inputs else ''}. "
            "If this file counts from 0, set the option `index_base` to 0."
        )
    needed = survey.highest + 1 - base
    width = inputs.width_for(needed) if inputs else options.n_features or needed
    if width < 1:
        raise InvalidInput("No line has a feature of the form index:value.")
    if needed > width:
        is_models = inputs is not None and options.n_features is None
        raise InvalidInput(
            f"{survey.highest_pair} is feature {needed}, and the {'model' if is_models else 'option `n_features`'} "
            f"has only {width}."
            + (f" Train with the option `n_features` set to {needed} or more." if is_models else "")
        )
    return base, width


def _chunks(source: Source, base: int, width: int, labels: Labels | None) -> Iterator[Chunk]:
    for rows in map(_scan, source.lines()):
        if not len(rows.lines):
            continue
        values = np.where(rows.indices < base, 0, plain_numbers(rows.values))  # a serial number, which may be "?"
        if not (finite := np.isfinite(values)).all():
            raise InvalidInput(f"{rows.about_pair(int(finite.argmin()))} has a value that is not a finite number.")
        X = SparseRows(rows.ends.astype(np.int64), (rows.indices - base).astype(np.int32), narrowed(values), width)
        yield Chunk(without_zeros(X), labels.read(rows.labels) if labels else None)


def _scan(lines: Lines) -> _Pairs:
    text = np.frombuffer(lines.text, np.uint8)
    row_lines, row_ends, label_text, label_ends, indices, value_text, value_ends = buffers = scan_buffers(text)
    fault, at, n_rows = scan(text, *buffers)
    if fault != Fault.NONE:
        raise _refusal(lines, fault, int(at))
    numbers = row_lines[:n_rows].astype(np.int64) + lines.first
    n_pairs = int(row_ends[n_rows])
    labels = ArrowBlock([_strings(label_text, label_ends, n_rows)], lambda row: f"line {numbers[row]}")
    n_labelled = int(np.count_nonzero(np.diff(label_ends[: n_rows + 1])))
    values = _strings(value_text, value_ends, n_pairs)
    return _Pairs(numbers, row_ends[: n_rows + 1], labels, n_labelled, indices[:n_pairs], values)


def _strings(text: Array, ends: Array, count: int) -> pa.Array:
    return pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(ends), pa.py_buffer(text)])


def _refusal(lines: Lines, fault: Fault, at: int) -> InvalidInput:
    line = lines.first + lines.text.count(b"\n", 0, at)
    word = lines.text[at : at + 200].split()[0].decode(errors="ignore")
    before = lines.text[lines.text.rfind(b"\n", 0, at) + 1 : at]
    if fault == Fault.NOT_A_PAIR and re.fullmatch(rb"\s*[^\s:]+,\s+", before):
        return InvalidInput(f"In line {line}: there are several labels, and multi-label data is not supported.")
    return InvalidInput(f"In line {line}: {quoted(word)} {_FAULTS[fault]}.")
