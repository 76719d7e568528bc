"""The sizes past which a data file is refused."""

from kmdr_service.errors import LimitExceeded

DEFAULT_MAX_BYTES = 128 << 30
MAX_LINE = 16 << 20  # characters
MAX_COLUMNS = 50_000  # of a table in text, a workbook or Parquet
MAX_FEATURES = 1 << 22
MAX_CATEGORIES = 1000  # of one column that the option `categorical` names
MAX_LEVELS = 10_000  # the commonest values of a found category, which get a code
MAX_COUNTED = 50_000  # different values of a text column; with more it is an identifier
MAX_COUNTED_IN_ALL = 2_000_000  # shared by a table's text columns
MAX_LABEL_LENGTH = 256
MAX_WORKBOOK_BYTES = 256 << 20  # of a sheet, as text
MAX_WORKBOOK_MEMORY = 800_000_000  # enough for about 10 million cells
MAX_WORKBOOK_SECONDS = 120
CHUNK_CELLS = 1 << 20

# Real data packs by a factor of 3 to 100. Judging by the factor stops a bomb long before it reaches `max_bytes`.
_FREE_UNPACKED_BYTES, _MAX_UNPACKING = 256 << 20, 200
_FREE_DENSE_BYTES, _MAX_DENSIFYING = 1 << 30, 1000


def size_text(n_bytes: float) -> str:
    for unit, size in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= size:
            return f"{n_bytes / size:,.1f}".removesuffix(".0") + f" {unit}"
    return f"{n_bytes:.0f} bytes"


def check_unpacked(unpacked: int, packed: int, max_bytes: int) -> None:
    if unpacked > max_bytes:
        raise LimitExceeded(f"Unpacked, the data is larger than the limit of {size_text(max_bytes)}.")
    if unpacked > max(_FREE_UNPACKED_BYTES, _MAX_UNPACKING * packed):
        raise LimitExceeded(
            f"The file unpacks to more than {size_text(_FREE_UNPACKED_BYTES)} and to more than {_MAX_UNPACKING} times "
            "its size, which is past the limit. If it is real data, save it without compression."
        )


def check_dense(n_rows: int, n_features: int, stored_bytes: int, max_bytes: int) -> None:
    """A small sparse or categorical file can stand for a huge array."""
    needed = 4 * n_rows * n_features
    limit = min(max_bytes, max(_FREE_DENSE_BYTES, _MAX_DENSIFYING * stored_bytes))
    if needed > limit:
        raise LimitExceeded(
            f"{n_rows:,} rows of {n_features:,} features need {size_text(needed)} as a dense array, and the limit "
            f"for this file is {size_text(limit)}. Use fewer rows or features."
        )
    if n_features > MAX_FEATURES:
        raise LimitExceeded(f"The data has {n_features:,} features, and the limit is {MAX_FEATURES:,}.")


def check_columns(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise LimitExceeded(
            f"The table has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Save wider data as .npz or LIBSVM text."
        )


def rows_per_chunk(width: int) -> int:
    return max(1, CHUNK_CELLS // max(1, width))
