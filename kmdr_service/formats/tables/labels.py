"""One type for a file's labels: integers if all are, else floats if all are numbers, else text."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kmdr_service.arrays import Array
from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.limits import MAX_LABEL_LENGTH
from kmdr_service.formats.tables.cells import ERROR_VALUE, is_missing, looks_like_number, loose, quoted
from kmdr_service.formats.tables.numbers import Blanks, parse_number
from kmdr_service.formats.tables.table import Block, Table, cell_place, column_title

_SEVERAL = re.compile(r"[-+]?[0-9.]+(, ?[-+]?[0-9.]+)+")
_LONG_INTEGER = re.compile(r"\+?(-?[0-9]{16,})(\.0*)?")
_SPELLINGS_KEPT = 2000
LABELS_IGNORED = "Some labels are missing, so all of them are ignored."
AMOUNTS = "read as amounts"  # the note on a label column, by which prediction knows it


class MissingLabel(InvalidInput):
    """Training needs every label; prediction does without."""


class Labels:
    """`survey` every block, then `settle`, then `read` the blocks."""

    def __init__(
        self, column: int, name: str | None, *, amounts: bool | None = False, decimal: str | None = None
    ) -> None:
        """`amounts` says whether labels like $1,200 are numbers; None if they are where there are many.

        `decimal` is their mark, in a table whose features show none.
        """
        self._decimal = decimal
        self._column, self.name = column, name
        self._dtypes: set[type[np.generic]] = set()
        self._has_numbers, self.are_amounts = False, amounts
        self._values: set[str] = set()  # the first different texts
        self._n_rows = 0
        # The place and value of the first label of a kind.
        self._empty = self._missing = self._word = ""
        self._spellings: dict[str, set[str]] = {}

    def survey(self, block: Block) -> None:
        self._n_rows += block.n_rows
        values = block.numeric_labels(self._column)
        if values is None:
            self._survey_text(block)
        else:
            self._has_numbers = True
            self._dtypes.add(_smallest_kind(values))

    def settle(self, *, may_mix: bool) -> list[str]:
        """Returns warnings."""
        self.are_amounts = bool(self._values) and (self.are_amounts or (self.are_amounts is None and self._are_many))
        if missing := self._empty or ((self.are_amounts or not self._word) and self._missing):
            cure = "set the option `skip_unlabelled`" if self.name else "remove the row"
            raise MissingLabel(f"{missing} stands where a label should be. Fill it in, or {cure}.")
        if self.are_amounts:
            return []
        warnings = []
        if self._word and self._has_numbers:
            mixed = f"{self._word} is text, while other labels are numbers."
            if not may_mix:
                raise InvalidInput(f"{mixed} Correct the label.")
            warnings.append(f"{mixed} All labels are read as text.")
        if self._missing:
            warnings.append(f"{self._missing} may stand for a missing label, and is read as a class.")
        for spellings in self._spellings.values():
            if len(spellings) > 1:
                first, second = sorted(spellings)[:2]
                warnings.append(f"The labels {quoted(first)} and {quoted(second)} are read as different classes.")
                break
        return warnings

    @property
    def are_identifiers(self) -> bool:
        """Whether the labels are text that is mostly distinct, and so no classes."""
        is_distinct = len(self._values) * 2 > self._n_rows or len(self._values) > _SPELLINGS_KEPT
        return bool(self._word) and not self.are_amounts and self._are_many and is_distinct

    @property
    def _are_many(self) -> bool:
        return len(self._values) > 20

    def read(self, block: Block) -> Array:
        if self.are_amounts:
            texts, codes = block.texts(self._column)
            amounts: Array = np.array([self._amount(block, text) for text in texts])[codes]
            return amounts
        if np.str_ in self._dtypes:
            texts, codes = block.texts(self._column)
            texts = [whole[1] if (whole := _LONG_INTEGER.fullmatch(text)) else text for text in texts]
            self._check_length(block, texts, codes)
            labels: Array = np.array(texts, dtype=np.str_)[codes]
            return labels
        values = block.numeric_labels(self._column)
        if values is None:
            raise InvalidInput("The file changed while it was being read.")
        widest = next(dtype for dtype in (np.float64, np.uint64, np.int64, np.bool_) if dtype in self._dtypes)
        return values.astype(widest)

    def _survey_text(self, block: Block) -> None:
        self._dtypes.add(np.str_)
        texts, codes = block.texts(self._column)
        self._check_length(block, texts, codes)
        for code, text in enumerate(texts):
            if len(self._values) <= _SPELLINGS_KEPT:
                self._values.add(text)
            if self.are_amounts is not False and not is_missing(text):
                is_amount = math.isfinite(self._amount(block, text)) and not text.isalpha()
                self.are_amounts = self.are_amounts if is_amount else False
            if not text:
                self._empty = self._empty or f"{self._where(block, codes, code)}: an empty cell"
            elif is_missing(text) or ERROR_VALUE.fullmatch(text):
                self._missing = self._missing or f"{self._where(block, codes, code)}: {quoted(text)}"
            elif _SEVERAL.fullmatch(text) and math.isnan(parse_number(text, block.decimal)):
                raise InvalidInput(
                    f"{self._where(block, codes, code)}: {quoted(text)} is several labels, and multi-label data is not "
                    "supported." + (" If it is one number, set the option `decimal`." if self.name else "")
                )
            elif looks_like_number(text) and not text.isalpha():
                self._has_numbers = True
            else:
                self._word = self._word or f"{self._where(block, codes, code)}: {quoted(text)}"
                if len(self._spellings) < _SPELLINGS_KEPT:
                    self._spellings.setdefault(loose(text).rstrip("."), set()).add(text)

    def _amount(self, block: Block, text: str) -> float:
        return parse_number(text, block.decimal or self._decimal)

    def _check_length(self, block: Block, texts: list[str], codes: Array) -> None:
        longest = max(texts, key=len)
        if len(longest) > MAX_LABEL_LENGTH:
            raise LimitExceeded(
                f"{self._where(block, codes, texts.index(longest))}: the label {quoted(longest)} is longer than the "
                f"limit of {MAX_LABEL_LENGTH} characters."
                + " The option `label` names another column, and `no_label` none."
                * bool(self.name)
            )

    def _where(self, block: Block, codes: Array, code: int) -> str:
        row = int((codes == code).argmax())
        return cell_place(block, row, self.name) if self.name else f"In {block.place(row)}"


def labelled_rows(table: Table, column: int, blanks: Blanks) -> Table:
    """The table without the rows whose label is blank, and with a warning that counts them."""

    def has_label(block: Block) -> Array:
        texts, codes = block.texts(column)
        is_blank = [text in blanks or parse_number(text, None) in blanks.numbers for text in texts]
        has: Array = ~np.array(is_blank)[codes]
        return has

    def blocks() -> Iterator[Block]:
        for block in table.blocks():
            if len(rows := np.flatnonzero(has_label(block))):
                yield block.take(rows)

    n_rows = n_skipped = 0
    for block in table.blocks():
        n_rows, n_skipped = n_rows + block.n_rows, n_skipped + int((~has_label(block)).sum())
    if n_skipped == 0:
        return table
    if n_skipped == n_rows:
        raise InvalidInput(
            f"No row has a label in {column_title(table.name(column))}. The option `label` sets another."
        )
    note = f"Rows without a label are left out: {n_skipped:,} of {n_rows:,}."
    return replace(table, blocks=blocks, warnings=[*table.warnings, note])


def _smallest_kind(values: Array) -> type[np.generic]:
    if values.dtype.kind == "b":
        return np.bool_
    if values.dtype.kind == "f":
        whole = float(np.abs(values).max()) <= 2**53 and np.array_equal(values, np.rint(values))
        return np.int64 if whole else np.float64
    return np.uint64 if int(values.max()) >= 2**63 else np.int64
