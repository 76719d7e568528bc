"""The CPU backend's paths for long dense rows, many groups and many small QPs, against the float64 oracle."""

import itertools
import threading

import numpy as np
import pytest

from kmdr_service.backends.cpu import blocks, kept_rows, kernel_cache, shared
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockStop, QPBatch
from kmdr_service.backends.rounds import Round
from tests.backends.test_backends import cuts_for, loaded, qp
from tests.backends.test_voting import own_of, scores_of
from tests.support import oracle


@pytest.mark.parametrize(
    ("name", "precise", "features", "sets"),
    [("rbf", False, 3, 101), ("rbf", False, 263, 101), ("rbf", True, 40, 7), ("linear", False, 40, 1)],
)
def test_many_groups_of_a_few_vectors(name, precise, features, sets):
    generator = np.random.default_rng(0)
    X = generator.normal(size=(400, features))
    backend, rows, load, kernel = loaded("cpu", X, name, precise)
    starts = np.cumsum([0, 0, *generator.integers(5, size=120), 200, 0])
    indices, coefficients = generator.integers(400, size=starts[-1]), generator.normal(size=(sets, starts[-1]))
    expansion = backend.expansion(rows, Groups(starts, indices, coefficients))
    for count in (0, 1, 273):
        K = kernel(X[indices], X[:count])
        expected = [coefficients[:, a:b] @ K[a:b] for a, b in itertools.pairwise(starts)]
        limit = (1e-10 if precise else 2e-5) * abs(K).max(initial=1)
        np.testing.assert_allclose(expansion.evaluate(load(X[:count])), expected, rtol=0, atol=limit)


def test_float64_is_exact_between_near_rows_that_are_far_from_the_centre():
    X = np.random.default_rng(0).normal(size=(80, 40)) * 0.5 + np.repeat([[-1e5], [1e5]], 40, axis=0)
    backend, rows, _, kernel = loaded("cpu", X, precise=True)
    sums = backend.expansion(rows, Groups.single(np.arange(80), np.ones(80))).evaluate(rows)
    np.testing.assert_allclose(sums[0, 0], kernel(X, X).sum(axis=1), rtol=1e-9)


def small_qps(y, lengths):
    batch, generator = QPBatch.zeros(len(lengths), max(lengths)), np.random.default_rng(0)
    for i, length in enumerate(lengths):
        own = np.concatenate([[y.argmin(), y.argmax()], generator.integers(len(y), size=length - 2)])
        batch.lengths[i], batch.rows[i, :length] = length, own
        batch.p[i, :length], batch.lo[i, :length], batch.hi[i, :length] = oracle.two_class_qp(y[own], 3.0)
    return batch


@pytest.mark.parametrize(
    ("name", "precise", "features"),
    [("rbf", False, 4), ("rbf", False, 450), ("poly", False, 50), ("exponential", False, 50), ("rbf", True, 50)],
)
def test_small_qps_of_mixed_sizes_from_a_warm_start(name, precise, features):
    X, y = oracle.noisy_classes(300, features)
    backend, rows, _, kernel = loaded("cpu", X, name, precise)
    batch, K, tol = small_qps(y, [200, 2, 6, 64, 3, 65, 33, 17]), kernel(X, X), 1e-8 if precise else 1e-3
    batch.beta[:] = backend.solve(rows, batch, BlockStop(tol, 25)).beta
    solution = backend.solve(rows, batch, BlockStop(tol, 100_000))
    for i, length in enumerate(batch.lengths):
        parts = (batch.rows, batch.p, batch.lo, batch.hi, solution.beta, solution.g)
        own, p, lo, hi, beta, g = (part[i, :length] for part in parts)
        oracle.assert_feasible(lo, hi, beta)
        assert oracle.violation(K[np.ix_(own, own)], p, lo, hi, beta) < 1.1 * tol
        np.testing.assert_allclose(g, p - K[np.ix_(own, own)] @ beta, atol=tol / 5)


