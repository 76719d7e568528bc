"""Jobs take turns on one worker with one thread, and only their working time counts."""

import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import Mock

import numpy as np
import pytest
from distributed import Event

from kmdr_service.cluster import runner, turns
from kmdr_service.cluster.dask_compat import scheduler_info
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.errors import Cancelled, InvalidInput, LimitExceeded
from kmdr_service.runtime.clock import WorkClock, current_clock, on_clock, worked
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan, Search
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support import oracle
from tests.support.clusters import cluster_of, is_idle
from tests.support.processes import wait_until

DATA = MemoryDataset(Chunk(*oracle.noisy_classes(9000, 4)))
SHORT = Plan(params=Params(n_subsamples=12, subsample_size=100, subsamples_per_task=1, random_state=1))
ENDLESS = {"refine": True, "C": 1e9, "gap": 0, "random_state": 3}


@pytest.fixture(scope="module")
def one():
    with cluster_of(1, memory_limit="2GB") as client:
        yield client


def jobs_on(client):
    [worker] = scheduler_info(client, 60)["workers"].values()
    return worker["metrics"].get("jobs", ())


@contextmanager
def beside(client, work):
    """`work(monitor)` has a task on the worker from the start of the block to its end."""
    stop = threading.Event()

    def run():
        with on_clock(WorkClock("long")):
            work(Monitor(is_cancelled=stop.is_set))

    with ThreadPoolExecutor() as pool:
        running = pool.submit(run)
        try:
            wait_until(lambda: "long" in jobs_on(client))
            yield
        finally:
            stop.set()
        assert isinstance(running.exception(), Cancelled)
    wait_until(lambda: is_idle(client))


@pytest.mark.parametrize(
    "long",
    [
        Plan(params=Params(**ENDLESS)),
        Plan(params=Params(**ENDLESS), search=Search(grid={"gamma": list(np.linspace(1, 2, 40))}, folds=5)),
        Plan(params=Params(auto=True, **ENDLESS)),
    ],
    ids=["refinement", "grid", "auto"],
)
def test_a_short_job_passes_a_long_one(device, one, long):
    alone = train(DATA, SHORT, ClusterRunner(one, device))
    with beside(one, lambda monitor: train(DATA, long, ClusterRunner(one, device), monitor)):
        passed = train(DATA, SHORT, ClusterRunner(one, device))
    np.testing.assert_array_equal(passed.dual_coef, alone.dual_coef)


def spin(backend, dataset, seconds, monitor):
    """The job's clock and the wall clock over so many seconds of work."""
    began, wall = worked(), time.monotonic()
    while worked() < began + seconds:
        monitor.check()
        time.sleep(0.001)
    return worked() - began, time.monotonic() - wall


def spun(client, seconds, monitor=Monitor()):  # noqa: B008
    return ClusterRunner(client, "cpu").map("spin", spin, DATA, [seconds], monitor, lambda _: None)[0]


@contextmanager
def quick_turns(client):
    def change(short, turn):
        turns.SHORT_SECONDS, turns.TURN_SECONDS = short, turn

    client.run(change, 0, 0.02)
    yield
    client.run(change, turns.SHORT_SECONDS, turns.TURN_SECONDS)


def test_long_jobs_alternate_with_their_clocks_stopped_and_their_models_unchanged(device, one):
    plan = Plan(params=Params(refine=True, C=10, random_state=1))
    alone = train(DATA, plan, ClusterRunner(one, device))
    with quick_turns(one), beside(one, lambda monitor: spun(one, 1e9, monitor)):
        shared = train(DATA, plan, ClusterRunner(one, device))
        own, wall = spun(one, 0.3)
    np.testing.assert_array_equal(shared.dual_coef, alone.dual_coef)
    assert wall > own + 0.02


def test_waiting_for_a_worker_is_not_counted(one):
    def hold():
        Event("held").set()
        time.sleep(2)

    train(DATA, SHORT, ClusterRunner(one, "cpu"))
    holding = one.submit(hold)
    Event("held", client=one).wait()
    clock, began = WorkClock(), time.monotonic()
    with on_clock(clock):
        spun(one, 0.05)
    assert holding.done() and 0.05 <= clock.read() < time.monotonic() - began - 1


def test_a_job_without_a_model_at_its_deadline_fails(device):
    with pytest.raises(InvalidInput, match="ran out before there was a model"):
        train(DATA, Plan(params=Params(subsample_size=5000, max_time=1e-9)), Runner(device))


def test_a_job_too_large_for_the_worker_is_refused_before_any_task(one, monkeypatch):
    monkeypatch.setattr(DATA, "row_values", 20_000)
    monkeypatch.setattr(one, "submit", None)
    with pytest.raises(LimitExceeded, match=r"refining 9,000 rows .* 1\.5 GB can be used on the largest worker"):
        train(DATA, Plan(params=Params(refine=True)), ClusterRunner(one, "cpu"))


def test_a_task_counts_its_workers_limit(one):
    def available(backend, *_):
        return backend.free_bytes()

    [free] = ClusterRunner(one, "cpu").map("ask", available, DATA, [None], Monitor(), lambda _: None)
    assert 0 < free < 1.9e9


def test_a_task_that_would_not_fit_beside_the_others_is_not_let_in(monkeypatch):
    monkeypatch.setattr(turns, "available_bytes", lambda: 10**9)
    line = turns.Turns.__new__(turns.Turns)
    line.device_bytes = None
    assert line._has_room(4 * 10**8) and not line._has_room(6 * 10**8)
    line.device_bytes = lambda: 10**8
    assert not line._has_room(4 * 10**8)


def test_a_cancelled_task_gives_up_its_rows_while_its_error_is_still_held():
    def work():
        rows = np.zeros(3)
        held.append(weakref.ref(rows))
        raise Cancelled

    held = []
    with pytest.raises(Cancelled) as caught, runner.borrowed("cpu"):
        work()
    assert caught.tb and held[0]() is None


@pytest.fixture
def line(monkeypatch):
    """The turns of a stand-in worker with one thread, while time stands still."""
    monkeypatch.setattr(turns, "dask_compat", Mock(thread_slots=lambda _: 1, task_keys=lambda _: ([], [])))
    monkeypatch.setattr(turns, "time", Mock(monotonic=lambda: 100.0))
    return turns.Turns(turns.dask_compat)


def task_of(line, graph):
    return line.task(turns.Ticket(graph, graph, 0.0, 0), lambda: False)


def test_a_guests_next_task_is_looked_for_at_once(line):
    def next_look():
        line._look()
        return turns.dask_compat.call_later.call_args.args[1]

    with task_of(line, "long"):
        assert next_look() == turns._LOOK_SECONDS
        with task_of(line, "short"):
            pass
        assert next_look() == turns._QUICK_LOOK_SECONDS


def test_a_clock_outlasts_the_graphs_that_pass_during_one_task(line):
    with task_of(line, "long"):
        current_clock().set(600)
        for number in range(turns._KEPT_CLOCKS + 1):
            with task_of(line, str(number)):
                pass
    with task_of(line, "long"):
        assert worked() >= 600
