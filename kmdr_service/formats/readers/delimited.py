"""CSV, TSV and other delimited text."""

import re

from kmdr_service.formats.readers import Request
from kmdr_service.formats.tables.table import Table
from kmdr_service.formats.text.separator import find_separator

STAGE = "last"


def is_own(request: Request) -> bool:
    return not re.match(rb'\s*([{\[]\s*[{\["]|<[?!]|<html)', request.head.text)


def read(request: Request) -> Table:
    from kmdr_service.formats.text.delimited import open_delimited

    return open_delimited(request, request.options.separator or find_separator(request.head, request.options.decimal))