@pytest.mark.parametrize(("name", "features"), [("rbf", 4), ("rbf", 450), ("exponential", 50)])
def test_rows_made_in_advance_give_the_same_solution_as_rows_made_when_needed(monkeypatch, name, features):
    X, y = oracle.noisy_classes(300, features)
    backend, rows, _, _ = loaded("cpu", X, name)
    solutions = []
    for threads in (1, 4):
        monkeypatch.setattr(blocks, "thread_count", lambda threads=threads: threads)
        solutions.append(backend.solve(rows, small_qps(y, [290]), BlockStop(1e-3, 100_000)).beta)
    np.testing.assert_array_equal(*solutions)


@pytest.mark.parametrize(("name", "each_row_twice"), [("rbf", False), ("rbf", True), ("linear", True)])
def test_rounds_end_alike_with_all_some_or_none_of_the_kernel_rows_kept(monkeypatch, name, each_row_twice):
    X, y = oracle.noisy_classes(700, 70)
    X /= 8 if name == "linear" else 1
    backend, rows, _, kernel = loaded("cpu", X, name)
    batch = qp(y[:600])
    batch.rows[0] = 50 + (np.arange(600) % 300 if each_row_twice else np.arange(600))
    K, ends, missing = kernel(X[batch.rows[0]], X[batch.rows[0]]), [], []
    for room in (1 << 30, 100_000, 0):
        monkeypatch.setattr(kept_rows, "MOST_BYTES", room)
        state = backend.start(rows, batch)
        for number in range(9):
            if number == 3:
                state.shrink(cuts_for(state.status(), [100, 101]), 201)
            cuts = cuts_for(state.status(), [70, 67])
            state.advance(Round(cuts, 1, 137, False, 11, 5, 1.0, BlockStop(1e-4, 200, reduction=0.1)))
        state.unshrink()
        ends.append(state.multipliers())
        assert state.status().dual == pytest.approx(oracle.objective(K, batch.p[0], ends[-1]), rel=1e-6)
        violation = oracle.violation(K, batch.p[0], batch.lo[0], batch.hi[0], ends[-1])
        assert state.status().violation == pytest.approx(violation, abs=1e-4)
        missing.append(getattr(state._engine, "_kept", None) and state._engine._kept.missing)
        del state  # its kept rows count against the next one's room
    assert missing[0] < missing[1] and missing[2] is None
    np.testing.assert_allclose(ends[1:], [ends[0]] * 2, atol=1e-6)


def test_no_more_kernel_rows_are_kept_once_others_have_taken_the_memory(monkeypatch):
    _, rows, _, _ = loaded("cpu", oracle.noisy_classes(300, 70)[0])
    monkeypatch.setattr(kept_rows, "_PIECE_BYTES", 50_000)
    kept, everything = kept_rows.KeptRows.if_room(rows, np.arange(300)), np.arange(300)
    kept.keep(everything[:100])
    monkeypatch.setattr(kept_rows, "available_bytes", lambda: 1 << 20)
    kept.keep(everything)
    assert 150 < kept.missing <= 200


@pytest.mark.parametrize("precise", [False, True])
def test_many_small_classes_vote_in_registers(precise):
    generator, classes = np.random.default_rng(0), 43
    X, labels = generator.normal(size=(130, 5)), np.sort(generator.choice([0, *range(2, classes)], 130))
    backend, rows, load, kernel = loaded("cpu", X, precise=precise)
    dual_coef, pairs = generator.normal(size=(classes - 1, 130)), list(itertools.combinations(range(classes), 2))
    weights = np.array([dual_coef[j - 1] * (labels == i) + dual_coef[i] * (labels == j) for i, j in pairs])
    expansion = backend.expansion(rows, Groups(labels.searchsorted(np.arange(classes + 1)), np.arange(130), dual_coef))
    intercepts = generator.normal(size=len(pairs))
    found = expansion.pair_outputs(rows, intercepts)
    outputs = found.all()
    np.testing.assert_allclose(outputs, kernel(X, X) @ weights.T + intercepts, rtol=0, atol=1e-10 if precise else 2e-5)
    np.testing.assert_allclose(found.scores(), scores_of(outputs, classes), atol=1e-12)
    np.testing.assert_array_equal(found.own(labels), own_of(outputs, labels, classes))
    assert expansion.pair_outputs(load(X[:0]), intercepts).scores().shape == (0, classes)


