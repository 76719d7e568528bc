"""The last reading of a table, which gives its chunks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kmdr_service.arrays import Array, Floats
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.limits import check_dense
from kmdr_service.formats.tables.cells import quoted
from kmdr_service.formats.tables.faults import Fault, not_a_number
from kmdr_service.formats.tables.features import Features
from kmdr_service.formats.tables.labels import Labels
from kmdr_service.formats.tables.numbers import parse_number, unit_of
from kmdr_service.formats.tables.splitting import OrderColumn, read_groups
from kmdr_service.formats.tables.table import Block, Table, cell_place, cell_text


@dataclass(frozen=True)
class Chunking:
    table: Table
    features: Features
    places: Sequence[int]  # of the features in the table
    day_first: Mapping[str, bool | None]
    labels: Labels | None
    ids: Mapping[str, int]
    weight: int | None = None
    group: int | None = None
    order: OrderColumn | None = None

    def file(self, columns: Columns, n_rows: int, warnings: list[str], max_bytes: int) -> DataFile:
        check_dense(n_rows, self.features.width - columns.word_features, self.table.stored_bytes, max_bytes)
        file = DataFile(self.table.format, columns, n_rows, self.features.width, warnings, self.chunks)
        return replace(file, is_sparse=True, may_be_dense=False) if columns.texts else file

    def chunks(self) -> Iterator[Chunk]:
        for block in self.table.blocks():
            y = self.labels.read(block) if self.labels else None
            weights = None if self.weight is None else _weights(block, self.weight, self.table.name(self.weight))
            ids = {name: text_column(block, column) for name, column in self.ids.items()}
            groups = None if self.group is None else read_groups(block, self.group)
            order = self.order.read(block) if self.order else None
            rest = Chunk(np.empty((block.n_rows, 0)), y, weights, ids or None, groups, order)
            for rows, X in self.features.code(block, self.places, self.day_first):
                yield replace(rest[rows], X=X)


def text_column(block: Block, column: int) -> Array:
    texts, codes = block.texts(column)
    cells: Array = np.array(texts, object)[codes]
    return cells


def spelt_table(
    table: Table, columns: Sequence[int], decimal: str | None, *, thorough: bool, otherwise: str | None = None
) -> tuple[Table, str | None, list[Fault]]:
    """The table with its decimal mark: `decimal`, or what `columns` show, or in a case of doubt `otherwise`."""
    if table.is_array:
        return table, None, []
    from kmdr_service.formats.tables.decimal_mark import find_decimal, with_decimal  # arrays do without Arrow

    decimal, doubt = (decimal, None) if decimal else find_decimal(table, columns, thorough=thorough)
    if doubt:  # any mark will do to find the faults of the other columns
        decimal = otherwise or "."
    return with_decimal(table, decimal), decimal, [doubt] if doubt and not otherwise else []


def label_decimal(
    table: Table, column: int, decimal: str | None, otherwise: str | None = None
) -> tuple[str | None, list[Fault]]:
    """The mark of labels like $1,200, if the features show none. Only with a unit, since 2,4 may be two labels."""
    block = None if decimal or table.is_array else next(table.blocks(), None)
    if block is None or not any(map(unit_of, block.texts(column)[0][:20])):
        return None, []
    return spelt_table(table, [column], None, thorough=True, otherwise=otherwise)[1:]


def _weights(block: Block, column: int, name: str) -> Floats:
    weights = block.numbers([column])[:, 0].astype(np.float64)
    if len(odd := np.flatnonzero(np.isnan(weights))):
        texts, codes = block.texts(column, odd)
        weights[odd] = np.array([parse_number(text, block.decimal) for text in texts])[codes]
    if len(faulty := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        text, place = cell_text(block, faulty[0], column), cell_place(block, faulty[0], name)
        if weights[faulty[0]] < 0:
            raise InvalidInput(f"{place}: the weight {quoted(text)} is negative.")
        raise InvalidInput(f"{place}: {not_a_number(text, block.decimal)} Every row needs a weight.")
    return weights
