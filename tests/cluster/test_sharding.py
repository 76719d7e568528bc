"""One refinement over several real workers, and what they do in their spare time."""

import asyncio
import contextlib
import itertools
import os
import signal
import threading
import time

import numpy as np
import pytest

from kmdr_service.backends import has_gpu
from kmdr_service.backends.kernels import InputTransform, Kernel
from kmdr_service.cluster import dask_compat, peers, sharded, shards
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support import oracle
from tests.support.clusters import cancel_once_under_way, cluster_of, is_idle, tls_required
from tests.support.processes import wait_until

X, Y = oracle.noisy_classes(9000, 4)
DATA = MemoryDataset(Chunk(X, Y))
GAMMA = 0.25


@pytest.fixture(scope="module")
def cluster():
    with cluster_of(3) as client:
        yield client


@pytest.fixture
def three(cluster):
    cluster.wait_for_workers(3)
    return cluster


def plan_for(task="classification", **params):
    return Plan(task=task, params=Params(refine=True, gamma=GAMMA, random_state=3, **params))


@contextlib.contextmanager
def changed(client, change):
    """`change(monkeypatch)` holds on the workers meanwhile."""

    def apply(dask_worker):
        dask_worker.patches = pytest.MonkeyPatch()
        change(dask_worker.patches)

    client.run(apply)
    try:
        yield
    finally:
        client.run(lambda dask_worker: dask_worker.patches.undo())


def assert_same_optimum(model, expected):
    assert model.report["converged"]
    assert model.report["dual_objective"] == pytest.approx(expected.report["dual_objective"], rel=1e-3)


def assert_true_certificate(model, C, X=X, Y=Y, rounding=5e-4):
    p, lo, hi = oracle.two_class_qp(Y, C)
    beta = np.zeros(len(X))
    beta[model.support] = model.dual_coef[0]
    g = p - model.dual_coef[0] @ oracle.kernel_matrix(model.support_vectors, X, "rbf", model.kernel.gamma)
    assert model.report["dual_objective"] == pytest.approx(beta @ (p + g) / 2, rel=1e-5)
    assert model.report["violation"] == pytest.approx(g[beta < hi].max() - g[beta > lo].min(), abs=rounding)


@pytest.mark.parametrize("keeps_a_shard", [False, True])
@pytest.mark.parametrize(
    ("task", "y"), [("classification", Y), ("regression", X[:, 0] + Y), ("one_class", None)], ids=["svc", "svr", "one"]
)
def test_shards_reach_the_same_optimum_every_time(device, three, task, y, keeps_a_shard):
    data, plan, runner = MemoryDataset(Chunk(X, y)), plan_for(task, C=10), ClusterRunner(three, device, shard=True)

    def change(patches):
        patches.setattr(sharded, "_keeps_a_shard", lambda *_: keeps_a_shard)
        patches.setattr("kmdr_service.solver.schedule._UPDATE_SHARE", 0)  # shrinks as a large problem would

    with changed(three, change):
        model, again = (train(data, plan, runner) for _ in range(2))
    assert "each of 3 workers" in model.report["device_name"]
    assert_same_optimum(model, train(data, plan, Runner(device)))
    np.testing.assert_array_equal(again.dual_coef, model.dual_coef)
    if task == "classification":
        assert_true_certificate(model, C=10)
    wait_until(lambda: is_idle(three))


def test_a_shards_sums_are_right_however_far_it_worked_ahead(device):
    rows, transform = X[:3000], InputTransform(Kernel("rbf"), np.zeros(4), np.full(4, np.sqrt(2 * GAMMA / np.log(2))))
    generator = np.random.default_rng(0)
    a, b, c, none = (shards.WeightedRows(X[-size:][:size], generator.normal(size=size)) for size in (1500, 70, 2100, 0))
    A, B, C = (terms.coefficients @ oracle.kernel_matrix(terms.X, rows, "rbf", GAMMA) for terms in (a, b, c))
    few, twice = np.arange(5, 900, 3), np.tile(np.arange(len(rows)), 2)
    script = [
        (few, a, [b, none], False, A),
        (few[:0], b, [a], False, B),
        (twice, c, [], True, A + B + C),
        (few, b, [c], False, B),
        (twice, a, [], False, A),
        (twice, none, [b], True, B + C),
        (twice, a, [], True, A),
    ]

    def answers(steps):
        shard, found = shards.Shard(device, rows, transform, False), []
        for active, *question, exact in script:
            shard.activate(active)
            found.append(shard.sums(*question))
            np.testing.assert_allclose(found[-1], exact[active], atol=1e-3)
            all(shard.work_ahead() for _ in range(steps))
        return np.concatenate(found)

    for steps in (2, 1000):
        np.testing.assert_array_equal(answers(steps), answers(0))


