"""The first reading of a training table, which counts what its columns hold.

Most columns are numbers, and one quick pass shows it. Only the others are read once more, as text.
"""

import math
from collections import Counter, defaultdict

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.errors import LimitExceeded
from kmdr_service.formats.limits import MAX_CATEGORIES, MAX_COUNTED, MAX_COUNTED_IN_ALL
from kmdr_service.formats.options import ColumnOptions
from kmdr_service.formats.tables.cells import is_id_name, quoted
from kmdr_service.formats.tables.chunking import label_decimal
from kmdr_service.formats.tables.faults import Cell, Fault
from kmdr_service.formats.tables.labels import Labels
from kmdr_service.formats.tables.levels import category
from kmdr_service.formats.tables.numbers import Blanks, parse_number, unit_of
from kmdr_service.formats.tables.profile import Profile
from kmdr_service.formats.tables.roles import Roles
from kmdr_service.formats.tables.table import Block, Table, cell_text

_HEAD_ROWS = 1000  # in which a column of row numbers shows itself
_GIVEN = {"numeric": "number", "date": "date", "id": "identifier", "text": "text", "categorical": "categorical"}


class Survey:
    def __init__(self, table: Table, roles: Roles, options: ColumnOptions, decimal: str | None) -> None:
        self.table, self.roles, self.decimal, self._marks = table, roles, decimal, Blanks(options.blank)
        features = set(roles.features)
        # The kind that the format or an option gives a column.
        self.given: dict[int, str] = {column: kind for column, kind in table.kinds.items() if column in features}
        self.given |= dict.fromkeys(features.intersection(table.categories), "categorical")
        self.given |= {
            column: _GIVEN[option]
            for column, option in roles.given.items()
            if column is not None and column in features
        }
        self.labels = None
        self.label_doubts: list[Fault] = []  # which matter only if the labels turn out to be amounts
        if roles.label is not None:
            amounts = False if options.strict or roles.given.get(roles.label) == "categorical" else None
            mark, self.label_doubts = label_decimal(table, roles.label, decimal)
            self.labels = Labels(roles.label, table.name(roles.label), amounts=amounts, decimal=mark)
        self.n_rows = 0
        self.numeric = [column for column in roles.features if self.given.get(column, "number") == "number"]
        self.blanks: Counter[int] = Counter()
        self.words: Counter[int] = Counter()  # in the columns that are given as text
        self.units: dict[int, dict[str, Cell]] = defaultdict(dict)  # the first amount in each unit
        self.first_blank: dict[int, Cell] = {}
        self.first_odd: dict[int, Cell] = {}  # that is no plain number
        self.categories: dict[int, set[str]] = {
            column: set(map(category, table.categories.get(column, ())))
            for column, kind in self.given.items()
            if kind == "categorical"
        }
        self.head_columns, self.head = self.numeric, np.empty((0, 0))  # the first block's numbers
        self._id_heads: dict[int, list[float]] = {
            column: [] for column in (self.numeric if table.names else []) if _may_be_id(table.name(column))
        }
        for block in table.blocks():
            self._add(block)
        self.profiles = self._profiles()

    def counts_rows(self, column: int) -> bool:
        """Whether a column of numbers is named like an identifier, and holds whole numbers that hardly repeat."""
        head = self._id_heads.get(column, [])
        if not is_id_name(self.table.name(column)):  # "userid" may be one, but so ends "paid"
            return len(head) >= 10 and bool((np.diff(head) == 1).all())
        return len(head) >= 3 and all(map(float.is_integer, head)) and len(set(head)) > 0.9 * len(head)

    def _add(self, block: Block) -> None:
        if self.labels:
            self.labels.survey(block)
        if self.numeric:
            self._add_numbers(block)
        for column, head in self._id_heads.items():
            if len(head) < _HEAD_ROWS:
                head += block.numbers([column])[: _HEAD_ROWS - len(head), 0].astype(np.float64).tolist()
        for column, kind in self.given.items():
            if kind in ("identifier", "text", "categorical"):
                self._add_texts(block, column)
        if (group := self.roles.named_by("group")) is not None:
            self._add_texts(block, group)
        self.n_rows += block.n_rows

    def _add_numbers(self, block: Block) -> None:
        values = block.numbers(self.numeric)
        if self.n_rows == 0:
            self.head = values[:_HEAD_ROWS].astype(np.float64)
        plain = np.isfinite(values)
        if self._marks.numbers:
            plain &= ~np.isin(values, self._marks.numbers)
        if not plain.all():
            odd = {self.numeric[at]: np.flatnonzero(~plain[:, at]) for at in np.flatnonzero(~plain.all(axis=0))}
            others = {column for column, rows in odd.items() if not self._add_odd(block, column, rows)}
            self.numeric = [column for column in self.numeric if column not in others]

    def _add_odd(self, block: Block, column: int, rows: Array) -> bool:
        """Returns whether these cells are all blanks and amounts."""
        texts, codes = block.texts(column, rows)
        self.first_odd.setdefault(column, Cell(self.n_rows + int(rows[0]), texts[codes[0]]))
        is_blank = np.zeros(len(texts), bool)
        for code, text in enumerate(texts):
            if text in self._marks or (number := parse_number(text, self.decimal)) in self._marks.numbers:
                is_blank[code] = True
            elif not math.isfinite(number):
                return False
            elif (unit := unit_of(text)) not in self.units[column]:
                self.units[column][unit] = Cell(self.n_rows + int(rows[(codes == code).argmax()]), text)
        if len(blanks := rows[is_blank[codes]]) and column not in self.first_blank:
            self.first_blank[column] = Cell(self.n_rows + int(blanks[0]), cell_text(block, blanks[0], column))
        self.blanks[column] += len(blanks)
        return True

    def _add_texts(self, block: Block, column: int) -> None:
        texts, codes = block.texts(column)
        self.blanks[column] += int(np.array([not text for text in texts])[codes].sum())
        if self.given.get(column) == "text":
            self.words[column] += int(np.array([len(text.split()) for text in texts])[codes].sum())
        if column in self.categories:
            self.categories[column].update(map(category, texts))
            if len(self.categories[column]) > MAX_CATEGORIES:
                raise LimitExceeded(
                    f"The categorical column {quoted(self.table.name(column))} has more values than the limit of "
                    f"{MAX_CATEGORIES:,}. If it identifies rows, put it in the option `id` or `drop`."
                )

    def _profiles(self) -> dict[int, Profile]:
        if not self.is_plain:
            likely = self.table.likely_categories.intersection(self.numeric).difference(self.given)
            self.given |= dict.fromkeys(likely, "category")
            self.numeric = [column for column in self.numeric if column not in likely]
        done = {*self.numeric, *(c for c, kind in self.given.items() if kind in ("identifier", "text", "categorical"))}
        columns = [column for column in self.roles.features if column not in done]
        most = min(MAX_COUNTED, MAX_COUNTED_IN_ALL // max(1, len(columns)))
        profiles = {
            column: Profile(
                column, self.n_rows, most, self._marks, self.decimal, dates_first=self.given.get(column) == "date"
            )
            for column in columns
        }
        first_row = 0
        for block in self.table.blocks() if profiles else ():
            for profile in profiles.values():
                profile.add(block, first_row)
            first_row += block.n_rows
        return profiles

    @property
    def is_plain(self) -> bool:
        """Whether all features are plain numbers, or named by `categorical`. Such a table is taken as it stands."""
        return not self.first_odd and not self.table.kinds and "date" not in self.given.values()


def _may_be_id(name: str) -> bool:
    return is_id_name(name) or name.strip().lower().endswith("id")
