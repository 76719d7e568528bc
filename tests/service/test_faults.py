"""Real processes die in mid-job. A job is held there by a gate in the workers' solver, so that no test is a race."""

import resource
import signal
import sqlite3
import sys
from contextlib import ExitStack, closing, contextmanager

import distributed
import psutil
import pytest

from kmdr_service.client import Client, ServiceError
from tests.support.processes import clean_environment, free_ports, started, wait_until
from tests.support.sabotage import sabotage_scoring, sabotage_solver
from tests.support.servers import blobs, npz, ok, refusal, server_in

PLAIN = {"n_subsamples": 24, "subsample_size": 128, "subsamples_per_task": 1, "random_state": 3}
REFINED = {"refine": True, "gap": 0, "C": 10, "gamma": 2, "n_subsamples": 1, "random_state": 3}
ROWS = blobs(200, seed=9, spread=2)[0]


class Site:
    """A scheduler, workers and a server, each of which can be killed and started again."""

    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        self._port, self._scheduler_port = free_ports(2)
        self.address = f"tcp://127.0.0.1:{self._scheduler_port}"
        self.workers = []
        self.start_scheduler()
        self.start_worker()
        self.start_server()
        self.dataset = self.server.upload(npz(*blobs(8_000, spread=2)))

    def _dask(self, *arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host=127.0.0.1", "--dashboard-address=127.0.0.1:0"]
        log = self._stack.enter_context((self.folder / "dask.log").open("a"))
        environment = clean_environment(KMDR_THREADS=1)
        return self._stack.enter_context(started(command, env=environment, stdout=log, stderr=log))

    def start_scheduler(self):
        self.scheduler = self._dask("scheduler", f"--port={self._scheduler_port}", "--no-dashboard")

    def start_worker(self):
        self.workers.append(self._dask("worker", self.address, "--nthreads=1", "--no-nanny", "--no-dashboard"))

    def start_server(self, **settings):
        fixed = {"scheduler": self.address, "api_key": "key", "max_running_jobs": 1, "max_queued_jobs": 2}
        self.server = self._stack.enter_context(server_in(self.folder, self._port, **fixed, **settings))
        self.client = self.server.client

    def dask_client(self):
        return distributed.Client(self.address, set_as_default=False)

    def run_on_workers(self, *call):
        living = sum(worker.poll() is None for worker in self.workers)
        wait_until(lambda: sum(worker["ready"] for worker in self.client.cluster()["workers"]) == living)
        with self.dask_client() as client:
            client.run(*call)

    def submit(self, params):
        return self.client.submit(self.dataset["id"], params=params)["id"]

    @contextmanager
    def job_held_midway(self, params, first_seconds=0):
        """Yields the job's id and the worker that holds it."""
        self.run_on_workers(sabotage_solver, 4, str(self.folder / "gate"), first_seconds)
        with self._held(self.submit(params)) as held:
            yield held

    @contextmanager
    def scoring_held_midway(self, model):
        self.run_on_workers(sabotage_scoring, str(self.folder / "gate"))
        with self._held(self.client.submit_prediction(model, self.dataset["id"])["id"]) as (job, worker):
            wait_until(lambda: 0 < (self.client.job(job)["progress"] or {}).get("fraction", 0) < 1)
            yield job, worker

    @contextmanager
    def _held(self, job):
        gate = self.folder / "gate"
        try:
            pid = int(wait_until(lambda: gate.exists() and gate.read_text().split(), 60)[0])
            yield job, next(worker for worker in self.workers if worker.pid == pid)
        finally:
            gate.unlink(missing_ok=True)

    def scores(self, job_id):
        job = self.client.wait(job_id, timeout=200)
        assert job["state"] == "succeeded", job["error"]
        return self.client.predict(job["model_id"], ROWS)["scores"]


def kill(process):
    process.kill()
    process.wait()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        yield Site(tmp_path_factory.mktemp("site"), stack)


@pytest.fixture(scope="module")
def undisturbed(site):
    """The scores of PLAIN, whose model gets the alias `kept`."""
    job = site.client.wait(site.submit(PLAIN))
    site.client.set_alias("kept", job["model_id"])
    return pytest.approx(site.scores(job["id"]), abs=1e-6)


def test_the_key_is_asked_for(site):
    with Client(site.server.url, "wrong") as client, pytest.raises(ServiceError, match="key is wrong"):
        client.cluster()
    assert ok(site.server.http.get("/healthz"))["needs_key"]


def test_a_busy_service_predicts_queues_and_cancels(site, undisturbed):
    client, http = site.client, site.server.http
    with site.job_held_midway(PLAIN) as (running, _):
        first, second = site.submit(PLAIN), site.submit(PLAIN)
        assert [client.job(job)["state"] for job in (running, first, second)] == ["running", "queued", "queued"]
        wait_until(lambda: (client.job(running)["progress"] or {}).get("stage") == "solve")
        full = http.post("/v1/jobs", json={"dataset_id": site.dataset["id"]})
        assert "limit" in refusal(full, 429) and full.headers["retry-after"]
        assert client.predict("kept", ROWS)["scores"] == undisturbed
        assert "in use" in refusal(http.delete(f"/v1/datasets/{site.dataset['id']}"), 409)
        assert "cancel" in refusal(http.delete(f"/v1/jobs/{running}"), 409)
        with pytest.raises(TimeoutError, match="still queued"):
            client.wait(first, timeout=0)
        assert [client.cancel(job)["state"] for job in (first, running)] == ["cancelled"] * 2
    assert site.scores(second) == undisturbed
    assert [(job["state"], job["model_id"]) for job in map(client.job, (first, running))] == [("cancelled", None)] * 2


def test_cancel_frees_a_worker_from_endless_work(site, undisturbed):
    job = site.submit(REFINED | {"C": 1e9, "tol": 1e-9})
    wait_until(lambda: len((site.client.job(job)["progress"] or {}).get("refinement", [])) > 1)
    assert site.client.cancel(job)["state"] == "cancelled"
    with site.dask_client() as client:
        wait_until(lambda: not any(client.run(lambda dask_worker: len(dask_worker.active_threads)).values()), 20)
    assert site.scores(site.submit(PLAIN)) == undisturbed
    wait_until(lambda: not list((site.server.data_dir / "checkpoints").iterdir()))


def test_a_task_out_of_memory_fails_its_job_alone(site, undisturbed):
    site.run_on_workers(sabotage_solver, 5, None, 0)
    job = site.client.wait(site.submit(PLAIN))
    assert (job["state"], job["model_id"]) == ("failed", None)
    assert "out of memory" in job["error"] and "99 GB" in job["error"]
    assert site.scores(site.submit(PLAIN)) == undisturbed


def test_a_full_disk_fails_that_job_alone(site, undisturbed):
    server, client = site.server, site.client
    files = sorted(server.data_dir.glob("*/*"))
    process = psutil.Process(server.process.pid)
    usual = process.rlimit(resource.RLIMIT_FSIZE)
    try:
        with site.job_held_midway(PLAIN) as (job_id, _):
            process.rlimit(resource.RLIMIT_FSIZE, (1, usual[1]))  # now every write fails, the database's too
        job = client.wait(job_id)
        assert job["state"] == "failed" and "disk space" in job["error"]
        assert "disk space" in refusal(server.http.post("/v1/datasets", content=npz(*blobs(100))), 507)
        assert "disk space" in refusal(server.http.post("/v1/jobs", json={"dataset_id": site.dataset["id"]}), 507)
        assert client.predict("kept", ROWS)["scores"] == undisturbed
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, usual)
    wait_until(lambda: job in ok(server.http.get("/v1/jobs", params={"state": "failed"}))["items"])
    assert sorted(server.data_dir.glob("*/*")) == files
    assert site.scores(site.submit(PLAIN)) == undisturbed


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_jobs_outlive_the_server(site, undisturbed, how):
    with site.job_held_midway(PLAIN | {"random_state": None}) as (running, _):
        queued = site.submit(PLAIN)
        stored = {kind: list(site.client.records(kind)) for kind in ("datasets", "models")}
        site.server.process.send_signal(how)
        assert site.server.process.wait() == (-how if how == signal.SIGKILL else 0)
    site.start_server()
    assert site.scores(queued) == undisturbed
    job = site.client.job(running)
    assert job["attempts"] == (2 if how == signal.SIGKILL else 1)
    assert site.scores(running) == pytest.approx(site.scores(site.submit(job["params"])), abs=1e-6)
    assert all(record in site.client.records(kind) for kind, records in stored.items() for record in records)
    assert site.client.predict("kept", ROWS)["scores"] == undisturbed


