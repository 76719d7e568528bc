"""Weka's ARFF, dense or sparse."""

import re

from kmdr_service.formats.data_file import DataFile
from kmdr_service.formats.readers import Request
from kmdr_service.formats.tables.table import Table

STAGE = "text"


def is_own(request: Request) -> bool:
    return re.match(rb"(?:\s++|%.*+)*+@relation\s", request.head.text, re.IGNORECASE) is not None


def read(request: Request) -> Table | DataFile:
    from kmdr_service.formats.readers.arff.rows import open_arff
    from kmdr_service.formats.readers.arff.sparse import open_sparse

    table = open_arff(request.source)
    return open_sparse(table, request) or table
