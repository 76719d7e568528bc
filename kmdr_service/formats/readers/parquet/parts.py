"""The files of a Parquet table, and their batches of rows."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from kmdr_service.errors import InvalidInput
from kmdr_service.formats.limits import check_columns, check_dense, check_unpacked, rows_per_chunk
from kmdr_service.formats.source import Source, refusing
from kmdr_service.formats.tables.arrow_block import ArrowBlock, nested_columns, simplified
from kmdr_service.formats.tables.cells import listed, quoted
from kmdr_service.formats.tables.table import Table

_ERRORS = (pa.ArrowException, OSError, ValueError)
_INDEX_NAMES = ("__index_level_", "__null_dask_index__")


def open_parquet(source: Source) -> Table:
    parts = _parts(source.path)
    names: list[str] = []
    index: list[int] = []
    coded: list[int] = []
    nested = frozenset[int]()
    n_rows = packed = unpacked = 0
    for part in parts:
        with refusing("Parquet file", _ERRORS), _open(part) as file:
            found = [*file.schema_arrow.names, *_partitions(source.path, part, file)]
            if not names:
                names, index = found, _index_columns(file.schema_arrow)
                coded = [column for column, kind in enumerate(file.schema_arrow.types) if pa.types.is_dictionary(kind)]
                nested = nested_columns(file.schema_arrow.types)
            elif sorted(found) != sorted(names):
                raise InvalidInput(
                    f"{quoted(part.name)} has the columns {listed(found)}, "
                    f"and {quoted(parts[0].name)} has {listed(names)}."
                )
            n_rows += file.metadata.num_rows
            unpacked += sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        packed += part.stat().st_size
    check_columns(len(names))
    check_unpacked(unpacked, packed, source.max_bytes)
    check_dense(n_rows, len(names), packed, source.max_bytes)
    if len(set(names)) < len(names):
        raise InvalidInput(f"Two columns are named {quoted(Counter(names).most_common(1)[0][0])}. Rename one.")
    blocks = partial(_blocks, source.path, parts, names)
    names = [name.strip() for name in names]
    return Table("parquet", len(names), names, blocks, packed, index, likely_categories=frozenset(coded), nested=nested)


def _parts(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    parts = [
        part
        for part in path.rglob("*")
        if part.suffix.lower() in (".parquet", ".parq", ".pq", "")
        and part.is_file()
        and not any(name.startswith(("_", ".")) for name in part.relative_to(path).parts)
    ]
    if not parts:
        raise InvalidInput("The folder holds no Parquet files. Name a file, or a folder of Parquet files.")
    for part in parts:
        if not part.resolve().is_relative_to(path.resolve()):
            raise InvalidInput(f"{quoted(part.name)} is a link to a file outside the folder.")
    # Digits are padded so that part.10 follows part.9.
    return sorted(parts, key=lambda part: re.sub("[0-9]+", lambda digits: digits[0].zfill(20), str(part)))


def _open(part: Path) -> pq.ParquetFile:
    return pq.ParquetFile(part, buffer_size=1 << 16, pre_buffer=False)


def _partitions(folder: Path, part: Path, file: pq.ParquetFile) -> dict[str, str]:
    """A folder named key=value stands for a column that its files leave out."""
    pairs = (name.split("=", 1) for name in part.relative_to(folder).parts[:-1] if "=" in name)
    values = {unquote(key): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, value in pairs}
    return {key: value for key, value in values.items() if key not in file.schema_arrow.names}


def _index_columns(schema: pa.Schema) -> list[int]:
    described = json.loads((schema.metadata or {}).get(b"pandas", "{}"))
    index = described.get("index_columns") if isinstance(described, dict) else None
    index = index if isinstance(index, list) else []
    return [column for column, name in enumerate(schema.names) if name in index or name.startswith(_INDEX_NAMES)]


def _blocks(folder: Path, parts: list[Path], names: list[str]) -> Iterator[ArrowBlock]:
    for part in parts:
        with refusing("Parquet file", _ERRORS), _open(part) as file:
            partitions = _partitions(folder, part, file)
            within = "" if part == folder else f" of {quoted(str(part.relative_to(folder)))}"
            first = 1
            for batch in file.iter_batches(rows_per_chunk(len(names)), use_threads=False):
                columns = {
                    name: simplified(cells) for name, cells in zip(batch.schema.names, batch.columns, strict=True)
                }
                typed = frozenset(column for column, name in enumerate(names) if name in columns)
                columns |= {key: pa.repeat(value, batch.num_rows) for key, value in partitions.items()}
                if batch.num_rows:
                    yield ArrowBlock([columns[name] for name in names], partial(_place, first, within), typed=typed)
                first += batch.num_rows


def _place(first: int, within: str, row: int) -> str:
    return f"row {first + row}{within}"
