"""A Parquet file, or a folder of them as Spark, Dask and DuckDB write it."""

import re

from kmdr_service.formats.readers import Request
from kmdr_service.formats.tables.table import Table

STAGE = "binary"


def is_own(request: Request) -> bool:
    # A control character follows, which tells it from a header such as PAR1,PAR2.
    return request.source.path.is_dir() or re.match(rb"PAR1[^ -~\t\r\n]", request.source.signature) is not None


def read(request: Request) -> Table:
    from kmdr_service.formats.readers.parquet.parts import open_parquet

    return open_parquet(request.source)
