"""Training with many classes: pairs in batches, out-of-bag scores, calibration and deadlines."""

import itertools

import numpy as np
import pytest
from sklearn.svm import SVC

from kmdr_service import KMDRClassifier
from kmdr_service.runtime import clock
from kmdr_service.training import calibration, exact, whole
from kmdr_service.training.mean_rule import members

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning", "ignore:.*not converged")


def clouds(sizes, spread=1.5, features=6, seed=0):
    generator, y = np.random.default_rng(seed), np.repeat(np.arange(len(sizes)), sizes)
    X = spread * np.random.default_rng(1).normal(size=(len(sizes), features))[y] + generator.normal(
        size=(len(y), features)
    )
    order = generator.permutation(len(y))
    return X[order], y[order]


@pytest.mark.parametrize("sizes", [[1, 2, 3] * 20, [5, 300, 40, 2300, 2200]], ids=["tiny", "small and in rounds"])
def test_every_pair_is_libsvms(device, monkeypatch, sizes):
    monkeypatch.setattr(whole, "_BATCH_VARIABLES", 2000)
    monkeypatch.setattr(exact, "TASK_ROW_BYTES", 48 * sum(sizes) - 1)  # so that tasks hold runs of classes
    (X, y), (queries, _) = clouds(sizes), clouds([2] * len(sizes), seed=2)
    weights, settings = np.linspace(0.5, 2, len(y)), {"gamma": 0.2, "tol": 1e-5, "decision_function_shape": "ovo"}
    ours = KMDRClassifier(refine=True, gap=0, device=device, **settings).fit(X, y, sample_weight=weights)
    theirs = SVC(**settings).fit(X, y, sample_weight=weights)
    np.testing.assert_allclose(ours.decision_function(queries), theirs.decision_function(queries), atol=2e-3)
    assert ours.report_["converged"]


def test_a_pair_that_is_hardly_larger_than_a_sub_sample_is_solved_once(device):
    X, y = clouds([60] * 4)
    plain = KMDRClassifier(subsample_size=100, random_state=0, device=device).fit(X, y)
    np.testing.assert_array_equal(plain.dual_coef_, KMDRClassifier(refine=True, device=device).fit(X, y).dual_coef_)
    assert plain.report_["method"] == "exact" and plain.report_["out_of_bag"]["rows"] == 48
    two = KMDRClassifier(subsample_size=100, random_state=0, device=device).fit(X[y < 2], y[y < 2])
    assert two.report_["method"] == "mean rule"


@pytest.mark.parametrize(
    ("sizes", "m", "method"),
    [([100] * 24, 128, "exact"), ([50] * 52, 30, "mean rule"), ([700, 700, 60, 60, 60], 200, "mean rule")],
    ids=["exact", "sampled", "both"],
)
def test_out_of_bag_accuracy_is_that_on_new_rows(device, sizes, m, method):
    """The kernel is so narrow that the training rows themselves would score near 100 %."""
    (X, y), new = clouds(sizes, 1.2), clouds(sizes, 1.2, seed=5)
    model = KMDRClassifier(C=100, gamma=0.5, subsample_size=m, n_subsamples=8, random_state=0, device=device).fit(X, y)
    assert model.report_["method"] == method
    assert model.report_["out_of_bag"]["accuracy"] == pytest.approx(model.score(*new), abs=0.05)
    assert model.score(X, y) > model.score(*new) + 0.05


def test_a_large_set_is_calibrated_on_as_few_folds_as_will_do(monkeypatch):
    folds, cross_validate = [], calibration.cross_validate
    monkeypatch.setattr(
        calibration, "cross_validate", lambda *given: folds.append(len(given[2])) or cross_validate(*given)
    )
    monkeypatch.setattr(calibration, "_ENOUGH_ROWS", 500)
    for sizes in ([1100] * 3, [1500, 1500, 100]):
        model = KMDRClassifier(refine=True, probability=True, random_state=0).fit(*clouds(sizes, 0.7))
        X, y = clouds(sizes, 0.7, seed=3)
        assert model.predict_proba(X).max(axis=1).mean() == pytest.approx(model.score(X, y), abs=0.03)
    assert folds == [1, 5]


@pytest.fixture
def ticks(monkeypatch):
    """A clock on which a solve takes a millisecond for each variable, and nothing else takes any time."""
    spent = [0.0]
    monkeypatch.setattr(clock.WorkClock, "read", lambda _: spent[0])
    for module in (whole, members):

        def solve(kernel, qp, *rest, real=module.solve, **named):
            spent[0] += qp.lengths.sum() / 1000
            return real(kernel, qp, *rest, **named)

        monkeypatch.setattr(module, "solve", solve)
        monkeypatch.setattr(module, "qps_between_checks", lambda *_: 10)
    return spent


@pytest.mark.parametrize(
    "settings", [{"refine": True}, {"subsample_size": 10, "n_subsamples": 64}], ids=["exact", "mean rule"]
)
def test_at_the_deadline_every_pair_has_a_rule(device, ticks, settings):
    X, y = clouds([50] * 20, 3)
    model = KMDRClassifier(max_time=8, random_state=0, device=device, **settings).fit(X, y)
    assert 6 < ticks[0] < 9.6 and model.report_["stop_reason"] == "max_time ran out"
    labels = y[model.support_]
    assert all(model.dual_coef_[j - 1, labels == i].any() for i, j in itertools.combinations(range(20), 2))
    assert model.score(X, y) > 0.9


def test_at_the_deadline_a_sorted_file_is_still_sampled_evenly(ticks):
    X, y = clouds([100] * 12, 1.0, features=2)
    order = np.argsort(X.sum(axis=1))
    scores = [KMDRClassifier(refine=True, max_time=t).fit(X[order], y[order]).score(X, y) for t in (None, 7)]
    assert scores[1] > scores[0] - 0.04


def test_fits_that_there_is_no_time_for_are_left_out_of_a_search(ticks):
    X, y = clouds([10] * 46, 3)
    model = KMDRClassifier(search={"grid": {"C": [1, 2, 4, 8]}}, probability=True, max_time=30, random_state=0).fit(
        X, y
    )
    assert ticks[0] < 36 and 1 <= len(model.report_["search"]["results"]) < 4
    assert "not_converged" in model.report_["warning_codes"] and np.isfinite(model.predict_proba(X)).all()


def test_folds_of_groups_are_all_used_to_calibrate(monkeypatch):
    monkeypatch.setattr(calibration, "_ENOUGH_ROWS", 1)
    monkeypatch.setattr(calibration, "_ENOUGH_CLASS_ROWS", 1)
    X, y = clouds([300, 300, 60], 3)
    groups = np.arange(len(y)) % np.where(y == 2, 2, 20)
    for seed in range(3):
        model = KMDRClassifier(probability=True, random_state=seed).fit(X, y, groups=groups)
        assert model.predict_proba(X[y == 2])[:, 2].mean() > 0.8
