"""The generated examples as files."""

from pathlib import Path

from kmdr_service.errors import InvalidInput
from kmdr_service.examples.customers import TABLE_FILES, customers_csv
from kmdr_service.examples.rings import EXAMPLE_FILES, example_csv


def write_examples(folder: Path, *, table: bool = False) -> list[Path]:
    """Write the rings, or the `table` of customers, into `folder`, unless that would replace other data."""
    names, make = (TABLE_FILES, customers_csv) if table else (EXAMPLE_FILES, example_csv)
    contents = {folder / name: make(name) for name in names}
    for path, content in contents.items():
        if path.exists() and (path.stat().st_size != len(content) or path.read_bytes() != content):
            raise InvalidInput(f"{path} exists and holds other data; name another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
    return list(contents)
