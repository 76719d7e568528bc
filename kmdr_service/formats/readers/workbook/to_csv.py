"""A program that writes a workbook's sheets as CSV files, one line for each row.

    python to_csv.py WORKBOOK FOLDER MAX_MEMORY MAX_BYTES [SHEET]

The library that reads workbooks holds a sheet's whole rectangle in memory and aborts if it cannot, so a small file
with one far cell would end the process. Hence a process of its own, with limits, which imports nothing of the package.
It prints JSON: the names of all sheets, and of those written as 0.csv, 1.csv ..., with the rows of their tables.
"""

import csv
import json
import re
import sys
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

_ERROR_TYPE = re.compile(rb"""( t=["'])e(?=["'][^<>]*+>)""")


def with_errors_as_text(path: str, folder: Path) -> str | Path:
    """The library reads #DIV/0! as an empty cell, which would pass for a blank. So a copy declares such cells text."""
    with zipfile.ZipFile(path) as book:
        sheets = {name for name in book.namelist() if "worksheets/" in name and name.endswith(".xml")}
        if not any(_ERROR_TYPE.search(piece) for name in sheets for piece in pieces(book, name)):
            return path
        with zipfile.ZipFile(folder / "copy", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
            for name in book.namelist():
                with copy.open(name, "w", force_zip64=True) as member:
                    for piece in pieces(book, name):
                        member.write(_ERROR_TYPE.sub(rb"\1str", piece) if name in sheets else piece)
    return folder / "copy"


def pieces(book: zipfile.ZipFile, name: str) -> Iterator[bytes]:
    """Of a member, each ending with a whole tag."""
    rest = b""
    with book.open(name) as member:
        while read := member.read(1 << 20):
            piece, mark, rest = (rest + read).rpartition(b">")
            yield piece + mark
    yield rest


def write_sheet(sheet: CalamineSheet, path: Path) -> int:
    """Returns how many of its rows hold numbers beside other cells, or 0 if most do not."""
    margin = [""] * (sheet.start[1] if sheet.start else 0)
    n_rows = n_with_numbers = 0
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for values in sheet.iter_rows():
            writer.writerow(margin + [as_cell(value) for value in values])
            if n_filled := len(values) - values.count(""):
                n_rows += 1
                n_with_numbers += n_filled > 1 and any(type(value) in (int, float) for value in values)
    return n_with_numbers if n_with_numbers * 2 > n_rows else 0


def as_cell(value: object) -> str:
    return repr(value).removesuffix(".0") if type(value) is float else " ".join(str(value).splitlines()).strip()


def convert(path: str, folder: Path, wanted: str | None) -> dict[str, object]:
    with open(with_errors_as_text(path, folder), "rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        sheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        names = [sheet.name for sheet in sheets]
        if wanted is None:
            chosen = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
        else:
            chosen = [name for name in names if name.strip().casefold() == wanted.strip().casefold()][:1]
            chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == wanted]
        written: list[tuple[str, int]] = []
        for name in chosen:
            sheet = workbook.get_sheet_by_name(name)
            if sheet.start is not None:
                written.append((name, write_sheet(sheet, folder / f"{len(written)}.csv")))
            del sheet
    return {"names": names, "found": bool(chosen), "written": written}


def main(path: str, folder: str, max_memory: str, max_bytes: str, wanted: str | None = None) -> None:
    if sys.platform != "win32":  # which has no such limits
        import resource

        limits = {resource.RLIMIT_AS: max_memory, resource.RLIMIT_FSIZE: max_bytes, resource.RLIMIT_CORE: "0"}
        for kind, limit in limits.items():
            with suppress(ValueError):  # a lower limit is in force
                resource.setrlimit(kind, (int(limit), int(limit)))
    print(json.dumps(convert(path, Path(folder), wanted)))


if __name__ == "__main__":
    main(*sys.argv[1:])