def test_a_job_outlives_its_worker(site, undisturbed):
    with site.job_held_midway(PLAIN) as (job, worker):
        kill(worker)
        wait_until(lambda: site.client.job(job)["message"] == "waiting for a worker")
    site.start_worker()
    assert site.scores(job) == undisturbed


@pytest.mark.parametrize("victim", ["server", "worker"])
def test_scoring_outlives_a_kill(site, undisturbed, victim):
    with site.scoring_held_midway("kept") as (job, worker):
        kill(site.server.process if victim == "server" else worker)
    (site.start_server if victim == "server" else site.start_worker)()
    record = site.client.wait(job, timeout=200)
    assert (record["state"], record["attempts"]) == ("succeeded", 2 if victim == "server" else 1), record["error"]
    expected = site.client.predict("kept", blobs(8_000, spread=2)[0])["predictions"]
    assert site.server.http.get(f"/v1/jobs/{job}/result").text.split() == ["prediction", *map(str, expected)]


def test_scoring_holds_its_model_until_it_is_cancelled(site):
    http, model = site.server.http, site.client.wait(site.submit(PLAIN))["model_id"]
    with site.scoring_held_midway(model) as (job, _):
        assert "in use by a job" in refusal(http.delete(f"/v1/models/{model}"), 409)
        assert "running" in refusal(http.get(f"/v1/jobs/{job}/result"), 409)
        assert site.client.cancel(job)["state"] == "cancelled"
    site.client.delete("models", model)
    assert "cancelled" in refusal(http.get(f"/v1/jobs/{job}/result"), 409)
    wait_until(lambda: not list((site.server.data_dir / "incoming").iterdir()))
    assert not list((site.server.data_dir / "results").glob(f"{job}*"))


