"""Refinement against LIBSVM and the float64 oracle."""

import dataclasses
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

from kmdr_service.backends.rounds import BINS, Costs, Status
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.errors import Cancelled
from kmdr_service.model.predictor import Predictor
from kmdr_service.solver import rounds as solver_rounds
from kmdr_service.solver.certificate import StopReason
from kmdr_service.solver.kernel_matrix import KernelMatrix
from kmdr_service.solver.schedule import Schedule
from kmdr_service.solver.stopping import Observer, Stopping
from kmdr_service.training import progress
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support import oracle
from tests.support.blocks import shrink_blocks

X, Y = oracle.noisy_classes(1501, 4)


@pytest.fixture
def small_blocks(device, monkeypatch):
    """Makes a few hundred rows take the path of a few hundred thousand: many blocks, many rounds, shrinking."""
    shrink_blocks(monkeypatch, device, 32, smallest_block=32, block=64, largest_block=96, lanes=4)
    return device


def refined(device, X=X, y=Y, weights=None, task="classification", monitor=Monitor(), **params):  # noqa: B008
    plan = Plan(task=task, params=Params(**{"refine": True, "random_state": 0, "gamma": 0.25} | params))
    return train(MemoryDataset(Chunk(X, y, weights)), plan, Runner(device), monitor)


def multipliers(rows, support, coefficients):
    beta = np.zeros(rows)
    beta[support] = coefficients[0]
    return beta


def audit(model, X, y, C, weights=1.0):
    """The oracle's K, qp and the model's multipliers, which must be feasible."""
    K = oracle.kernel_matrix(X, X, *dataclasses.astuple(model.kernel))
    p, lo, hi = oracle.two_class_qp(y, C, weights)
    beta = multipliers(len(X), model.support, model.dual_coef)
    oracle.assert_feasible(lo, hi, beta)
    return K, p, lo, hi, beta


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "exponential"])
def test_the_default_stop_is_libsvms_optimum_and_the_gap_is_true(small_blocks, kernel):
    model = refined(small_blocks, C=2, kernel=kernel, coef0=1)
    K, p, lo, hi, beta = audit(model, X, Y, 2)
    function = partial(oracle.kernel_matrix, kernel=kernel, gamma=0.25) if kernel == "exponential" else kernel
    peer = SVC(C=2, kernel=function, gamma=0.25, coef0=1).fit(X, Y)
    dual, report = oracle.objective(K, p, beta), model.report
    assert report["converged"] and report["method"] == "exact" and report["rounds"] > 5
    assert dual == pytest.approx(oracle.objective(K, p, multipliers(len(X), peer.support_, peer.dual_coef_)), rel=1e-3)
    assert report["dual_objective"] == pytest.approx(dual, rel=1e-5)
    assert oracle.least_gap(K, p, lo, hi, beta) / dual <= 1.02 * report["duality_gap"] + 1e-6 < 1.1e-3
    assert (Predictor(model, small_blocks).predict(X).labels == peer.predict(X)).mean() > 0.99


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
def test_without_a_gap_the_violation_is_under_tol(small_blocks, kernel):
    model = refined(small_blocks, X[:701], Y[:701], kernel=kernel, gap=0)
    assert model.report["converged"] and oracle.violation(*audit(model, X[:701], Y[:701], 1)) < 1.05e-3
    assert (model.report["duality_gap"] is None) == (kernel == "sigmoid")


@pytest.mark.parametrize("selection", ["second_order", "first_order", "adaptive"])
def test_blocks_of_the_real_size(device, selection):
    rows, labels = oracle.noisy_classes(4999, 3)
    model = refined(device, rows, labels, C=10, gap=0, pair_selection=selection)
    assert model.report["rounds"] > 1 and oracle.violation(*audit(model, rows, labels, 10)) < 1.05e-3


def test_a_tolerance_beyond_float32_is_met(small_blocks):
    model = refined(small_blocks, X[:300], Y[:300], gap=0, tol=1e-9)
    assert model.report["converged"] and oracle.violation(*audit(model, X[:300], Y[:300], 1)) < 1.05e-9


