"""CSV, TSV and other delimited text."""

import re

from kmdr_service.formats.readers import Request
from kmdr_service.formats.tables.cells import loose
from kmdr_service.formats.tables.table import Table
from kmdr_service.formats.text.separator import find_separator, is_cut_evenly

STAGE = "last"


def is_own(request: Request) -> bool:
    return not re.match(rb'\s*([{\[]\s*[{\["]|<[?!]|<html)', request.head.text)


def read(request: Request) -> Table:
    from kmdr_service.formats.text.delimited import open_delimited

    options = request.options
    return open_delimited(
        request, options.separator or _of_texts(request) or find_separator(request.head, options.decimal)
    )


def _of_texts(request: Request) -> str | None:
    """In a file of one text column, spaces and marks belong to the texts. This separator leaves them whole."""
    texts = request.inputs.columns.texts if request.inputs else request.options.text
    header = request.head.text.lstrip().partition(b"\n")[0].strip().strip(b'"').decode(errors="replace")
    if loose(header) not in map(loose, texts) and not _is_bare_texts(request):
        return None
    return "," if b"\t" in request.head.text else "\t"


def _is_bare_texts(request: Request) -> bool:
    """For a model of one text column: lines without a header, which no separator cuts into a table."""
    if not request.inputs or request.options.header_line != 0 or request.options.named_columns:
        return False
    columns = request.inputs.columns
    return len(columns.names or []) == len(columns.texts) == 1 and not is_cut_evenly(request.head)
