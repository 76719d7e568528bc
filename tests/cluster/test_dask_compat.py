"""Each use of Dask's private parts, tried on a real cluster. A failure here means that Dask has changed."""

import asyncio
import inspect
import re
import time
import urllib.request
from pathlib import Path

import dask.array as da
import distributed
import psutil
import pytest
from dask.utils import key_split

from kmdr_service.cluster import dask_compat
from tests.support.clusters import cluster_of
from tests.support.processes import wait_until

SECONDS = 60
IN_THIS_PROCESS = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}


@pytest.fixture(scope="module")
def client():
    with cluster_of(2, **IN_THIS_PROCESS) as client:
        yield client


def test_every_function_is_tried_here():
    functions = inspect.getmembers(dask_compat, inspect.isfunction)
    ours = {name for name, it in functions if it.__module__ == dask_compat.__name__ and not name.startswith("_")}
    assert ours - set(re.findall(r"dask_compat\.(\w+)", Path(__file__).read_text())) == set()


def test_a_shuffles_barrier_and_its_outputs_are_told_from_other_tasks():
    graph = da.ones((4, 4), chunks=(4, 2)).rechunk((2, 4), method="p2p").__dask_graph__()
    nodes = dask_compat.convert_legacy_graph(dict(graph))
    placed = [key for key in nodes if dask_compat.is_placed_by_dask(key, nodes)]
    assert len(placed) == 3 < len(nodes)


def test_the_memory_limit_is_in_bytes():
    assert 2**28 < dask_compat.MEMORY_LIMIT <= psutil.virtual_memory().total


def test_the_scheduler_describes_itself_and_its_workers(client):
    info = dask_compat.scheduler_info(client, SECONDS)
    assert (info["id"], info["address"]) == (client.cluster.scheduler.id, client.cluster.scheduler_address)
    assert set(info["workers"]) == set(client.nthreads())
    for worker in info["workers"].values():
        assert {"name", "memory_limit"} <= set(worker)
        assert "memory" in worker["metrics"]
    assert dask_compat.scheduler_info(client, SECONDS, n_workers=0)["workers"] == {}


def test_a_call_to_a_silent_scheduler_times_out(client, monkeypatch):
    async def later(**_):
        await asyncio.sleep(2)

    monkeypatch.setitem(client.cluster.scheduler.handlers, "events", later)
    with pytest.raises(TimeoutError):
        dask_compat.logged_events(client, "any", 0.05)


def test_the_dashboard_link_opens(client):
    link = dask_compat.dashboard_link(client.cluster.scheduler_address, dask_compat.scheduler_info(client, SECONDS))
    assert link == client.dashboard_link
    with urllib.request.urlopen(link.replace("/status", "/health"), timeout=SECONDS) as response:
        assert response.read() == b"ok"


class Mark(distributed.WorkerPlugin):
    name = "mark"

    def __init__(self, mark):
        self.mark = mark

    def setup(self, worker):
        worker.mark = self.mark


def test_a_plugin_replaces_the_one_of_its_name_on_every_worker(client):
    for mark in (1, 2):
        dask_compat.register_plugin(client, Mark(mark), SECONDS)
        assert list(client.run(lambda dask_worker: dask_worker.mark).values()) == [mark, mark]


def test_workers_events_and_facts_have_reached_the_scheduler_when_the_call_returns(client):
    async def tell(dask_worker):
        await dask_compat.log_event_now(dask_worker, "topic", "hello")
        await dask_compat.add_to_heartbeat(dask_worker, {"a": 1, "b": "two"})

    client.run(tell)
    assert dask_compat.logged_events(client, "topic", SECONDS) == ["hello", "hello"]
    workers = dask_compat.scheduler_info(client, SECONDS)["workers"].values()
    assert [(worker["metrics"]["a"], worker["metrics"]["b"]) for worker in workers] == [(1, "two")] * 2


def test_the_key_cache_is_emptied():
    for number in range(1000):
        key_split(f"solve-{number}")
    assert key_split.cache_info().currsize >= 1000
    dask_compat.clear_key_cache()
    assert key_split.cache_info().currsize < 1000  # a running cluster may have added a few


def test_tasks_leave_no_spans_once_they_are_disabled(client):
    def spans_after_a_task(name):
        with distributed.span(name):
            assert client.submit(len, name).result() == len(name)
        return len(client.cluster.scheduler.extensions["spans"].spans)

    assert spans_after_a_task("before")
    dask_compat.disable_spans(client.cluster.scheduler)
    assert spans_after_a_task("after") == 0


