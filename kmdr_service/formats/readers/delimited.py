"""CSV, TSV and other delimited text."""

import re

from kmdr_service.formats.readers import Request
from kmdr_service.formats.tables.cells import loose
from kmdr_service.formats.tables.table import Table
from kmdr_service.formats.text.separator import find_separator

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
    """Under a header of one text column, spaces and marks belong to the texts. This separator leaves them whole."""
    texts = request.inputs.columns.texts if request.inputs else request.options.text
    header = request.head.text.lstrip().partition(b"\n")[0].strip().strip(b'"').decode(errors="replace")
    if loose(header) not in map(loose, texts):
        return None
    return "," if b"\t" in request.head.text else "\t"
