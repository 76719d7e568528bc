"""What `kmdr predict` writes: a table, or bare lines without a header."""

from collections.abc import Iterable
from pathlib import Path

from kmdr_service.cli.output_file import binary_output
from kmdr_service.errors import InvalidInput
from kmdr_service.formats.prediction_table import Part, bare_lines, csv_blocks, write_parquet

_PARQUET = (".parquet", ".pq")
_NOT_WRITTEN = (".xlsx", ".xls", ".ods", ".json", ".feather", ".npy", ".npz", ".gz", ".bz2", ".xz", ".zip")


def check_table_name(path: Path | None) -> None:
    if _suffix(path) in _NOT_WRITTEN:
        raise InvalidInput(f"-o {path}: a table is written as .csv, .tsv or .parquet")


def write_predictions(parts: Iterable[Part], path: Path | None, *, is_table: bool) -> None:
    """To stdout without a path. Text is UTF-8 in every locale."""
    suffix = _suffix(path)
    with binary_output(path) as output:
        if not is_table:
            output.writelines(bare_lines(part, for_spreadsheet=suffix in (".csv", ".tsv")) for part in parts)
        elif suffix in _PARQUET:
            write_parquet(parts, output)
        else:
            output.writelines(csv_blocks(parts, "\t" if suffix == ".tsv" else ","))
        output.flush()


def _suffix(path: Path | None) -> str:
    return path.suffix.lower() if path else ""
