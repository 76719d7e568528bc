"""A refit on real Dask workers gives what it gives in process, whoever takes part."""

import gc
import importlib
import os
import signal
import uuid

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream

from kmdr_service.backends.held_rows import HeldRows
from kmdr_service.cluster import crew, dask_data
from kmdr_service.cluster.dask_data import DaskDataset
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.errors import Cancelled, LimitExceeded
from kmdr_service.formats import chunk_store
from kmdr_service.model.predictor import Predictor
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.refit import passes
from kmdr_service.training.refit import rows as refit_rows
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support import oracle
from tests.support.clusters import cluster_of
from tests.support.processes import wait_until

X, Y = oracle.noisy_classes(4000, 4)
THREE_CLASSES = np.array(["a", "b", "c"])[Y + (X[:, 1] > 1)]
DATA = MemoryDataset(Chunk(X, Y))


def plan_for(**params):
    return Plan(params=Params(**{"max_vectors": 12, "subsample_size": 200, "gap": 0.1, "random_state": 3} | params))


@pytest.fixture(scope="module")
def two():
    with cluster_of(2) as client:
        yield client


@pytest.fixture(autouse=True)
def many_blocks(monkeypatch):
    monkeypatch.setattr(refit_rows, "_BLOCK_SCORES", 1000)


def assert_same_model(model, expected):
    np.testing.assert_array_equal(model.support, expected.support)
    np.testing.assert_array_equal(model.dual_coef, expected.dual_coef)
    assert model.report["refit"] == expected.report["refit"]


def workspaces(client):
    return sum(client.run(lambda: gc.collect() * 0 + len(crew._workspaces)).values())


def test_rows_in_memory_and_on_disk(device, two, tmp_path):
    rows = Chunk(X, THREE_CLASSES)
    stored = chunk_store.write_dataset(tmp_path / "set", [rows], Columns())
    for data in (MemoryDataset(rows), stored):
        expected = train(data, plan_for(), Runner(device))
        with get_task_stream(two) as stream:
            assert_same_model(train(data, plan_for(), ClusterRunner(two, device)), expected)
        names = {(task["key"][0], task["worker"]) for task in stream.data}
        assert {("refit", worker) for worker in two.nthreads()} <= names and "step" in dict(names)
    wait_until(lambda: not workspaces(two))


@pytest.mark.parametrize("kept_bytes", [30_000, 1 << 30])
def test_a_dask_arrays_chunks_are_computed_as_seldom_as_there_is_room(device, two, kept_bytes, tmp_path, monkeypatch):
    def set_room(n_bytes):
        passes._MOST_KEPT_BYTES = n_bytes

    def noted(block, on_gpu=device == "cuda"):
        (tmp_path / uuid.uuid4().hex).touch()
        return importlib.import_module("cupy").asarray(block) if on_gpu else block

    monkeypatch.setattr(refit_rows, "_LEAST_SHARE_ROWS", 1)
    monkeypatch.setattr(refit_rows, "_SHARE_ROWS_A_VECTOR", 100)
    monkeypatch.setattr(crew, "_RUNS_A_WORKER", 2)
    rows, y = da.from_array(X, (400, -1)), da.from_array(Y, 400)
    rows = da.concatenate([da.from_delayed(dask.delayed(noted)(it), (400, 4), float) for it in rows.to_delayed().flat])
    expected = train(DaskDataset(rows, y, None, None), plan_for(), Runner(device))
    before = len(list(tmp_path.iterdir()))
    two.run(set_room, kept_bytes)
    model = train(DaskDataset(rows, y, None, two), plan_for(), ClusterRunner(two, device))
    two.run(set_room, passes._MOST_KEPT_BYTES)
    assert_same_model(model, expected)
    readings = (len(list(tmp_path.iterdir())) - before) / 10 - 3  # beside the summary, the sample and the advice
    assert readings == 2 if kept_bytes > 30_000 else 2 < readings < model.report["refit"]["passes"]


