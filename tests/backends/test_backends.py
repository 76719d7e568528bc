"""Each backend's primitives against the float64 oracle, at awkward sizes."""

import itertools

import numpy as np
import pytest

from kmdr_service.backends import get_backend, has_gpu
from kmdr_service.backends.kernels import Kernel
from kmdr_service.backends.protocol import Groups
from kmdr_service.backends.qp import BlockStop, QPBatch
from kmdr_service.backends.rounds import BINS, Cut, Round, bin_of
from kmdr_service.data.moments import Moments
from kmdr_service.errors import DeviceUnavailable
from kmdr_service.preprocessing.scaling import input_transform
from tests.support import oracle

KERNELS = ["linear", "poly", "rbf", "sigmoid", "exponential"]


def loaded(device, X, name="rbf", precise=False):
    """The backend, the rows on it, a way to load others, and the oracle's kernel."""
    backend, kernel = get_backend(device), Kernel(name, 1 / X.shape[1], 3, 0.5)
    transform = input_transform(kernel, None, Moments.of(X))

    def load(other):
        return backend.load(other, transform, precise)

    return backend, load(X), load, lambda A, B: oracle.kernel_matrix(A, B, name, kernel.gamma, 3, 0.5)


def qp(y, C=2.0):
    p, lo, hi = oracle.two_class_qp(y, C, np.linspace(0.5, 1.5, len(y)))
    rows = np.arange(len(y), dtype=np.int32)
    return QPBatch(rows[None], p[None], lo[None], hi[None], np.zeros((1, len(y))), np.array([len(y)], np.int32))


SHAPES = [("rbf", False, d) for d in (1, 17, 40, 54, 70, 123, 129, 301)] + [("rbf", True, 9)]
SHAPES += [(name, precise, d) for name in KERNELS if name != "rbf" for precise, d in [(0, 5), (0, 131), (1, 7)]]


@pytest.mark.parametrize(("name", "precise", "features"), SHAPES)
def test_kernel_sums(device, name, precise, features):
    generator = np.random.default_rng(features)
    X = generator.normal(size=(300, features)) + (name == "rbf") * 1000
    X[7] = X[3]
    backend, rows, load, kernel = loaded(device, X, name, bool(precise))
    starts, indices = np.array([0, 1, 1, 258, 391]), generator.integers(300, size=391)
    for sets, count in [(1, 1), (1, 515), (19, 131)]:
        queries = X[generator.integers(300, size=count)] + 0.1 * generator.normal(size=(count, features))
        coefficients, K = generator.normal(size=(sets, 391)), kernel(X[indices], queries)
        expected = [coefficients[:, a:b] @ K[a:b] for a, b in itertools.pairwise(starts)]
        sums = backend.expansion(rows, Groups(starts, indices, coefficients)).evaluate(load(queries))
        np.testing.assert_allclose(sums, expected, rtol=0, atol=(1e-10 if precise else 2e-5) * max(abs(K).max(), 1))


@pytest.mark.parametrize(("features", "density"), [(1, 1), (2, 1), (20, 0.3), (54, 1), (120, 0.1), (300, 1)])
def test_the_exponential_kernel_is_accurate_between_near_rows(device, features, density):
    generator = np.random.default_rng(features)
    X = generator.normal(size=(70, features)) * (generator.random((70, features)) < density) * features**0.5
    X = np.vstack([X * (1 + shift) for shift in (0, 0, 1e-6, 1e-4, 1e-2, 4e-2, 5e-2)] + [np.zeros((2, features))])
    backend, rows, _, kernel = loaded(device, X, "exponential")
    everything, coefficients = np.arange(len(X)), generator.normal(size=len(X))
    one_by_one = Groups(np.arange(len(X) + 1), everything, np.ones((1, len(X))))
    np.testing.assert_allclose(backend.expansion(rows, one_by_one).evaluate(rows)[:, 0], kernel(X, X), atol=2e-5)
    sums = backend.expansion(rows, Groups(np.array([0, len(X)]), everything, np.stack([coefficients] * 2)))
    np.testing.assert_allclose(sums.evaluate(rows)[0, 1], kernel(X, X) @ coefficients, atol=1e-4)
    sums = backend.expansion(rows, Groups.single(everything, coefficients))
    np.testing.assert_allclose(sums.evaluate(rows)[0, 0], kernel(X, X) @ coefficients, atol=1e-4)