def test_the_same_seed_gives_the_same_model(small_blocks):
    first, second = (refined(small_blocks, C=5) for _ in range(2))
    np.testing.assert_array_equal(first.dual_coef, second.dual_coef)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.integers(33, 1201),
    features=st.integers(1, 19),
    duplicates=st.sampled_from([0, 0.5, 0.95]),
    rare=st.sampled_from([0.5, 0.05, 0.001]),
    C=st.sampled_from([1e-3, 1, 100, 1e5]),
    gamma=st.sampled_from([1e-9, 1e-3, 0.3, 30, 1e9]),
    weighted=st.booleans(),
)
def test_awkward_problems_end_feasible_and_honest(
    small_blocks, monkeypatch, rows, features, duplicates, rare, C, gamma, weighted
):
    monkeypatch.setattr(solver_rounds, "MAX_ROUNDS", 300)
    generator = np.random.default_rng(rows)
    X = generator.normal(size=(rows, features))
    X[: int(duplicates * rows)] = X[generator.integers(rows - 3, rows, int(duplicates * rows))]
    y = (np.argsort(np.argsort(X[:, 0] + generator.normal(size=rows))) < max(1, rare * rows)).astype(int)
    weights = generator.uniform(0.1, 10, rows) if weighted else np.ones(rows)
    model = refined(small_blocks, X, y, weights, C=C, gamma=gamma, subsample_size=rows)
    qp, report = audit(model, X, y, C, weights), model.report
    if not report["converged"]:
        assert report["stop_reason"] in report["warnings"][0] and C >= 100
    elif "tol" in report["stop_reason"]:
        assert oracle.violation(*qp) < 2e-3
    else:
        assert oracle.least_gap(*qp) < 1.2e-3 * oracle.objective(qp[0], qp[1], qp[4])


def test_a_run_that_gets_nowhere_ends_and_says_so(small_blocks):
    model = refined(small_blocks, X[:200], Y[:200], gap=0, tol=1e-25)
    assert not model.report["converged"] and model.report["stop_reason"] == "the solver stopped making progress"
    assert oracle.violation(*audit(model, X[:200], Y[:200], 1)) < 1e-9


def test_slow_passes_over_many_rows_are_no_stall(monkeypatch):
    """A pass over a few thousand rows takes hundreds of rounds here, as one over half a million does on few cores."""
    shrink_blocks(monkeypatch, "cpu", 32, smallest_block=8, block=8, largest_block=8, lanes=1)
    rows, labels = oracle.noisy_classes(3000, 4)
    model = refined("cpu", rows, labels, C=100, gamma=4, gap=0.5)
    assert model.report["converged"] and model.report["duality_gap"] < 0.5


