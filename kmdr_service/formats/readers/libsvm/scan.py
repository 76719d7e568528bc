"""Splits LIBSVM and SVMlight text into labels, indices and the text of values.

    line = [label] [qid:n] index:value index:value ... [# comment]

Labels and values are copied out as text, for Arrow to convert with correct rounding.
"""

from enum import IntEnum

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.runtime.jit import compiled

MAX_INDEX = 2**31 - 1
_LINE_FEED, _SPACE, _HASH, _COLON, _ZERO, _NINE = b"\n #:09"
_Q, _I, _D = b"qid"
_ONE = np.uint64(1)  # Numba tests a signed position for being negative at every byte, and an unsigned one never


class Fault(IntEnum):
    NONE = 0
    NOT_A_PAIR = 1
    INDEX_TOO_LARGE = 2
    INDEX_OUT_OF_ORDER = 3
    NO_VALUE = 4


def scan_buffers(text: Array) -> tuple[Array, Array, Array, Array, Array, Array, Array]:
    """The arrays that `scan` writes, large enough for any text with as many lines and colons."""
    row_lines, row_ends, label_ends = np.empty((3, np.count_nonzero(text == _LINE_FEED) + 1), np.int32)
    indices, value_ends = np.empty((2, np.count_nonzero(text == _COLON) + 1), np.int32)
    label_text, value_text = np.empty((2, len(text)), np.uint8)
    return row_lines, row_ends, label_text, label_ends, indices, value_text, value_ends


@compiled
def scan(
    text: Array,
    row_lines: Array,
    row_ends: Array,
    label_text: Array,
    label_ends: Array,
    indices: Array,
    value_text: Array,
    value_ends: Array,
) -> tuple[Fault, np.int64, int]:
    """Returns the fault, the position of the faulty word in `text`, and the number of rows.

    text: uint8, ending with a line feed, which stops every inner loop. The others are written:
    label_text, value_text: the labels and the values, end to end; label_ends, value_ends: their offsets, from 0;
    row_lines: each row's line, from 0; row_ends: the pairs before each row, from 0; indices: one for each pair.
    """
    rows = pairs = line = label_size = 0
    at, value_size, size = np.uint64(0), np.uint64(0), np.uint64(len(text))
    row_ends[0] = label_ends[0] = value_ends[0] = 0
    while at < size:
        words, previous = 0, -1
        while True:
            while text[at] <= _SPACE and text[at] != _LINE_FEED:
                at += _ONE
            if text[at] == _LINE_FEED or text[at] == _HASH:
                break
            start, index = at, 0
            words += 1
            while _ZERO <= text[at] <= _NINE:
                index = min(index * 10 + (int(text[at]) - _ZERO), MAX_INDEX + 1)
                at += _ONE
            if at > start and text[at] == _COLON:
                if index > MAX_INDEX:
                    return Fault.INDEX_TOO_LARGE, np.int64(start), rows
                if index <= previous:
                    return Fault.INDEX_OUT_OF_ORDER, np.int64(start), rows
                at += _ONE
                value_start = at
                while text[at] > _SPACE and text[at] != _HASH:
                    value_text[value_size] = text[at]
                    value_size += _ONE
                    at += _ONE
                if at == value_start:
                    return Fault.NO_VALUE, np.int64(start), rows
                indices[pairs] = previous = index
                pairs += 1
                value_ends[pairs] = value_size
                continue
            at, has_colon = start, False
            while text[at] > _SPACE and text[at] != _HASH:
                has_colon = has_colon or text[at] == _COLON
                at += _ONE
            if words == 1 and not has_colon:
                for position in range(start, at):
                    label_text[label_size] = text[position]
                    label_size += 1
            elif not (
                previous < 0
                and text[start] == _Q
                and text[np.int64(start) + 1] == _I
                and text[np.int64(start) + 2] == _D
                and text[np.int64(start) + 3] == _COLON
            ):
                return Fault.NOT_A_PAIR, np.int64(start), rows
        if words:
            row_lines[rows] = line
            rows += 1
            row_ends[rows], label_ends[rows] = pairs, label_size
        while text[at] != _LINE_FEED:
            at += _ONE
        at += _ONE
        line += 1
    return Fault.NONE, np.int64(at), rows
