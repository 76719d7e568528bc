"""`auto` and advice on rows that are hard to split, against the clock, and with odd weights."""

import numpy as np
import pytest

from kmdr_service import KMDRClassifier, KMDRRegressor
from kmdr_service.backends import get_backend
from kmdr_service.training.auto import budget
from kmdr_service.training.params import Params
from tests.support import oracle

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
X, Y = oracle.noisy_classes(400, 3)
NEW, NEW_Y = oracle.noisy_classes(1000, 3, seed=1)
QUICK = {"auto": True, "kernel": "exponential", "scaling": "numeric", "random_state": 0}


def test_a_rare_class_that_is_found_is_not_called_chance():
    labels = np.arange(300) < 15
    model = KMDRClassifier(**QUICK).fit(X[:300] + 10 * labels[:, None], labels)
    assert model.best_score_ == 1 and model.report_["warnings"] == []


@pytest.mark.parametrize(
    "columns", [{"groups": np.arange(400) % 2}, {"order": np.arange(400) % 2}], ids=["groups", "order"]
)
def test_two_groups_or_times_are_enough(columns):
    model = KMDRClassifier(**QUICK).fit(X, Y, **columns)
    assert model.score(NEW, NEW_Y) > 0.85 and model.report_["auto"]["scores"]["rows"] == 200
    assert model.report_["warning_codes"] == ["unsure_scores"]


@pytest.mark.parametrize(
    "columns", [{"groups": Y}, {"groups": [0] * 400}, {"order": [0] * 400}], ids=["classes", "one", "now"]
)
def test_rows_that_cannot_be_split_still_train(columns):
    model = KMDRClassifier(**QUICK).fit(X, Y, **columns)
    assert model.score(NEW, NEW_Y) > 0.85 and model.report_["warning_codes"] == ["unsure_scores", "no_probabilities"]
    assert KMDRClassifier().fit(X * [1, 1, 1e4], Y, **columns).report_["warning_codes"] == ["needs_scaling"]


def test_test_rows_pass_over_a_huge_group_and_say_when_they_are_far_too_few():
    for seed in range(5):
        report = (
            KMDRClassifier(test_fraction=0.2, random_state=seed).fit(X, Y, groups=np.arange(400).clip(min=290)).report_
        )
        assert report["test"]["rows"] == 80 and report["warnings"] == []
    report = KMDRClassifier(test_fraction=0.3).fit(X, np.where(np.arange(400) == 390, 2, Y), order=range(400)).report_
    assert "The scores are of 9 rows, not 120" in report["warnings"][-1]


def test_copied_rows_get_a_warning_and_rows_of_few_values_do_not():
    copies = KMDRClassifier(**QUICK).fit(np.tile(X[:100], (3, 1)), np.tile(np.arange(100) % 2, 3)).report_
    assert copies["warning_codes"] == ["unsure_scores"] and "67% of the rows are copies" in copies["warnings"][0]
    assert KMDRClassifier(**QUICK).fit(X.round(), X[:, 0].round() > 0).report_["warnings"] == []


@pytest.mark.parametrize("weight", [2.0**-20, 2.0**17])
def test_the_scale_of_the_weights_does_not_matter(weight):
    model, plain = (KMDRClassifier(**QUICK).fit(X, Y, it) for it in (np.full(400, weight), None))
    assert 0.5 < model.best_params_["C"] * weight / plain.best_params_["C"] < 2
    assert model.score(NEW, NEW_Y) == pytest.approx(plain.score(NEW, NEW_Y), abs=0.02)


@pytest.mark.parametrize("threshold", [None, 0.999])
def test_a_model_that_ranks_well_is_not_called_chance(threshold):
    generator = np.random.default_rng(5)
    rows = generator.normal(size=(600, 1))
    labels = generator.logistic(size=600) < 1.3 * rows[:, 0] - 1.3  # 27 %, and seldom the likelier class
    model = KMDRClassifier(C=2.0, gamma=0.1, feature_weights=[1], threshold=threshold, device="cpu", **QUICK)
    report = model.fit(rows, labels).report_
    assert report["auto"]["scores"]["auc"] > 0.7
    assert report["warning_codes"] == ["missed_class"] and "ranks rows better than chance" in report["warnings"][0]


def test_a_poor_model_is_put_down_to_what_the_caller_set():
    [warning] = KMDRRegressor(epsilon=500, **QUICK).fit(X, 1e4 * X[:, 0]).report_["warnings"]
    assert "without setting kernel, epsilon; C and epsilon are in standard deviations" in warning


def test_a_fold_of_one_class_is_left_out_of_an_auc():
    labels, search = np.arange(100) < 5, {"grid": {"C": [1, 2]}, "scoring": "auc"}
    assert (
        KMDRClassifier(search=search, **QUICK).fit(X[:100] + 3 * labels[:, None], labels).report_["search"]["folds"]
        == 5
    )
    groups = np.where(labels, np.arange(100), np.arange(100) % 10) % 10 // 2
    assert KMDRClassifier(search=search).fit(X[:100], labels, groups=groups).report_["search"]["folds"] == 3


def test_advice_gives_up_on_a_cure_that_would_take_long(monkeypatch):
    steps, backend = [], type(get_backend("cpu"))
    solve = backend.solve
    monkeypatch.setattr(backend, "solve", lambda *given: steps.append(found := solve(*given)) or found)
    rows = np.random.default_rng(0).normal(size=(6000, 3))
    model = KMDRClassifier(C=1e4, n_subsamples=4, subsample_size=64, device="cpu", random_state=0).fit(
        rows, np.arange(6000) % 2
    )
    assert model.report_["warning_codes"] == ["poor_model"] and sum(it.steps.sum() for it in steps) < 1_000_000


def test_advice_is_measured_on_the_commonest_of_many_classes():
    labels = np.arange(600) % 60
    rows = np.column_stack([labels + X[:300].repeat(2, axis=0)[:, 0] / 10, 1e4 * NEW[:600, 0]])
    assert (
        "rows of the 8 commonest classes"
        in KMDRClassifier(C=100, random_state=0).fit(rows, labels).report_["warnings"][0]
    )


def test_the_way_to_train_follows_the_rows_and_the_time():
    pace, free = budget.Pace(10_000, 0.75, power=2), Params(auto=True)
    assert pace.rows_in(4) == 20_000
    assert budget.way_to_train(free, 20_000, 20_000) == {"refine": True}
    assert budget.way_to_train(free, 50_000, 20_000) == {"refine": False, "subsample_size": 16_000, "n_subsamples": 1}
    assert budget.way_to_train(free, 10**6, 20_000) == {"refine": False, "subsample_size": 8_000, "n_subsamples": 4}
    assert budget.way_to_train(Params(auto=True, refine=True), 10**6, 20_000) == {"refine": True}