@pytest.mark.parametrize(("free", "reduction"), [(1000, 0.5), (100_000, 0.15)])
def test_a_block_eases_off_near_the_goal_only_if_it_holds_every_free_variable(free, reduction):
    ranks = np.zeros((2, BINS), int)
    ranks[:, BINS // 2 - 1] = 100_000
    status = Status(**dict.fromkeys(Status._fields, 1.0) | {"free": free, "ranks": ranks})
    schedule = Schedule(Costs(1e-3, 1e-6, 1e-9, 1, 2048, 2048, 2048), 1e-3, "second_order", 0)
    assert schedule.plan(status, needed=0.9).stop.reduction == reduction


def test_rounds_on_streams_are_larger_and_longer_than_a_single_qps():
    ranks = np.zeros((2, BINS), int)
    ranks[:, BINS - 1] = 10_000
    status = Status(**dict.fromkeys(Status._fields, 1.0) | {"free": 100, "ranks": ranks})
    costs = Costs(3e-4, 1e-6, 1e-12, 32, 2048, 1024, 3072, has_streams=True)
    alone, beside = (Schedule(it, 1e-3, "second_order", 0).plan(status, 0.1) for it in (costs, costs.beside_others()))
    assert (alone.size, beside.size) == (1024, 3072)
    assert beside.stop.max_steps / beside.size > 2 * alone.stop.max_steps / alone.size


@pytest.mark.parametrize(("rounds", "method"), [(0, "mean rule"), (2, "mean rule"), (40, "exact")])
def test_a_run_cut_short_is_no_worse_than_the_mean_rule(small_blocks, monkeypatch, rounds, method):
    calls = iter(range(10**6))
    monkeypatch.setattr(solver_rounds._Clock, "is_up", lambda *_: next(calls) >= rounds)
    shared = {"C": 100, "gamma": 1.0, "subsample_size": 32, "n_subsamples": 16}
    cut, plain = refined(small_blocks, max_time=1000, **shared), refined(small_blocks, refine=False, **shared)
    assert not cut.report["converged"] and cut.report["stop_reason"] == "max_time ran out"
    accuracy, plain_accuracy = ((Predictor(m, small_blocks).predict(X).labels == Y).mean() for m in (cut, plain))
    assert cut.report["method"] == method
    assert accuracy > plain_accuracy if method == "exact" else accuracy == plain_accuracy


def test_a_run_resumes_from_its_checkpoint(small_blocks, monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(progress, "_CHECKPOINT_SECONDS", -1e9)
    monkeypatch.setattr(progress, "_PROGRESS_SECONDS", -1.0)
    whole = refined(small_blocks, C=10).report

    def stop_near_the_end(event):
        if event.get("refinement") and event["refinement"][-1]["gap"] < 3e-3:
            raise Cancelled

    with pytest.raises(Cancelled):
        refined(small_blocks, C=10, monitor=Monitor(stop_near_the_end, checkpoints=tmp_path))
    resumed = refined(small_blocks, C=10, monitor=Monitor(checkpoints=tmp_path)).report
    assert resumed["converged"] and resumed["rounds"] < whole["rounds"] / 2
    assert resumed["dual_objective"] == pytest.approx(whole["dual_objective"], rel=1e-3)
    [checkpoint] = tmp_path.iterdir()
    saved = checkpoint.read_bytes()
    for content in (saved[:300], saved[:200] + bytes(1000) + saved[1200:]):  # zeros are within the bounds
        checkpoint.write_bytes(content)
        assert refined(small_blocks, C=10, monitor=Monitor(checkpoints=tmp_path)).report["rounds"] == whole["rounds"]
    assert caplog.text.count(f"{checkpoint} is damaged") == 2


@pytest.mark.parametrize("gap", [1e-3, 0])
def test_a_large_c_keeps_the_fast_sums_and_its_certificate_is_true_in_float64(small_blocks, monkeypatch, gap):
    X, y = oracle.noisy_classes(600, 4, noise=0.1)
    monkeypatch.setattr(KernelMatrix, "use_float64", lambda _: pytest.fail("the rounds moved to float64"))
    report = (model := refined(small_blocks, X, y, C=3000, gap=gap)).report
    K, p, lo, hi, beta = audit(model, X, y, 3000)
    assert report["converged"]
    assert report["violation"] == pytest.approx(oracle.violation(K, p, lo, hi, beta), abs=1e-8)
    assert report["dual_objective"] == pytest.approx(oracle.objective(K, p, beta), rel=1e-10)


def test_corrections_that_get_nowhere_soon_give_way_to_float64():
    """Rounding poses as a gain here, and once kept the corrected rounds going for thousands."""
    costs, stuck = (
        Costs(1e-3, 1e-6, 1e-9, 1, 64, 64, 64),
        Status(1, 0, 0, 1, 1, 1, 1, 64, 64, 1, 1, 1, 1, np.ones((2, BINS), int)),
    )
    state = mock.Mock(status=lambda: stuck, multipliers=lambda: np.zeros(64))
    stopping = Stopping(1e-3, 0, np.inf, "second_order", 0)
    solution = solver_rounds.solve_in_rounds(
        lambda _: state, np.zeros(64), costs, stopping, Observer(lambda: None), True
    )
    assert solution.certificate.stop is StopReason.STALLED and solution.rounds < 50