@pytest.mark.parametrize(
    ("name", "precise", "features"), [("rbf", False, 4), ("rbf", False, 36), ("poly", False, 70), ("rbf", True, 12)]
)
def test_a_mirrored_triangle_gives_the_same_solutions_as_rows_made_when_needed(name, precise, features):
    X, y = oracle.noisy_classes(300, features)
    _, rows, _, kernel = loaded("cpu", X, name, precise)
    for length in (75, 128, 203):
        batch, solver, stop = small_qps(y, [length]), blocks.BlockSolver(), BlockStop(1e-3, 100_000)
        when_needed = solver.solve(rows, batch, stop)
        solver._scratch.last_qp[:], solver._scratch.bytes[:] = 1e9, 255
        mirrored, own = solver.solve(rows, batch, stop), X[batch.rows[0]]
        np.testing.assert_array_equal(mirrored.beta, when_needed.beta)
        table = solver._scratch.bytes.view(rows.X.dtype).reshape(length + 4, -1)[4:, :length]
        np.testing.assert_allclose(table, K := kernel(own, own), rtol=0, atol=2e-6 * abs(K).max())


@pytest.mark.parametrize(("name", "features"), [("rbf", 300), ("exponential", 170)])
def test_qps_that_share_kernel_values_end_as_they_do_alone(name, features):
    X, y = oracle.noisy_classes(90, features)
    backend, rows, _, _ = loaded("cpu", X, name)
    batch, stop = small_qps(y, [70] * 9), BlockStop(1e-3, 100_000)
    assert shared.suits_sharing(rows, batch.rows) and not shared.suits_sharing(rows, batch.rows[:2])
    together = backend.solve(shared.sharing(rows, batch.rows, lambda: None), batch, stop)
    np.testing.assert_array_equal(together.beta, backend.solve(rows, batch, stop).beta)


@pytest.mark.parametrize(("precise", "features"), [(False, 5), (False, 40), (True, 5), (True, 40)])
def test_groups_that_share_vectors_have_the_sums_that_they_have_alone(precise, features):
    X, generator = oracle.noisy_classes(300, features)[0], np.random.default_rng(0)
    backend, rows, load, kernel = loaded("cpu", X, precise=precise)
    weights = generator.normal(size=(40, 300)) * (generator.random((40, 300)) < 0.6) * (np.arange(300) % 7 > 0)
    weights[3] = 0
    groups = Groups.nonzero(np.tile(np.arange(300), (40, 1)), weights)
    expansion = backend.expansion(rows, groups)
    assert isinstance(expansion, shared.SharingExpansion)
    found = expansion.evaluate(queries := load(X[:150]))
    np.testing.assert_allclose(found[:, 0], weights @ kernel(X, X[:150]), rtol=0, atol=1e-10 if precise else 2e-5)
    np.testing.assert_array_equal(found[:2], backend.expansion(rows, groups.take(np.arange(2))).evaluate(queries))
    assert expansion.evaluate(load(X[:0])).shape == (40, 1, 0)


def test_a_small_qp_that_needed_every_row_does_not_make_a_large_one_compute_them_all():
    rows, scratch = loaded("cpu", oracle.noisy_classes(600, 4)[0], "rbf")[1], threading.local()
    for last_qp, expected in (((550, 600), True), ((55, 60), False)):
        scratch.last_qp = np.array(last_qp, float)
        assert kernel_cache.suits_triangle.py_func(kernel_cache.workspace(rows, 600, False, scratch), 600) == expected