@pytest.mark.parametrize("params", [{}, {"max_vectors": None}, {"max_vectors": None, "refine": True}])
def test_chunks_on_a_gpu_stay_there(device, params, monkeypatch):
    rows, weights = da.from_array(X.astype(np.float32), (1000, -1)), np.arange(len(X)) % 5 / 2
    plan = Plan(params=plan_for(**params).params, test_fraction=0.1)
    monkeypatch.setattr(refit_rows, "_LEAST_SHARE_ROWS", 1)
    monkeypatch.setattr(refit_rows, "_SHARE_ROWS_A_VECTOR", 100)
    expected = train(DaskDataset(rows, Y, weights, None), plan, Runner(device))
    if device == "cuda":
        rows = rows.map_blocks(importlib.import_module("cupy").asarray, meta=rows._meta)
    else:  # rows that are held on the host take the same paths
        monkeypatch.setattr(dask_data, "_is_on_gpu", lambda part: np.ndim(part) == 2)
        monkeypatch.setattr(dask_data, "_left_on_gpu", lambda part: HeldRows(part, "float32"))
    data = DaskDataset(rows, Y, weights, None)
    assert data.visit(lambda chunk, _: chunk.X.is_on_gpu, {0: None}) == [device == "cuda"]
    found, wanted = (Predictor(it, "cpu").predict(X).labels for it in (train(data, plan, Runner(device)), expected))
    assert np.mean(found == wanted) > 0.99


def test_chunks_that_are_persisted_shuffled_or_share_a_task_are_read_rightly(two):
    by_columns = da.from_array(X, (-1, 1)).persist()
    rows = (by_columns - by_columns.mean(axis=0)).rechunk((1000, -1), method="p2p")
    data = DaskDataset(rows, da.from_array(Y, 700).rechunk(1000, method="p2p"), None, two)
    numbers, places, found = data.fetch(True, {0: np.array([1500, 0]), 1: np.array([7])}, np.arange(3) == 1)
    np.testing.assert_array_equal(numbers, [np.flatnonzero(Y)[7], *np.flatnonzero(Y == 0)[[1500, 0]]])
    np.testing.assert_array_equal(places, [2, 0, 1])
    np.testing.assert_allclose(found.X, (X - X.mean(axis=0))[numbers])
    np.testing.assert_array_equal(DaskDataset(by_columns, Y, None, two).chunk(0).X, X)


def test_a_draw_from_dask_chunks_may_be_empty_and_must_fit(monkeypatch):
    data = DaskDataset(da.from_array(X, (1000, -1)), Y, None, None)
    assert data.fetch(True, {0: np.arange(0)}).rows.X.shape == (0, 4)
    monkeypatch.setattr("kmdr_service.runtime.memory.available_bytes", lambda: 1 << 20)
    with pytest.raises(LimitExceeded, match="1,000,000 rows of 4 features"):
        data.fetch(True, {0: np.zeros(1_000_000, int)})


def test_it_can_be_cancelled_timed_and_refused(two):
    heard, runner = [], ClusterRunner(two, "cpu")
    with pytest.raises(Cancelled):
        train(DATA, plan_for(), runner, Monitor(heard.append, lambda: sum(it["stage"] == "refit" for it in heard) > 3))
    wait_until(lambda: not workspaces(two))
    assert train(DATA, plan_for(max_time=1e-9), runner).report["stop_reason"] == "max_time ran out"
    with pytest.raises(LimitExceeded, match="the largest `max_vectors` that fits"):
        train(DATA, plan_for(max_vectors=10**7), runner)


def test_a_worker_killed_in_mid_pass_changes_nothing(device, two):
    """The victim is the one that has the Hessian too."""

    def die_in_a_pass():
        total, calls = passes.KeptBlocks.sum, iter(range(5))

        def fatal(*arguments):
            if next(calls, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return total(*arguments)

        passes.KeptBlocks.sum = fatal

    expected, victim = train(DATA, plan_for(C=30, gap=1e-3), Runner(device)), min(two.nthreads())
    two.run(die_in_a_pass, workers=[victim])
    assert_same_model(train(DATA, plan_for(C=30, gap=1e-3), ClusterRunner(two, device)), expected)
    assert victim not in two.nthreads()