def test_the_certificate_is_true_where_float32_only_just_suffices(device, three):
    """Many large multipliers under a flat kernel: summed in parts of one sign, they round several times worse."""
    rows, y = oracle.noisy_classes(16000, 4, noise=1.5)
    plan = Plan(params=Params(refine=True, C=40, gamma=0.02, gap=0, random_state=3))
    model = train(MemoryDataset(Chunk(rows, y)), plan, ClusterRunner(three, device, shard=True))
    assert model.report["converged"]
    assert_true_certificate(model, 40, rows, y)


def test_shards_follow_a_move_to_float64(device, three):
    def change(patches):
        patches.setattr("kmdr_service.solver.solve._may_be_rounding", lambda *_: True)

    with changed(three, change):
        model = train(DATA, plan_for(C=10), ClusterRunner(three, device, shard=True))
    assert "each of 3 workers" in model.report["device_name"]
    assert model.report["converged"]
    assert_true_certificate(model, C=10, rounding=1e-9)
    wait_until(lambda: is_idle(three))


def test_a_sharded_run_that_is_cut_short_reports_the_point_it_returns(device, three):
    def change(patches):
        rounds = itertools.count()
        patches.setattr("kmdr_service.solver.rounds._Clock.is_up", lambda *_: next(rounds) >= 3)

    plan = plan_for(C=100, gap=0, tol=1e-4, max_time=1000, n_subsamples=1, subsample_size=4)
    with changed(three, change):
        model = train(DATA, plan, ClusterRunner(three, device, shard=True))
    assert (model.report["stop_reason"], model.report["method"]) == ("max_time ran out", "exact")
    assert_true_certificate(model, C=100, rounding=5e-3)
    wait_until(lambda: is_idle(three))


def test_a_small_refinement_is_not_sharded(three):
    model = train(MemoryDataset(Chunk(X[:5000], Y[:5000])), plan_for(), ClusterRunner(three, "cpu"))
    assert "workers" not in model.report["device_name"]


@pytest.mark.parametrize("scheme", ["tls", "inproc"])
def test_other_kinds_of_cluster_shard_too(scheme, tmp_path):
    wide = MemoryDataset(Chunk(np.tile(X[:4000], 100) / 10, Y[:4000]))  # messages larger than a socket's buffers
    with (
        tls_required(tmp_path) if scheme == "tls" else contextlib.nullcontext(),
        cluster_of(2, processes=scheme == "tls") as client,
    ):
        assert all(address.startswith(scheme) for address in client.nthreads())
        model = train(wide, plan_for(), ClusterRunner(client, "cpu", shard=True))
    assert "each of 2 workers" in model.report["device_name"]
    assert_same_optimum(model, train(wide, plan_for(), Runner("cpu")))


@pytest.mark.parametrize("fault", ["refuses", "is silent"])
def test_workers_that_cannot_be_reached_are_left_out(three, fault):
    unreachable = sorted(three.nthreads())[:2]  # whichever worker solves, it cannot reach at least one

    def change(patches):
        open_comm = dask_compat.open_comm

        async def open_some(worker, address, handler):
            if address not in unreachable:
                return await open_comm(worker, address, handler)
            if fault == "is silent":
                await asyncio.Event().wait()
            raise ConnectionRefusedError

        patches.setattr(dask_compat, "open_comm", open_some)
        patches.setattr(peers, "_CONNECT_SECONDS", 2)

    with changed(three, change):
        model = train(DATA, plan_for(), ClusterRunner(three, "cpu", shard=True))
    assert "each of 3 workers" not in model.report["device_name"]
    assert_true_certificate(model, C=1)
    wait_until(lambda: is_idle(three))


@pytest.mark.parametrize("method", ["__init__", "activate", "sums"])
def test_a_shards_error_is_the_jobs(three, method):
    def fail(*_):
        raise MemoryError("the shard's device is full")

    with (
        changed(three, lambda patches: patches.setattr(shards.Shard, method, fail)),
        pytest.raises(MemoryError, match="shard's device"),
    ):
        train(DATA, plan_for(), ClusterRunner(three, "cpu", shard=True))
    wait_until(lambda: is_idle(three))


