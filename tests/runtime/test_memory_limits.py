"""The memory guard heeds a container's limit, and the size of the values."""

import pickle

import numpy as np
import pytest

from kmdr_service.cluster.worker_memory import check_fits_a_worker
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.moments import Moments
from kmdr_service.errors import Damaged, LimitExceeded
from kmdr_service.formats import chunk_store
from kmdr_service.runtime import memory
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train

MB = 10**6
VERSIONS = {
    2: ("0::/pod/box", "pod", "memory.max", "memory.current", "inactive_file"),
    1: ("4:memory:/docker/box", "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


@pytest.fixture(params=VERSIONS)
def container(request, tmp_path, monkeypatch):
    """100 MB, of which 60 are in use, 20 of them by cached files. The limit is on a group above the process's own."""
    line, folder, limit, used, cached = VERSIONS[request.param]
    (tmp_path / folder / "box").mkdir(parents=True)
    files = {limit: 100 * MB, used: 60 * MB, "memory.stat": f"anon 1\n{cached} {20 * MB}", f"box/{limit}": "max"}
    for name, content in files.items():
        (tmp_path / folder / name).write_text(f"{content}\n")
    (tmp_path / "own").write_text(f"9:name=systemd:/\n{line}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    memory._limited_groups.cache_clear()
    request.addfinalizer(memory._limited_groups.cache_clear)


def stored(folder, X):
    return chunk_store.write_dataset(folder, [Chunk(X, np.arange(len(X)) % 2)], Columns())


def test_a_containers_limit_counts(container):
    assert (memory.total_bytes(), memory.available_bytes()) == (100 * MB, 60 * MB)


def test_float64_counts_double_and_is_refused_before_training(container, tmp_path):
    X = np.random.default_rng(0).random((5000, 800))
    assert stored(tmp_path / "narrow", X.astype(np.float32)).load().X.nbytes == 16 * MB
    dataset = stored(tmp_path / "wide", X)
    with pytest.raises(LimitExceeded, match="would need 32 MB of memory, and 30 MB can be used"):
        dataset.load()
    with pytest.raises(LimitExceeded, match=r"refining 5,000 rows of 800 features would need 96 MB.*without `refine`"):
        train(dataset, Plan(params=Params(refine=True)), Runner("cpu"))


def test_the_copies_of_the_validation_rows_count_where_they_are_sent_from(container, tmp_path):
    dataset = stored(tmp_path / "rows", np.zeros((2500, 1500), np.float32))
    with pytest.raises(LimitExceeded, match=r"sending 2,000 rows of 1,500 features .* need 72 MB .* 60 MB can be"):
        check_fits_a_worker(dataset, Plan(), list)
    check_fits_a_worker(dataset, Plan(params=Params(refine=True)), list)  # which sends none


def test_the_statistics_of_very_wide_rows_stay_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(chunk_store, "CHUNK_BYTES", 500_000)
    X = np.random.default_rng(0).random((9, 40_000), np.float32)
    dataset = stored(tmp_path / "rows", X)
    sent = pickle.dumps(dataset)
    assert (tmp_path / "rows" / "dataset.json").stat().st_size + len(sent) < 10_000
    at_once = Moments._pool(np.full(3, 3), np.stack([Moments.of(part).table for part in np.split(X, 3)]))
    np.testing.assert_array_equal(pickle.loads(sent).moments.table, at_once.table)
    with (tmp_path / "rows" / "1.moments.npy").open("r+b") as file:
        file.seek(5000)
        file.write(bytes(8))
    for read in (dataset.verify, lambda: dataset.moments):
        with pytest.raises(Damaged, match=r"1\.moments\.npy"):
            read()
