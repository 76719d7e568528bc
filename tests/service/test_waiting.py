"""What a job says while it waits, and when its workers die."""

from types import SimpleNamespace

import numpy as np
import pytest
from distributed import KilledWorker

from kmdr_service.service.jobs import waiting
from tests.support.processes import wait_until
from tests.support.servers import blobs, npz

pytest_plugins = ["tests.support.servers"]

ENDLESS = {"refine": True, "C": 1e9, "gap": 0}


def worker(*jobs, ready=True, paused=False):
    return {"jobs": list(jobs), "ready": ready, "paused": paused}


@pytest.mark.parametrize(
    ("workers", "message"),
    [
        ([worker("a"), worker("b")], None),
        ([worker(), worker("b")], None),
        ([worker("a", "b"), worker("c")], "taking turns with b"),
        ([worker("b"), worker("c")], "waiting for a worker that is busy with b, c"),
        ([worker(ready=False)], "waiting for a worker to load its kernels"),
        ([worker(paused=True)], "waiting for a worker that has paused near its memory limit"),
    ],
)
def test_what_holds_up_a_running_job(workers, message):
    assert waiting.on_workers("a", workers) == message


def test_dead_workers_are_put_into_words():
    last = SimpleNamespace(address="tcp://host:1", memory_limit=2 * 10**9)
    text = waiting.deaths(KilledWorker(("refine", "graph", 0, 0), last, 3))
    assert all(part in text for part in ("4 times", "'refine'", "memory (its limit is 2.0 GB)", "tcp://host:1"))


def test_jobs_say_what_they_wait_for_and_a_short_one_passes(server):
    client, dataset = server.client, server.upload(npz(*blobs(9000, spread=2)))
    jobs = [client.submit(dataset["id"], params=ENDLESS)["id"]]
    try:
        wait_until(lambda: "refinement" in (client.job(jobs[0])["progress"] or {}))
        short = server.train(dataset, {"max_time": 30})
        assert short["report"]["converged"] and client.job(jobs[0])["state"] == "running"
        jobs += [client.submit(dataset["id"], params=ENDLESS)["id"] for _ in range(2)]
        wait_until(lambda: client.job(jobs[1])["message"] == f"taking turns with {jobs[0]}")
        wait_until(lambda: "next in the queue" in (client.job(jobs[2])["message"] or ""))
        assert np.isin(jobs[:2], client.cluster()["workers"][0]["jobs"]).all()
    finally:
        for job in reversed(jobs):
            client.cancel(job)