def test_a_shard_gives_its_gpu_memory_back(three):
    if not has_gpu():
        pytest.skip("no GPU")

    def pooled_bytes():
        import cupy

        return cupy.get_default_memory_pool().total_bytes()

    def keep_nothing(patches):
        for module in ("graph", "shards"):
            patches.setattr(f"kmdr_service.cluster.{module}.KEPT_DEVICE_MEMORY", 0.0)

    wide = MemoryDataset(Chunk(np.tile(X, 250) / 16, Y))
    with changed(three, keep_nothing):
        model = train(wide, plan_for(), ClusterRunner(three, "cuda", shard=True))
        wait_until(lambda: is_idle(three))
    assert "each of 3 workers" in model.report["device_name"]
    assert sorted(three.run(pooled_bytes).values())[1] < 2**21


def pid_of(client, role):
    busy = {address for address, keys in client.processing().items() if keys}
    return next(pid for address, pid in client.run(os.getpid).items() if (address in busy) == (role == "solver"))


@pytest.mark.parametrize("freeze", [False, True])
def test_cancelling_frees_every_worker_even_if_one_hangs(three, freeze):
    frozen = []

    def stop_a_shard():
        frozen.append(pid_of(three, "shard"))
        os.kill(frozen[0], signal.SIGSTOP)
        time.sleep(0.5)

    pids = three.run(os.getpid)
    try:
        cancel_once_under_way(ClusterRunner(three, "cpu", shard=True), DATA, *[stop_a_shard] * freeze)
        awake = [address for address, pid in pids.items() if pid not in frozen]
        wait_until(
            lambda: not any(three.run(lambda dask_worker: len(dask_worker.active_threads), workers=awake).values())
        )
    finally:
        for pid in frozen:
            os.kill(pid, signal.SIGCONT)
    wait_until(lambda: is_idle(three))


@pytest.mark.parametrize("victim", ["shard", "solver"])
def test_sharded_refinement_survives_losing_a_worker(three, victim, tmp_path):
    plan, under_way, killed = plan_for(C=100, gap=0), threading.Event(), []

    def kill():
        under_way.wait()
        killed.append(pid_of(three, victim))
        os.kill(killed[0], signal.SIGKILL)

    threading.Thread(target=kill, daemon=True).start()
    monitor = Monitor(lambda event: event.get("refinement") and under_way.set(), checkpoints=tmp_path)
    model = train(DATA, plan, ClusterRunner(three, "cpu", shard=True), monitor)
    assert killed
    assert_same_optimum(model, train(DATA, plan, Runner("cpu")))
    assert_true_certificate(model, C=100)
    wait_until(lambda: is_idle(three))


@pytest.mark.parametrize("when_unshrinking", [False, True])
def test_work_done_ahead_is_made_up_for_when_its_connection_breaks(three, when_unshrinking):
    def change(patches):
        original, calls = shards.Shard.sums, []

        def hang_up_once(shard, terms, expected, asked):
            shard.is_ahead = getattr(shard, "is_ahead", False) or any(len(more.X) for more in expected)
            if shard.is_ahead and asked == when_unshrinking and not calls:
                calls.append(asked)
                raise SystemExit  # ends the shard's thread, and so its connection
            return original(shard, terms, expected, asked)

        patches.setattr(shards.Shard, "sums", hang_up_once)
        patches.setattr(shards, "calls", calls, raising=False)
        patches.setattr("kmdr_service.solver.schedule._UPDATE_SHARE", 0)

    with changed(three, change):
        model = train(DATA, plan_for(C=10), ClusterRunner(three, "cpu", shard=True))
        assert any(three.run(lambda: len(shards.calls)).values())
    assert "each of 3 workers" in model.report["device_name"]
    assert model.report["converged"]
    assert_true_certificate(model, C=10)


def test_sharded_refinement_goes_on_once_the_scheduler_drops_a_hung_worker():
    """A hung process closes no connection. This has a cluster of its own, since the worker does not come back."""
    plan, under_way, frozen = plan_for(C=100, gap=0), threading.Event(), []

    def freeze():
        under_way.wait()
        pids = client.run(os.getpid)
        frozen.append(pid_of(client, "shard"))
        os.kill(frozen[0], signal.SIGSTOP)
        address = next(address for address, pid in pids.items() if pid == frozen[0])
        client.sync(client.scheduler.unregister, address=address, stimulus_id="hung")  # as worker-ttl would

    with cluster_of(3) as client:
        threading.Thread(target=freeze, daemon=True).start()
        monitor = Monitor(lambda event: event.get("refinement") and under_way.set())
        try:
            model = train(DATA, plan, ClusterRunner(client, "cpu", shard=True), monitor)
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGKILL)
    assert "each of 2 workers" in model.report["device_name"]
    assert model.report["converged"]
    assert_true_certificate(model, C=100)
