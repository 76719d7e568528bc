"""The options `group` and `order`."""

import datetime

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from kmdr_service import InvalidInput, KMDRClassifier
from kmdr_service.cluster.dask_data import DaskDataset
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.formats import chunk_store, source
from kmdr_service.formats.opening import open_data
from kmdr_service.formats.options import ColumnOptions
from tests.support.data_files import for_model, read, refusal, write

VISITS = "patient,dose,y,seen\nAda,1.5,0,14.03.1970\nBo,2.5,1,02.01.1970\n ada,3.5,1,01.02.1970\n,4.5,0,01.01.1970\n"
OPTIONS = {"group": "patient", "order": "seen"}


def partition(groups):
    return pd.factorize(groups)[0].tolist()


def test_neither_column_is_a_feature_or_the_label(tmp_path):
    data = read(tmp_path, VISITS, **OPTIONS)
    assert (data.feature_names, data.columns.label, data.ids, data.warnings) == (["dose"], "y", {}, [])
    assert (data.groups.dtype, partition(data.groups), data.order.tolist()) == (np.int64, [0, 1, 0, 2], [72, 1, 31, 0])
    assert read(tmp_path, VISITS, label="y").groups is read(tmp_path, VISITS, label="y").order is None


def test_a_group_has_one_number_in_every_block_and_every_process(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 50)
    data = read(tmp_path, "g,a,y\n" + "".join(f"{row % 7}{'.0' * (row % 2)},1,0\n" for row in range(70)), group="g")
    assert partition(data.groups) == list(range(7)) * 10
    assert data.groups[0] == 8493733112532773764


def test_the_report_has_their_lines_and_a_file_to_predict_needs_neither(tmp_path):
    data = read(tmp_path, VISITS, **OPTIONS)
    lines = KMDRClassifier().fit(data.X, data.y, columns=data.columns).report_["columns"]
    assert [(line["kind"], line["blanks"]) for line in lines] == [
        ("group", 1),
        ("number", 0),
        ("label", 0),
        ("order", 0),
    ]
    assert for_model(tmp_path, data, "dose\n7\n") == ([[7]], None, [])
    assert for_model(tmp_path, data, "seen,dose,patient\nnever,7,Cy\n") == ([[7]], None, [])


@pytest.mark.parametrize(
    ("cells", "options", "order"),
    [
        (["2019", "2021", "-3"], {}, [2019, 2021, -3]),
        (["1,5", "2,25", "3"], {}, [1.5, 2.25, 3]),
        (["1970-01-02", "1970-01-01T12:00", "1970-01-03"], {"date": "t"}, [1, 0.5, 2]),
        (["02/01/1970", "03/01/1970", "01/01/1970"], {"day_first": False}, [31, 59, 0]),
    ],
)
def test_an_order_is_numbers_or_dates(tmp_path, cells, options, order):
    text = "t;a;y\n" + "".join(f"{cell};1;0\n" for cell in cells)
    assert read(tmp_path, text, order="t", **options).order.tolist() == order


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (["1", "", "3"], "line 3, column 't': the cell is empty, and `order` needs a number"),
        (["1", "2", "-999"], "line 4, column 't': '-999' is no number"),
        (["2021-01-01", "2021-01-02", "NA"], "line 4, column 't': 'NA' is no date"),
        (["soon", "late", "soon"], "line 2, column 't': 'soon' is no number or date"),
        (["02/01/1970", "03/01/1970", "01/01/1970"], "`day_first`"),
    ],
)
def test_an_order_with_a_blank_or_a_doubt_is_refused(tmp_path, cells, words):
    text = "t,a,y\n" + "".join(f"{cell},1,0\n" for cell in cells)
    assert words in refusal(tmp_path, text, order="t", blank=-999)


def test_a_stored_set_keeps_both(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_store, "CHUNK_BYTES", 24)
    file = open_data(write(tmp_path, VISITS), ColumnOptions(**OPTIONS))
    stored = chunk_store.write_dataset(tmp_path / "set", file.chunks(), file.columns)
    assert (stored.n_chunks, partition(stored.groups()), stored.order().tolist()) == (2, [0, 1, 0, 2], [72, 1, 31, 0])
    assert stored.take(np.array([2, 1])).order.tolist() == [31, 1]
    plain = chunk_store.write_dataset(tmp_path / "plain", [Chunk(np.eye(2))], file.columns)
    assert plain.groups() is plain.order() is None


def in_memory(X, **splitting):
    return MemoryDataset(Chunk(X), **splitting)


def in_dask(X, **splitting):
    return DaskDataset(da.from_array(X, chunks=2), None, None, None, **splitting)


@pytest.mark.parametrize("make", [in_memory, in_dask])
def test_a_data_set_gives_the_whole_columns_and_its_rows_keep_theirs(make):
    X, days = np.eye(5), np.array([3, 1, 4, 1, 5])
    dataset = make(X, groups=["a", "b", "c", "a", "b"], order=days.astype("datetime64[D]"))
    assert (partition(dataset.groups()), dataset.order().tolist()) == ([0, 1, 2, 0, 1], days.tolist())
    part = MemoryDataset(dataset.take(np.array([4, 0, 1])))
    assert (partition(part.groups()), part.order().tolist()) == ([0, 1, 0], [5, 3, 1])
    assert make(X).groups() is make(X).order() is None


def test_an_order_in_memory_takes_any_dates_and_no_blanks():
    X, moments = np.eye(2), pd.Series(pd.to_datetime(["1970-01-02 01:00+01:00", "1970-01-03 01:00+01:00"]))
    for order in (moments, [datetime.date(1970, 1, 2), datetime.date(1970, 1, 3)]):
        assert in_memory(X, order=order).order().tolist() == [1, 2]
    for order, words in (([1, np.nan], "row 1"), (moments.shift(), "row 0"), (["a", "b"], "numbers"), ([1], "2 rows")):
        with pytest.raises(InvalidInput, match=words):
            in_memory(X, order=order)
