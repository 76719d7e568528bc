"""Excel's .xlsx workbooks. A sheet is held in memory whole, so its extent is checked first."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO
from xml.parsers import expat

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.data.cells import NameIndex, as_text, listed, looks_like_number, quoted
from kmdr_service.formats.data.layout import Row, find_layout
from kmdr_service.formats.data.limits import MAX_SHEET_CELLS, MAX_WORKBOOK_BYTES, check_unpacked
from kmdr_service.formats.data.options import ColumnOptions
from kmdr_service.formats.data.source import ZIP_ERRORS, Source, refusing
from kmdr_service.formats.data.table import Table
from kmdr_service.formats.data.text_cells import blocks_of_rows, first_rows, text_table

_ERRORS = (*ZIP_ERRORS, CalamineError, expat.ExpatError)
_REFERENCE = re.compile(r"([A-Za-z]{1,3})([0-9]{1,9})")


def open_workbook(source: Source, members: list[zipfile.ZipInfo], options: ColumnOptions, named: list[str]) -> Table:
    unpacked = sum(member.file_size for member in members)
    check_unpacked(unpacked, source.size, min(source.max_bytes, MAX_WORKBOOK_BYTES))
    with refusing("workbook", _ERRORS):
        with zipfile.ZipFile(source.path) as archive:
            for member in members:
                if member.filename.lower().endswith(".xml"):
                    with archive.open(member) as xml:
                        _Extent().check(xml)
        with source.path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
            sheet, warnings = _choose_sheet(workbook, options.sheet)
    layout = find_layout(first_rows(_rows(sheet)), options.header_line, named)
    layout.warnings.extend(warnings)
    blocks = list(blocks_of_rows(_rows(sheet), layout, "row"))
    return text_table("xlsx", layout, lambda: iter(blocks), unpacked, options)


class _Extent:
    """The reader allocates the whole rectangle of a sheet's values, however few of them there are."""

    def __init__(self) -> None:
        self.row = self.column = self.n_rows = self.n_columns = 0

    def check(self, xml: IO[bytes]) -> None:
        parser = expat.ParserCreate()
        parser.StartElementHandler = self._element
        parser.StartDoctypeDeclHandler = self._refuse_doctype
        while text := xml.read(1 << 20):
            parser.Parse(text)

    def _element(self, tag: str, attributes: dict[str, str]) -> None:
        tag = tag.rpartition(":")[2]
        if tag == "c":
            self.column += 1
            if "r" in attributes:
                self._move_to(attributes["r"])
        elif tag == "row":
            self.row, self.column = int(attributes.get("r", self.row + 1)), 0
        elif tag in ("v", "is"):
            self.n_rows, self.n_columns = max(self.n_rows, self.row), max(self.n_columns, self.column)
            if self.n_rows * self.n_columns > MAX_SHEET_CELLS:
                raise LimitExceeded(
                    f"A sheet reaches to row {self.n_rows:,} and column {self.n_columns:,}, and the limit is "
                    f"{MAX_SHEET_CELLS:,} cells. Remove stray cells, or save the sheet as CSV."
                )

    def _move_to(self, reference: str) -> None:
        match = _REFERENCE.fullmatch(reference)
        if not match:
            raise ValueError(f"{quoted(reference)} is not the address of a cell")
        self.row, self.column = int(match[2]), 0
        for letter in match[1].upper():
            self.column = self.column * 26 + ord(letter) - ord("A") + 1

    def _refuse_doctype(self, *declaration: object) -> None:
        raise ValueError("it declares a document type")


def _choose_sheet(workbook: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet, list[str]]:
    sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if wanted is not None:
        numbers = [str(number + 1) for number in range(len(names))]
        found = NameIndex(names).matches(wanted) or NameIndex(numbers).matches(wanted)
        if not found:
            raise InvalidInput(f"The workbook has no sheet {quoted(wanted)}. It has {listed(names)}.")
        return workbook.get_sheet_by_name(names[found[0]]), []
    names = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(names) == 1:
        return workbook.get_sheet_by_name(names[0]), []
    heads = {name: first_rows(_rows(workbook.get_sheet_by_name(name))) for name in names}
    filled = [name for name in names if heads[name]]
    tables = [name for name in filled if _holds_numbers(heads[name])] or filled
    if not tables:
        raise InvalidInput("The file has no rows of data.")
    if len(tables) > 1:
        raise InvalidInput(f"The workbook has tables on the sheets {listed(tables)}. Name one in the option `sheet`.")
    note = f"The sheet {quoted(tables[0])} is read; the option `sheet` names another."
    return workbook.get_sheet_by_name(tables[0]), [note] if len(filled) > 1 else []


def _holds_numbers(rows: list[Row]) -> bool:
    return sum(row.n_filled > 1 and any(map(looks_like_number, row.cells)) for row in rows) * 2 > len(rows)


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    """The rows that are not empty, as text."""
    if sheet.start is None:
        return
    for number, values in enumerate(sheet.iter_rows(), 1):
        cells = [repr(value).removesuffix(".0") if type(value) is float else as_text(value) for value in values]
        if any(cells):
            yield Row(number, cells)