def test_a_task_sees_that_its_future_was_dropped(client):
    def spin():
        worker = distributed.get_worker()
        is_cancelled = dask_compat.cancellation_check(worker)
        worker.log_event("spin", is_cancelled())
        deadline = time.monotonic() + SECONDS
        while not is_cancelled() and time.monotonic() < deadline:
            time.sleep(0.01)
        worker.log_event("spin", is_cancelled())

    future = client.submit(spin)
    wait_until(lambda: client.get_events("spin"))
    future.release()
    wait_until(lambda: len(client.get_events("spin")) == 2)
    assert [seen for _, seen in client.get_events("spin")] == [False, True]


async def count_bytes(comm):
    await comm.write(len(await comm.read()))


def test_a_tasks_own_event_loop_reaches_the_scheduler_and_another_worker(client):
    size = 32 << 20  # more than a socket's buffers hold

    async def talk(worker):
        addresses = await dask_compat.worker_addresses(worker)
        (other,) = addresses - {worker.address}
        comm = await dask_compat.open_comm(worker, other, count_bytes)
        await comm.write(bytes(size))
        await dask_compat.flush(comm)
        is_buffered = comm.stream.writing()
        answer = await comm.read()
        comm.abort()
        return addresses, is_buffered, answer

    found = client.submit(lambda: asyncio.run(talk(distributed.get_worker()))).result()
    assert found == (set(client.nthreads()), False, size)


@pytest.mark.parametrize("scheduler_dies", [False, True])
def test_a_local_cluster_grows_by_its_specs_and_closes(scheduler_dies):
    with cluster_of(1, **IN_THIS_PROCESS) as client:
        cluster = client.cluster
        specs = dask_compat.worker_specs(cluster)
        specs["second"] = next(iter(specs.values()))
        cluster.scale(2)
        client.wait_for_workers(2, timeout=SECONDS)
        workers = list(cluster.workers.values())
        assert "second" in {worker.name for worker in workers}
        assert dask_compat.is_connected(client)
        assert dask_compat.is_running(cluster)
        assert not any(map(dask_compat.is_closing, workers))

        client.close()
        assert not dask_compat.is_connected(client)
        with pytest.raises(ConnectionError):
            dask_compat.scheduler_info(client, SECONDS)
        if scheduler_dies:
            cluster.sync(cluster.scheduler.close)
            assert not dask_compat.is_running(cluster)
        dask_compat.close_cluster(cluster, 20)  # less than Dask would wait for a dead scheduler
        assert not dask_compat.is_running(cluster)
        assert all(map(dask_compat.is_closing, workers))


def test_a_waiting_task_can_be_started_beside_a_running_one(client):
    dask_worker = next(iter(client.cluster.workers.values()))
    here = {"workers": [dask_worker.address]}
    assert dask_compat.thread_slots(dask_worker) == 1
    assert (
        dask_compat.memory_limit(dask_worker)
        == dask_compat.scheduler_info(client, SECONDS)["workers"][dask_worker.address]["memory_limit"]
    )

    def keys(dask_worker):
        started, waiting = dask_compat.task_keys(dask_worker)
        return started, list(waiting)

    def has(started, waiting):
        return lambda: tuple(map(list, client.run(keys, **here)[dask_worker.address])) == (started, waiting)

    gate = distributed.Event("gate", client=client)
    held = client.submit(gate.wait, key="held", **here)
    wait_until(has(["held"], []))
    first, second = client.submit(abs, 1, key="first", priority=1, **here), client.submit(abs, 2, key="second", **here)
    wait_until(has(["held"], ["first", "second"]))
    dask_compat.call_later(dask_worker, 0.01, lambda: dask_compat.start_now(dask_worker, "second"))
    assert second.result(SECONDS) == 2 and has(["held"], ["first"])()
    gate.set()
    assert held.result(SECONDS) and first.result(SECONDS) == 1


def test_tasks_in_groups_of_their_own_are_not_held_back(client):
    gate = distributed.Event("second gate", client=client)
    futures = [client.submit(gate.wait, key=(dask_compat.never_held_back("wait"), i)) for i in range(12)]
    assert {key_split(future.key) for future in futures} == {"wait"}
    wait_until(lambda: sum(map(len, client.processing().values())) == 12)
    gate.set()
    assert all(client.gather(futures))


def test_a_heartbeat_follows_a_value(client):
    worker, values = next(iter(client.cluster.workers.values())), []
    dask_compat.follow_in_heartbeat(worker, "values", lambda: len(values))
    values.append(1)
    wait_until(
        lambda: dask_compat.scheduler_info(client, SECONDS)["workers"][worker.address]["metrics"].get("values") == 1
    )


def test_a_worker_can_have_variables_of_its_own():
    with distributed.LocalCluster(n_workers=0, dashboard_address="127.0.0.1:0", host="127.0.0.1") as cluster:
        dask_compat.add_worker_spec(cluster, 0, {"A": "b"})  # test_other_gpus.py starts such workers
        assert dask_compat.worker_specs(cluster).pop(0)["options"]["env"] == {"A": "b"}
        assert "env" not in cluster.new_spec["options"]
