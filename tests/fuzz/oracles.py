"""What must hold for any bytes at all. The fuzzer and the seeded tests share these checks."""

import math
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa

from kmdr_service.backends.sparse.matrix import SparseRows
from kmdr_service.data.matrix import are_rising
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.opening import open_data, open_for_model
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.readers.libsvm.scan import MAX_INDEX, Fault, scan, scan_buffers
from kmdr_service.formats.stored_rows import chunk_for_model
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.dates import date_order, parse_date
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.formats.tables.numbers import looks_like_amount, parse_number
from kmdr_service.model.inputs import Inputs


def parse_libsvm_plainly(text):
    """(line, label, [(index, value)]) for each row, or None if the text is faulty."""
    rows = []
    for number, line in enumerate(text.split(b"\n")):
        words = re.findall(rb"[^\x00- ]+", line.partition(b"#")[0])
        if not words:
            continue
        label = b"" if b":" in words[0] else words.pop(0)
        while words and words[0].startswith(b"qid:"):
            words.pop(0)
        matches = [re.fullmatch(rb"([0-9]+):(.+)", word) for word in words]
        if not all(matches):
            return None
        indices = [int(match[1].lstrip(b"0")[:12] or 0) for match in matches]
        if indices != sorted(set(indices)) or max(indices, default=0) > MAX_INDEX:
            return None
        rows.append((number, label, [(index, match[2]) for index, match in zip(indices, matches, strict=True)]))
    return rows


def check_libsvm_scanner(text):
    """Both forms of the scanner agree with the plain parser. Returns whether the text is valid.

    The Python form goes first: it checks the bounds of its arrays, and the compiled form does not.
    """
    text += b"\n"
    expected = parse_libsvm_plainly(text)
    for scanner in (scan.py_func, scan):
        array = np.frombuffer(text, np.uint8)
        buffers = scan_buffers(array)
        fault, _, n_rows = scanner(array, *buffers)
        assert (fault != Fault.NONE) == (expected is None)
        if expected is not None:
            assert _scanned_rows(n_rows, *buffers) == expected
    return expected is not None


def _scanned_rows(n_rows, lines, ends, label_text, label_ends, indices, value_text, value_ends):
    def piece(text, offsets, number):
        return text[offsets[number] : offsets[number + 1]].tobytes()

    return [
        (
            lines[row],
            piece(label_text, label_ends, row),
            [(indices[pair], piece(value_text, value_ends, pair)) for pair in range(ends[row], ends[row + 1])],
        )
        for row in range(n_rows)
    ]


def check_cell(text):
    """Arrow reads whole columns, and Python the cells that it leaves. Where both read a cell, they must agree."""
    text = text.strip()
    cells = [pa.array([text], pa.string())]
    for decimal in (None, ".", ","):
        quick, careful = ArrowBlock(cells, str, decimal).numbers([0])[0, 0], parse_number(text, decimal)
        assert quick == careful or not math.isfinite(quick)
        assert math.isnan(careful) or decimal == "," or looks_like_amount(text)  # 31, looks like a list
    readings = [parse_date(text, day_first) for day_first in (True, False)]
    assert all(math.isfinite(days) == (date_order(text) is not None) for days in readings)
    assert math.isfinite(parse_date(text, None)) == (readings[0] == readings[1])
    if (quick := ArrowBlock(cells, str).days(0)) is not None and date_order(text):
        assert abs(quick[0] - readings[0]) < 1e-9


def check_any_file(path, **options):
    """A file is refused with our own error, or gives chunks of the announced shape, which a model can read back."""
    try:
        file = open_data(path, ColumnOptions(**options), max_bytes=1 << 22)
        chunks = _check_chunks(file)
    except InvalidInput:
        return False
    inputs = Inputs(file.columns, file.n_features, fills=not file.columns.strict)
    with suppress(InvalidInput):
        _check_chunks(open_for_model(path, inputs, max_bytes=1 << 22))
    with suppress(InvalidInput):
        assert rows_for_model(file.columns.cells(chunks[0].X, chunks[0].ids), inputs).shape == chunks[0].X.shape
    with suppress(InvalidInput):
        assert chunk_for_model(chunks[0], file.columns, inputs, keep=[]).X.shape == chunks[0].X.shape
    return True


def _check_chunks(file):
    chunks = list(file.chunks())
    assert sum(len(chunk.X) for chunk in chunks) == file.n_rows > 0
    assert len({None if chunk.y is None else chunk.y.dtype.kind for chunk in chunks}) == 1
    for chunk in chunks:
        assert chunk.X.shape[1] == file.n_features > 0
        assert chunk.X.dtype in (np.float32, np.float64)
        values = chunk.X.values if isinstance(chunk.X, SparseRows) else chunk.X
        assert values is chunk.X or (are_rising(chunk.X) and chunk.X.columns.max(initial=0) < file.n_features)
        assert not np.isinf(values).any()
        assert not (file.columns.strict and np.isnan(values).any())
        assert all(len(texts) == len(chunk.X) for texts in (chunk.ids or {}).values())
        assert chunk.y is None or chunk.y.shape == (len(chunk.X),)
    return chunks
