"""The rows of an ARFF file as blocks of a table. A sparse row is made dense here; see `sparse` too."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa

from kmdr_service.data.matrix import NARROW
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import MAX_CATEGORIES, check_dense, rows_per_chunk
from kmdr_service.formats.readers.arff.header import Attribute, read_header, split_cells, split_words, without_comment
from kmdr_service.formats.source import BLOCK_CHARACTERS, Source
from kmdr_service.formats.tables.arrow_block import ArrowBlock
from kmdr_service.formats.tables.cells import LABEL_NAMES, loose, quoted
from kmdr_service.formats.tables.table import Table, column_title
from kmdr_service.formats.text.text_cells import placing

_PAIR = re.compile(r"([0-9]{1,9})\s+(.+)")
_WEIGHT = re.compile(r",\s*+\{[-+.0-9eE ]++\}$")


def open_arff(source: Source) -> Table:
    attributes = read_header(lines := numbered_lines(source))
    names = [attribute.name for attribute in attributes]
    kinds = {column: attribute.kind for column, attribute in enumerate(attributes)}
    categories = {}
    if len(attributes) > NARROW and next(lines, (0, ""))[1].startswith("{"):
        # Found categories are coded from dense rows. These kinds can stay sparse, and mean the same in either form.
        for column, attribute in enumerate(attributes):
            if attribute.is_flag and loose(attribute.name) not in LABEL_NAMES:
                kinds[column] = "number"
            elif attribute.values and len(attribute.values) < MAX_CATEGORIES:
                categories[column] = list(attribute.values)
    return Table("arff", len(names), names, partial(_blocks, source), source.size, kinds=kinds, categories=categories)


def numbered_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Those that are not empty, with their numbers."""
    for lines in source.lines():
        for number, line in enumerate(lines.text.decode().split("\n"), lines.first):
            if line := without_comment(line):
                yield number, line


def _blocks(source: Source) -> Iterator[ArrowBlock]:
    lines, n_rows = numbered_lines(source), 0
    attributes = read_header(lines)
    for batch in batches(lines, rows_per_chunk(4 * len(attributes))):
        n_rows += len(batch)
        check_dense(n_rows, len(attributes), source.size, source.max_bytes)
        numbers = [number for number, _ in batch]
        rows = [_words(number, line, attributes) for number, line in batch]
        columns = map(partial(as_column, numbers), attributes, zip(*rows, strict=True))
        yield ArrowBlock(list(columns), placing(numbers, "line"))


def batches(lines: Iterator[tuple[int, str]], n_rows: int) -> Iterator[list[tuple[int, str]]]:
    return iter(lambda: list(_batch(lines, n_rows)), [])


def _batch(lines: Iterator[tuple[int, str]], n_rows: int) -> Iterator[tuple[int, str]]:
    size = 0
    for number, line in islice(lines, n_rows):
        yield number, line
        if (size := size + len(line)) > BLOCK_CHARACTERS:
            return


def _words(number: int, line: str, attributes: list[Attribute]) -> list[str | None]:
    """One for each attribute; None where a sparse row leaves it out."""
    if line.endswith("}") and _WEIGHT.search(line):
        raise InvalidInput(f"In line {number}: the row has a weight in braces. Make it an attribute, for `weight`.")
    if line.startswith("{"):
        return list(map(sparse_words(number, line, len(attributes)).get, range(len(attributes))))
    cells = split_cells(line)
    words = cells if len(cells) == len(attributes) else split_words(line)
    if len(words) != len(attributes):
        raise InvalidInput(f"In line {number}: there are {len(cells)} values, and {len(attributes)} attributes.")
    return [*words]


def sparse_words(number: int, line: str, width: int) -> dict[int, str]:
    if not line.endswith("}"):
        raise InvalidInput(f"In line {number}: a brace is opened and not closed.")
    words: dict[int, str] = {}
    for cell in filter(None, split_cells(line[1:-1])):
        pair = _PAIR.fullmatch(cell)
        if not pair or int(pair[1]) >= width or int(pair[1]) in words:
            raise InvalidInput(
                f"In line {number}: {quoted(cell)} is not a new index from 0 to {width - 1} and a value."
            )
        words[int(pair[1])] = pair[2]
    return words


def as_column(numbers: list[int], attribute: Attribute, words: Sequence[str | None]) -> pa.Array:
    cells = {}
    for word in dict.fromkeys(words):
        try:
            cells[word] = attribute.omitted if word is None else attribute.cell(word)
        except ValueError as error:
            line = numbers[words.index(word)]
            raise InvalidInput(f"In line {line}, {column_title(attribute.name)}: {error}") from None
    return pa.array([cells[word] for word in words], pa.string())
