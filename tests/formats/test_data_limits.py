import gzip
import os
import tracemalloc

import numpy as np
import pytest

from kmdr_service.errors import InvalidInput, LimitExceeded
from kmdr_service.formats import limits, source
from kmdr_service.formats.loading import read_dataset
from kmdr_service.formats.opening import open_data
from kmdr_service.formats.tables import survey
from tests.support.data_files import read, write


@pytest.mark.parametrize("line", [b"1 1:1\n", b"1,1\n", b"\n"])
def test_an_archive_stops_at_the_limit(tmp_path, monkeypatch, line):
    bomb = write(tmp_path, gzip.compress(line * 1_000_000) * 100)
    with pytest.raises(LimitExceeded, match="larger than the limit of 3 MB"):
        open_data(bomb, max_bytes=3_000_000)
    monkeypatch.setattr(limits, "_FREE_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(LimitExceeded, match="200 times its size"):
        open_data(bomb)


def test_a_packed_array_stops_at_the_limit(tmp_path):
    np.savez_compressed(tmp_path / "data.npz", X=np.zeros((100_000, 10)))
    with pytest.raises(LimitExceeded, match="limit of 1 MB"):
        open_data(tmp_path / "data.npz", max_bytes=1_000_000)


@pytest.mark.parametrize(("start", "piece"), [(b"1 1:1\n1 ", b"1:1 "), (b"a,y\n", b"1,")])
def test_a_line_of_a_gigabyte(tmp_path, start, piece):
    content = gzip.compress(start) + gzip.compress(piece * (1_000_000 // len(piece))) * 1000
    with pytest.raises(LimitExceeded, match="line 2: the line is longer than the limit"):
        read(tmp_path, content)


def test_too_many_columns_categories_or_characters(tmp_path):
    with pytest.raises(LimitExceeded, match="60,001 columns"):
        read(tmp_path, "1," * 60_000 + "0\n")
    with pytest.raises(LimitExceeded, match="'id' has more values than the limit of 1,000"):
        read(tmp_path, "id,y\n" + "".join(f"r{row},0\n" for row in range(1001)), categorical="id")
    with pytest.raises(LimitExceeded, match=r"line 3.*256 characters"):
        read(tmp_path, "a,y\n1,cat\n2," + "x" * 300)


@pytest.mark.parametrize("line", ["1 1:1.5 9:2\n", "1.5,2,3,4,1\n"])
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, line):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 1 << 16)

    def peak(n_rows):
        path = write(tmp_path, line * n_rows)
        tracemalloc.start()
        try:
            assert sum(len(chunk.X) for chunk in open_data(path).chunks()) == n_rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    read(tmp_path, line)
    assert peak(300_000) < 1.2 * peak(30_000)


def test_memory_does_not_grow_with_a_column_of_different_ids(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_CHARACTERS", 1 << 14)
    monkeypatch.setattr(survey, "MAX_COUNTED", 500)

    def peak(n_rows):
        path = write(tmp_path, "key,a,y\n" + "".join(f"k{row:07},1.5,1\n" for row in range(n_rows)))
        tracemalloc.start()
        try:
            assert sum(len(chunk.ids["key"]) for chunk in open_data(path).chunks()) == n_rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1000)
    assert peak(50_000) < 1.2 * peak(5000)


def test_paths_that_are_not_data_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "folder").mkdir()
    for name, words in {"absent": "No such file", "pipe": "is a pipe", "folder": "no Parquet files"}.items():
        with pytest.raises(InvalidInput, match=words):
            read_dataset(tmp_path / name)
