"""Stored data sets of each version. tests/released also serves those of version 1."""

import json
import shutil

import numpy as np
import pytest

from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.errors import InvalidInput
from kmdr_service.formats import chunk_store
from kmdr_service.formats.chunk_store import FORMAT_VERSION, StoredDataset, write_dataset
from kmdr_service.formats.tables.in_memory import rows_for_model
from kmdr_service.model.inputs import Inputs
from tests.fixtures.make_dataset import folder_of
from tests.support.processes import ROOT


def test_version_1_opens_without_ids():
    folder = ROOT / "tests/fixtures/0.1.0/data-directory/datasets/data-21d908da1f062721"
    dataset = StoredDataset(folder)
    rows = dataset.rows_with_ids(0)
    np.testing.assert_array_equal(rows.X, np.load(folder / "0.X.npy"))
    assert (rows.ids, rows.groups, rows.order, rows.weights) == (None,) * 4
    assert dataset.columns.categories == {"site": ["east", "north", "south"]}


def test_version_3_opens_with_its_text_and_sparse_rows():
    dataset = StoredDataset(folder_of(3))
    dataset.verify()
    rows = dataset.rows_with_ids(0)
    cells = dataset.columns.cells(rows.X, rows.ids)
    assert cells[1:3] == [[None, "Lima", "L", "2021-03-15T12:00:00", ""], [45.5, "Oslo", "S", None, "Zoë's note"]]
    assert (dataset.n_features, dataset.moments.high[0], dataset.blanks[0]) == (7 + 2**18, 45.5, 1)
    # The hashing is part of the format.
    np.testing.assert_array_equal(rows_for_model(cells, Inputs(dataset.columns, 0, fills=True)).dense(), rows.X.dense())


def test_version_2_opens_whole():
    dataset = StoredDataset(folder_of(2))
    rows, columns = dataset.rows_with_ids(0), dataset.columns
    assert columns.names == ["age", "town", "size", "joined"]
    assert columns.cells(rows.X) == [
        [31, "Oslo", "S", "2021-03-14"],
        [None, "Lima", "L", "2021-03-15T12:00:00"],
        [45.5, "Oslo", "S", None],
        [28, "", "M", "2020-12-31"],
    ]
    assert rows.ids["ticket"].tolist() == ["007", "=A1", "Zoë", "T-4"]
    assert (rows.y.tolist(), rows.weights.tolist()) == (["high", "low"] * 2, [1, 2, 0.5, 1])
    assert rows.groups[0] == rows.groups[1] and len(set(rows.groups.tolist())) == 3
    assert rows.order.tolist() == [3, 1, 2, 4]
    assert [found.name for found in columns.found if found.blanks] == ["age", "town", "joined"]
    assert (dataset.moments.low[0], dataset.moments.high[0], dataset.class_counts.tolist()) == (28, 45.5, [2, 2])


def test_a_newer_version_is_refused(tmp_path):
    manifest = shutil.copytree(folder_of(FORMAT_VERSION), tmp_path / "set") / "dataset.json"
    manifest.write_text(json.dumps({"version": FORMAT_VERSION + 1}))
    with pytest.raises(InvalidInput, match="newer release"):
        StoredDataset(manifest.parent)


def test_ids_stay_with_their_rows_across_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_store, "CHUNK_BYTES", 1_000)
    numbers = np.arange(100.0).reshape(4, 25)
    given = [Chunk(part[:, None], ids={"id": np.array([f"r{it:.0f}" for it in part], object)}) for part in numbers]
    dataset = write_dataset(tmp_path / "set", given, Columns(names=["x"], ids=["id"]))
    assert dataset.n_chunks > 4 and dataset.n_rows == 100
    for index in range(dataset.n_chunks):
        rows = dataset.rows_with_ids(index, 1, 6)
        assert rows.ids["id"].tolist() == [f"r{it:.0f}" for it in rows.X[:, 0]]


@pytest.mark.parametrize("width", [4096, 4097])
def test_the_layout_of_the_statistics_of_wide_rows(tmp_path, width):
    """Too large for a fixture. A change here needs a new version of the format."""
    X = np.arange(width) + np.array([[-2.0], [2.0]])
    expected = np.column_stack([X.mean(axis=0), X.var(axis=0), X[0], X[1]])
    folder = write_dataset(tmp_path / "set", [Chunk(X)], Columns()).folder
    [entry] = json.loads((folder / "dataset.json").read_text())["chunks"]
    if width > 4096:
        assert entry["features"] is None
        np.testing.assert_array_equal(np.load(folder / "0.moments.npy"), expected, strict=True)
    else:
        assert entry["features"] == expected.T.tolist() and not (folder / "0.moments.npy").exists()
    np.testing.assert_array_equal(StoredDataset(folder).moments.table, expected.T)