def test_sums_of_many_wide_rows(device):
    """More tiles and stages than a GPU's pipeline holds at once, and groups that begin anywhere."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1700, 450))
    backend, rows, _, _ = loaded(device, X)
    squares = (X**2).sum(axis=1)
    K = np.exp((2 * X @ X.T - squares - squares[:, None]) / 450)
    starts, indices = np.array([0, 3, 1301, 6001]), generator.integers(1700, size=6001)
    for sets in (1, 2):
        coefficients = generator.normal(size=(sets, 6001))
        expected = [coefficients[:, a:b] @ K[indices[a:b]] for a, b in itertools.pairwise(starts)]
        sums = backend.expansion(rows, Groups(starts, indices, coefficients)).evaluate(rows)
        np.testing.assert_allclose(sums, expected, rtol=0, atol=3e-5)


@pytest.mark.parametrize("name", ["rbf", "exponential"])
def test_sparse_rows(device, name):
    X = (np.random.default_rng(0).random((200, 100)) < 0.05).astype(np.float32)
    X[0] = 0
    backend, rows, _, kernel = loaded(device, X, name)
    sums = backend.expansion(rows, Groups.single(np.arange(200), np.ones(200))).evaluate(rows)
    np.testing.assert_allclose(sums[0, 0], kernel(X, X).sum(axis=1), rtol=1e-6)


@pytest.mark.parametrize("name", ["rbf", "exponential"])
def test_a_query_far_from_every_vector_scores_zero(device, name):
    X = np.random.default_rng(0).normal(size=(20, 3))
    backend, rows, load, _ = loaded(device, X, name)
    queries = load(np.array([[1e5, 0, 0], [-1e30, 1e30, 0], [0, 0, 1e90]]))
    assert abs(backend.expansion(rows, Groups.single(np.arange(20), np.ones(20))).evaluate(queries)).max() < 1e-12


@pytest.mark.parametrize(
    ("name", "precise", "selection", "width"),
    [(name, False, "second_order", 131) for name in KERNELS]
    + [("rbf", False, selection, 257) for selection in ("first_order", "adaptive")]
    + [("rbf", True, "second_order", 131), ("poly", True, "second_order", 3), ("rbf", False, "second_order", 1100)],
)
def test_batched_smo_reaches_the_optimum(device, name, precise, selection, width):
    X, y = oracle.noisy_classes(1200, 4)
    X[1], y[:2] = X[0], [0, 1]  # equal rows with opposite labels
    backend, rows, _, kernel = loaded(device, X, name, precise)
    batch, tol = QPBatch.zeros(3, width), 1e-8 if precise else 1e-3
    for i, length in enumerate([width, 2, width - 1]):
        batch.lengths[i], batch.rows[i, :length] = length, np.arange(length)
        batch.p[i, :length], batch.lo[i, :length], batch.hi[i, :length] = oracle.two_class_qp(y[:length], 1 + i)
    solution = backend.solve(rows, batch, BlockStop(tol, 100_000, selection))
    for i, length in enumerate(batch.lengths):
        p, lo, hi, beta, g = (part[i, :length] for part in (batch.p, batch.lo, batch.hi, solution.beta, solution.g))
        K = kernel(X[:length], X[:length])
        oracle.assert_feasible(lo, hi, beta)
        assert oracle.violation(K, p, lo, hi, beta) < 1.1 * tol
        np.testing.assert_allclose(g, p - K @ beta, atol=tol / 5)
        assert solution.gains[i] == pytest.approx(oracle.objective(K, p, beta), rel=1e-3)
        assert not solution.beta[i, length:].any()


def test_smo_keeps_to_its_step_limit_and_resumes(device):
    X, y = oracle.noisy_classes(200, 3)
    backend, rows, _, kernel = loaded(device, X)
    batch = qp(y)
    first = backend.solve(rows, batch, BlockStop(1e-3, 5))
    assert first.steps[0] == 5 and 2 <= np.count_nonzero(first.beta) <= 10
    batch.beta[:] = first.beta
    beta = backend.solve(rows, batch, BlockStop(1e-3, 10_000)).beta[0]
    assert oracle.violation(kernel(X, X), batch.p[0], batch.lo[0], batch.hi[0], beta) < 1.1e-3


def cuts_for(status, counts):
    cuts = []
    for ranks, count in zip(status.ranks, counts, strict=True):
        last = int(np.searchsorted(np.cumsum(ranks), count))
        cuts.append(Cut(last, last, count - int(ranks[:last].sum()), int(ranks[last]), int(ranks[last]) // 2))
    return tuple(cuts)


@pytest.mark.parametrize(("features", "precise"), [(3, False), (3, True), (140, False), (530, False)])
def test_rounds_keep_their_books(device, features, precise):
    X, y = oracle.noisy_classes(1103, features)
    backend, rows, _, kernel = loaded(device, X, precise=precise)
    batch, K = qp(y), kernel(X, X)
    p, lo, hi = batch.p[0], batch.lo[0], batch.hi[0]
    state, dual = backend.start(rows, batch), 0.0
    status = state.status()
    for blocks, by_neighbours, damping in [(4, True, 1.0), (2, False, 2.0), (1, False, 1.0), (8, True, 1.0)]:
        cuts = cuts_for(status, [20 * blocks, 17 * blocks])
        state.advance(Round(cuts, blocks, 37, by_neighbours, 11, 5, damping, BlockStop(1e-4, 200, reduction=0.1)))
        status, beta = state.status(), state.multipliers()
        g, before, dual = p - K @ beta, dual, oracle.objective(K, p, beta)
        oracle.assert_feasible(lo, hi, beta)
        assert status.dual == pytest.approx(dual, rel=1e-5)
        assert status.gain == pytest.approx(dual - before, rel=1e-3) and status.gain > 0
        assert status.violation == pytest.approx(oracle.violation(K, p, lo, hi, beta), abs=1e-4)
        assert status.gap == pytest.approx(oracle.least_gap(K, p, lo, hi, beta), rel=1e-2)
        assert (status.mass, status.spread) == pytest.approx((abs(beta).sum(), (p - g).std()), rel=1e-4)
        assert (status.free, status.support) == (((lo < beta) & (beta < hi)).sum(), np.count_nonzero(beta))
        falls = (beta >= hi) | ((beta > lo) & (g < status.threshold))
        urges = np.where(falls, -1, 1) * (g - status.threshold) / status.violation
        expected = np.bincount(falls * BINS + [bin_of(urge) for urge in urges], minlength=2 * BINS)
        assert abs(np.cumsum(expected) - np.cumsum(status.ranks)).max() <= 3

    state.shrink(cuts_for(status, [100, 101]), 201)
    status = state.status()
    assert status.ranks.sum() == 201
    state.advance(Round(cuts_for(status, [50, 50]), 2, 50, True, 7, 0, 1.0, BlockStop(1e-4, 200, reduction=0.1)))
    gain = state.status().gain
    state.unshrink()
    unshrunk = state.status()
    state.refresh()
    status = state.status()
    assert (unshrunk.gap, unshrunk.violation) == pytest.approx((status.gap, status.violation), rel=1e-4)
    assert status.ranks.sum() == len(X)
    assert status.dual == pytest.approx(oracle.objective(K, p, state.multipliers()), rel=1e-5)
    assert status.dual == pytest.approx(dual + gain, rel=1e-4)


def test_blocks_of_neighbours_do_not_disturb_each_other(device):
    """Four clusters too far apart to interact: a good split finds them, so every block's whole step is taken.

    Random blocks all learn the same four borders, and their steps together overshoot."""
    offsets = np.random.default_rng(0).normal(size=(512, 2)) * 0.3
    backend, rows, _, _ = loaded(device, offsets + np.repeat([[0, 0], [0, 5], [14, 0], [14, 5]], 128, axis=0))

    def weight_in_the_join(by_neighbours):
        state = backend.start(rows, qp(offsets[:, 0] > 0, C=50))
        state.status()
        state.advance(Round((Cut.before(BINS),) * 2, 4, 128, by_neighbours, 201, 3, 1.0, BlockStop(1e-3, 3000)))
        return state.status().weight

    assert weight_in_the_join(by_neighbours=True) > 0.9
    assert weight_in_the_join(by_neighbours=False) < 0.7


@pytest.mark.parametrize("path", ["ampere", "turing"])
def test_the_code_for_older_gpus(monkeypatch, request, path):
    if not has_gpu():
        pytest.skip("no GPU")
    from kmdr_service.backends.cuda import launch

    monkeypatch.setenv("KMDR_CUDA_PATH", path)
    for cached in (launch._path, launch.kernels):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    for name, features in [("rbf", 1), ("rbf", 54), ("rbf", 123), ("poly", 5), ("rbf", 129)]:
        test_kernel_sums("cuda", name, False, features)
    test_rounds_keep_their_books("cuda", 3, False)


def test_a_gpu_that_is_absent_is_an_error_and_not_a_silent_cpu():
    if has_gpu():
        assert get_backend("auto").device == get_backend("cuda").device == "cuda"
        return
    assert get_backend("auto").device == "cpu"
    with pytest.raises(DeviceUnavailable, match="use 'cpu' or 'auto'"):
        get_backend("cuda")