def test_a_refinement_outlives_the_scheduler(site, undisturbed):
    whole = site.submit(REFINED)
    exact = site.scores(whole)
    with site.job_held_midway(REFINED, first_seconds=1.2) as (job, worker):  # long enough for a checkpoint to fall due
        assert list((site.server.data_dir / "checkpoints" / job).iterdir())
        kill(site.scheduler)
        kill(worker)  # it would exit by itself, and a supervisor would start another
    wait_until(lambda: "waiting for the scheduler" in (site.client.job(job)["message"] or ""))
    assert site.client.cluster()["state"] != "running" and site.server.http.get("/readyz").is_success
    assert site.client.predict("kept", ROWS)["scores"] == undisturbed
    site.start_scheduler()
    site.start_worker()
    assert site.scores(job) == pytest.approx(exact, abs=2e-2)
    resumed, fresh = (site.client.job(each)["report"] for each in (job, whole))
    assert resumed["converged"]
    assert resumed["refinement"][0]["gap"] != pytest.approx(fresh["refinement"][0]["gap"]), "it began again from zero"
    assert site.scores(site.submit(PLAIN)) == undisturbed


def test_jobs_that_cannot_go_on_fail_with_the_reason(site):
    with site.job_held_midway(PLAIN) as (deadly, worker):
        stranded = site.submit(PLAIN)
        kill(site.server.process)
        kill(worker)
    with closing(sqlite3.connect(site.server.data_dir / "records.sqlite")) as database, database:
        database.execute("UPDATE jobs SET record = json_set(record, '$.attempts', 3) WHERE id = ?", [deadly])
        database.execute("UPDATE jobs SET crc32 = NULL WHERE id = ?", [deadly])
    site.start_server(cluster_timeout=1)
    assert "died during each of 3 attempts" in site.client.wait(deadly)["error"]
    assert "waiting for a worker" in site.client.wait(stranded)["error"]
    site.client.delete("datasets", site.dataset["id"])
