"""The graph on real Dask workers gives what it gives in process."""

import dask.array as da
import numpy as np
import pytest
from distributed import get_task_stream

from kmdr_service.backends import has_gpu
from kmdr_service.cluster.dask_data import DaskDataset
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.columns import Columns
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.errors import InvalidInput
from kmdr_service.formats import chunk_store
from kmdr_service.training.params import Params, Plan, Search
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support import oracle
from tests.support.clusters import cancel_once_under_way, cluster_of, is_idle
from tests.support.processes import wait_until

X, Y = oracle.noisy_classes(9000, 4)
THREE_CLASSES = np.array(["a", "b", "c"])[Y + (X[:, 1] > 1)]
WEIGHTS = np.random.default_rng(1).integers(0, 3, len(X)).astype(float)


@pytest.fixture(scope="module")
def one():
    with cluster_of(1) as client:
        yield client


@pytest.fixture(scope="module")
def three():
    with cluster_of(3) as client:
        yield client


def plan_for(task="classification", search=None, **params):
    return Plan(
        task=task,
        search=search,
        params=Params(**{"n_subsamples": 21, "subsample_size": 200, "random_state": 3} | params),
    )


def assert_same_model(model, expected):
    np.testing.assert_array_equal(model.support, expected.support)
    np.testing.assert_array_equal(model.support_vectors, expected.support_vectors)
    np.testing.assert_allclose(model.dual_coef, expected.dual_coef, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(model.intercept, expected.intercept, rtol=1e-6)


@pytest.mark.parametrize(
    ("task", "y"),
    [("classification", Y), ("classification", THREE_CLASSES), ("regression", X[:, 0]), ("one_class", None)],
)
def test_workers_and_batching_change_nothing(device, one, three, task, y):
    data = MemoryDataset(Chunk(X, y))
    expected = train(data, plan_for(task), Runner(device))
    for client, per_task in [(one, None), (three, None), (three, 2)]:
        model = train(data, plan_for(task, subsamples_per_task=per_task), ClusterRunner(client, device))
        assert_same_model(model, expected)
        assert model.report["device"] == device
        scores = [[point["score"] for point in m.report["out_of_bag"]["curve"]] for m in (model, expected)]
        assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_an_outlier_in_one_task_does_not_make_the_model_depend_on_batching(device, monkeypatch):
    precisions, sum_members = [], Runner.sum_members

    def recorded(*arguments, **options):
        total = sum_members(*arguments, **options)
        precisions.append({precise for _, _, precise in total.usage.devices})
        return total

    monkeypatch.setattr(Runner, "sum_members", recorded)
    rows = X.copy()
    rows[::900] += 300
    data = MemoryDataset(Chunk(rows, Y))
    whole, split = (train(data, plan_for(gamma=0.3, subsamples_per_task=each), Runner(device)) for each in (None, 1))
    assert precisions[-2:] == [{False, True}, {True}]  # some tasks chose float64, so all were solved again in it
    assert_same_model(split, whole)


@pytest.mark.parametrize(("task", "y"), [("classification", THREE_CLASSES), ("regression", X[:, 0])])
def test_how_the_rows_are_chunked_changes_nothing(three, tmp_path, monkeypatch, task, y):
    monkeypatch.setattr(chunk_store, "CHUNK_BYTES", 50_000)
    rows, plan = Chunk(X, y, WEIGHTS), plan_for(task, gamma=0.25).model_copy(update={"test_fraction": 0.1})
    stored = chunk_store.write_dataset(tmp_path / "rows", [rows[:10], rows[10:]], Columns())
    assert stored.n_chunks > 5
    expected = train(MemoryDataset(rows), plan, Runner("cpu"))
    for data in (
        stored,
        DaskDataset(da.from_array(X, chunks=(2500, 3)), y, da.from_array(WEIGHTS, chunks=4000), three),
    ):
        model = train(data, plan, ClusterRunner(three, "cpu"))
        assert_same_model(model, expected)
        assert model.report["test"]["rows"] == expected.report["test"]["rows"]


def test_a_fault_in_a_dask_array_names_its_row(three):
    rows = X.copy()
    rows[7000, 2] = np.inf
    with pytest.raises(InvalidInput, match="infinity in row 7000, column 2"):
        DaskDataset(da.from_array(rows, chunks=(2500, 4)), Y, None, three)


def test_the_graph_of_the_papers_has_readable_nodes(three):
    with get_task_stream(three) as stream:
        train(MemoryDataset(Chunk(X, Y)), plan_for(n_subsamples=7, subsamples_per_task=1), ClusterRunner(three, "cpu"))
    names = [task["key"][0] for task in stream.data]
    assert {name: names.count(name) for name in names} == {"sample": 7, "solve": 7, "mean": 1}


def test_a_search_on_the_cluster_matches_one_in_process(device, three):
    plan = plan_for(search=Search(grid={"C": [0.1, 10], "gamma": [0.05, 0.5]}, folds=3), n_subsamples=4)
    data = MemoryDataset(Chunk(X, Y))
    here, there = (
        train(data, plan, runner).report["search"] for runner in (Runner(device), ClusterRunner(three, device))
    )
    assert there["best"]["params"] == here["best"]["params"]
    assert [row["score"] for row in there["results"]] == pytest.approx(
        [row["score"] for row in here["results"]], abs=1e-3
    )


def test_a_full_gpu_fails_that_job_alone(one):
    if not has_gpu():
        pytest.skip("no GPU")

    def limit_memory(size):
        import cupy

        cupy.get_default_memory_pool().free_all_blocks()
        cupy.get_default_memory_pool().set_limit(size=size)

    data, runner = MemoryDataset(Chunk(X, Y)), ClusterRunner(one, "cuda")
    one.run(limit_memory, 1 << 20)
    with pytest.raises(MemoryError):
        train(data, plan_for(), runner)
    one.run(limit_memory, 0)
    assert_same_model(train(data, plan_for(), runner), train(data, plan_for(), Runner("cuda")))


def test_cancelling_stops_the_task_and_not_only_the_wait(three):
    cancel_once_under_way(ClusterRunner(three, "cpu", shard=False), MemoryDataset(Chunk(X, Y)))
    wait_until(lambda: is_idle(three))
