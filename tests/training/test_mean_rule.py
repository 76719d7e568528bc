"""The mean rule: its draws, its sum against scikit-learn's members, and its report."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.svm import SVC

from kmdr_service import KMDRClassifier
from kmdr_service.data import sampling
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.moments import Moments
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.problems import problems_for
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import subsamples, train
from tests.support import oracle

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
X, Y = oracle.noisy_classes(3000, 5)


def report_of(device, X, y, task="classification", **params):
    plan = Plan(task=task, params=Params(**{"random_state": 0, "n_subsamples": 16} | params))
    return train(MemoryDataset(Chunk(X, y)), plan, Runner(device)).report


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_f_is_the_mean_of_the_members_that_scikit_learn_fits(device, kernel):
    settings = {"kernel": kernel, "C": 3, "gamma": 0.2, "coef0": 1}
    model = KMDRClassifier(n_subsamples=9, subsample_size=257, random_state=1, device=device, **settings).fit(X, Y)
    members = [SVC(**settings).fit(X[rows], Y[rows]) for rows in model.subsamples_]
    expected = np.mean([member.decision_function(X) for member in members], axis=0)
    assert len(members) == 9 and abs(model.decision_function(X) - expected).max() < 1e-2
    assert len(set(model.support_)) == len(model.support_) < sum(len(member.support_) for member in members)
    if kernel == "linear":
        np.testing.assert_allclose(X @ model.coef_[0] + model.intercept_, model.decision_function(X), atol=1e-9)


@pytest.mark.parametrize("seed", range(3))
def test_a_sigmoid_member_is_feasible_and_meets_tol(device, seed):
    model = KMDRClassifier(
        kernel="sigmoid",
        gamma=0.3,
        coef0=-0.5,
        C=3,
        n_subsamples=1,
        subsample_size=300,
        random_state=seed,
        device=device,
    )
    (rows,) = model.fit(X, Y).subsamples_
    beta = np.zeros(len(X))
    beta[model.support_] = model.dual_coef_[0]
    p, lo, hi = oracle.two_class_qp(Y[rows], 3)
    oracle.assert_feasible(lo, hi, beta[rows])
    assert (
        oracle.violation(oracle.kernel_matrix(X[rows], X[rows], "sigmoid", 0.3, coef0=-0.5), p, lo, hi, beta[rows])
        < 1.05e-3
    )


def test_a_subsample_too_large_for_a_block_is_solved_in_rounds(device):
    rows, labels = oracle.noisy_classes(6000, 3)
    model = KMDRClassifier(n_subsamples=2, subsample_size=4300, gamma=0.3, random_state=0, device=device).fit(
        rows, labels
    )
    expected = np.mean(
        [SVC(gamma=0.3).fit(rows[i], labels[i]).decision_function(rows[:500]) for i in model.subsamples_], axis=0
    )
    assert model.report_["rounds"] > 0 and abs(model.decision_function(rows[:500]) - expected).max() < 1e-2


@given(st.integers(1, 10**12), st.integers(1, 300), st.integers(0, 2**53 - 1))
def test_a_draw_has_no_repeats_and_depends_only_on_its_number(subset, size, seed):
    size = min(size, subset)
    draws = sampling.draw_ranks((seed,), range(5), subset, size)
    assert all(len(set(draw)) == size for draw in draws) and 0 <= draws.min() <= draws.max() < subset
    np.testing.assert_array_equal(sampling.draw_ranks((seed,), range(3, 5), subset, size), draws[3:])


def test_every_row_is_equally_likely_to_be_drawn():
    counts = np.bincount(sampling.draw_ranks((0,), range(20_000), 50, 10).ravel())
    assert abs(counts - 4000).max() < 4.5 * np.sqrt(4000 * 0.8)


def test_classes_are_drawn_in_proportion_or_by_weight():
    y = (np.arange(len(X)) < 60).astype(int)
    data, params = MemoryDataset(Chunk(X, y)), Params(subsample_size=200, n_subsamples=3, random_state=0)
    assert [y[rows].sum() for rows in subsamples(data, params)] == [4, 4, 4]
    balanced = params.model_copy(update={"class_weight": "balanced"})
    (problem,) = problems_for("classification", balanced, SubsetStatistics(data, RowSubset.of(data, by_class=True)))
    assert problem.counts == (140, 60)
    assert np.multiply(problem.counts, problem.costs) == pytest.approx([100, 100])


def test_out_of_bag_scores_come_from_the_members_that_did_not_draw_the_row(device):
    rows, labels = X[:600], Y[:600]
    settings = {"C": 30, "gamma": 0.5}
    model = KMDRClassifier(n_subsamples=6, subsample_size=200, random_state=0, device=device, **settings).fit(
        rows, labels
    )
    scores = np.array([SVC(**settings).fit(rows[i], labels[i]).decision_function(rows) for i in model.subsamples_])
    unseen = np.array([~np.isin(np.arange(600), drawn) for drawn in model.subsamples_])
    report = model.report_["out_of_bag"]
    assert [point["k"] for point in report["curve"]] == [1, 2, 4, 6]
    for point in report["curve"]:
        scored, right = unseen[: point["k"]].any(axis=0), ((scores * unseen)[: point["k"]].sum(axis=0) > 0) == labels
        assert point["score"] == pytest.approx(right[scored].mean(), abs=0.004)
    assert report["recall"] == pytest.approx([right[scored & (labels == label)].mean() for label in (0, 1)], abs=0.01)
    assert report["accuracy"] < model.score(rows, labels) - 0.02


def test_easy_well_scaled_data_gets_no_warning(device):
    rows = X + 1.5 * (2 * Y[:, None] - 1)
    assert report_of(device, rows, Y, subsample_size=256)["warnings"] == []


def test_the_report_says_when_the_mean_leaves_accuracy_behind(device):
    rows = np.random.default_rng(0).random((8000, 2))
    chequers = np.floor(rows * 8).sum(axis=1) % 2
    (warning,) = report_of(device, rows, chequers, subsample_size=256, C=10, gamma=100)["warnings"]
    assert "leaving accuracy behind" in warning and "refine=True took accuracy from" in warning


@pytest.mark.parametrize("refine", [False, True])
def test_the_report_says_when_a_class_is_almost_never_predicted(device, refine):
    labels = np.where(np.arange(len(X)) % 40 == 0, "rare", "common")
    (warning,) = report_of(device, X, labels, subsample_size=256, refine=refine)["warnings"]
    assert "'rare'" in warning and "almost never" in warning and "balanced" in warning


def test_the_report_says_when_features_need_scaling(device):
    rows = X * [1, 1, 5000, 1, 1]
    assert any(
        "feature 2" in note and "scaling" in note for note in report_of(device, rows, Y, subsample_size=100)["warnings"]
    )
    assert not any(
        "scaling" in note for note in report_of(device, rows, Y, subsample_size=100, scaling="minmax")["warnings"]
    )


def test_a_mean_of_fewer_members_is_never_called_converged(device):
    report = report_of(device, X, Y, subsample_size=100, subsamples_per_task=4, max_time=1e-9)
    assert not report["converged"] and "max_time" in report["stop_reason"]


@given(st.integers(1, 300), st.integers(0, 300), st.sampled_from([0.0, 1e9]))
def test_moments_of_parts_join_to_those_of_the_whole(rows, cut, offset):
    values = np.column_stack([X[:rows, :2] + offset, np.full(rows, 0.1)])
    joined = Moments.join([Moments.of(values[:cut]), Moments.of(values[cut:])])
    expected = [values.mean(axis=0), values.var(axis=0), values.min(axis=0), values.max(axis=0)]
    np.testing.assert_allclose(joined.table, expected, rtol=1e-6, atol=1e-12)
    assert joined.variance[2] == 0
