"""Excel's .xlsx workbooks: one sheet becomes a temporary CSV file, and is read as such."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats.limits import (
    MAX_WORKBOOK_BYTES,
    MAX_WORKBOOK_MEMORY,
    MAX_WORKBOOK_SECONDS,
    check_unpacked,
    size_text,
)
from kmdr_service.formats.readers import Request
from kmdr_service.formats.source import Source
from kmdr_service.formats.tables.cells import listed, quoted
from kmdr_service.formats.tables.table import Table

STAGE = "binary"
_SUMMARY_FACTOR = 20
_TOO_LARGE = "Remove stray cells far from the table, or save the sheet as CSV."


def is_own(request: Request) -> bool:
    return any(member.filename == "xl/workbook.xml" for member in request.source.members or [])


def read(request: Request) -> Table:
    from kmdr_service.formats.text.delimited import open_delimited

    source, options = request.source, request.options
    check_unpacked(sum(member.file_size for member in source.members or []), source.size, source.max_bytes)
    folder = Path(tempfile.mkdtemp(prefix="kmdr-workbook-"))
    try:
        number, warnings = _choose_sheet(_convert(source, folder, options.sheet), options.sheet)
        sheet = replace(source, path=folder / f"{number}.csv", encoding="utf-8")
        table = open_delimited(replace(request, source=sheet), ",", unit="row")
    except BaseException:
        shutil.rmtree(folder)
        raise
    weakref.finalize(sheet, shutil.rmtree, folder, ignore_errors=True)
    return replace(table, format="xlsx", warnings=warnings + table.warnings)


def _convert(source: Source, folder: Path, wanted: str | None) -> Any:
    max_bytes = min(source.max_bytes, MAX_WORKBOOK_BYTES)
    program = Path(__file__).with_name("to_csv.py")
    arguments = [program, source.path, folder, MAX_WORKBOOK_MEMORY, max_bytes]
    arguments += [] if wanted is None else [wanted[:100].replace("\0", "")]
    try:
        done = subprocess.run(
            [sys.executable, "-P", *map(str, arguments)],
            env=os.environ | {"RUST_BACKTRACE": "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=MAX_WORKBOOK_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise LimitExceeded(f"The workbook takes over {MAX_WORKBOOK_SECONDS} s to read. {_TOO_LARGE}") from None
    if done.returncode == 0:
        return json.loads(done.stdout)
    complaint = done.stderr.decode(errors="replace").strip()
    last_line = complaint.rpartition("\n")[2]
    if any(words in complaint for words in ("memory allocation", "MemoryError", "Cell limit exceeded")):
        raise LimitExceeded(
            f"The workbook needs more memory than the limit of {size_text(MAX_WORKBOOK_MEMORY)}. {_TOO_LARGE}"
        )
    if "File too large" in last_line:
        raise LimitExceeded(f"As text, a sheet is larger than the limit of {size_text(max_bytes)}. {_TOO_LARGE}")
    if last_line.startswith(("OSError: [Errno", "ModuleNotFoundError", "ImportError")):  # no fault of the file
        raise OSError(f"Cannot convert the workbook: {last_line}")
    raise InvalidInput(
        f"The workbook is damaged or cut short, and cannot be read: {last_line.rpartition('Error: ')[2][:200]}"
    )


def _choose_sheet(converted: Any, wanted: str | None) -> tuple[int, list[str]]:
    if wanted is not None and not converted["found"]:
        raise InvalidInput(f"The workbook has no sheet {quoted(wanted)}. It has {listed(converted['names'])}.")
    n_rows = dict(converted["written"])
    filled = list(n_rows)
    # A table far shorter than another is a summary of it, or a legend.
    tables = [name for name in filled if n_rows[name] * _SUMMARY_FACTOR >= max(n_rows.values())]
    if not tables:
        raise InvalidInput("The file has no rows of data.")
    if len(tables) > 1:
        raise InvalidInput(f"The workbook has tables on the sheets {listed(tables)}. Name one in the option `sheet`.")
    note = f"The sheet {quoted(tables[0])} is read; the option `sheet` names another."
    return filled.index(tables[0]), [note] if len(filled) > 1 else []
