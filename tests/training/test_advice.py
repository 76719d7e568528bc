"""Warnings about a poor model, and figures in the report that once misled."""

import re

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from kmdr_service import AdviceWarning, KMDRClassifier, KMDROneClass, KMDRRegressor, read_dataset
from kmdr_service.solver.certificate import Certificate, StopReason
from kmdr_service.training import train
from tests.support import oracle

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
X, Y = oracle.noisy_classes(3000, 5)
NEW, NEW_Y = oracle.noisy_classes(3000, 5, seed=1)
UNITS = np.array([1, 1, 5000, 1, 1])


@pytest.mark.parametrize("way", [{"refine": True}, {"n_subsamples": 16, "subsample_size": 400}], ids=["exact", "mean"])
def test_one_warning_names_the_cure_with_figures_that_come_true(device, way):
    model = KMDRClassifier(random_state=0, device=device, **way)
    with pytest.warns(AdviceWarning, match="better than always predicting the commonest class") as caught:
        before = model.fit(X * UNITS, Y).score(NEW * UNITS, NEW_Y)
    assert [it.message.code for it in caught] == model.report_["warning_codes"] == ["needs_scaling"]
    promised = re.search(r"Setting scaling='numeric'.* took accuracy from (.*)% to (.*)% in", str(caught[0].message))
    after = (
        model.set_params(scaling="numeric", refine=model.refine or "refine" in promised[0])
        .fit(X * UNITS, Y)
        .score(NEW * UNITS, NEW_Y)
    )
    assert [float(it) / 100 for it in promised.groups()] == pytest.approx([before, after], abs=0.03)
    assert "needs_scaling" not in model.report_["warning_codes"]


@pytest.mark.parametrize("params", [{"gamma": 1e4}, {"C": 1e-5}])
def test_a_model_that_memorises_or_learns_nothing_is_sent_to_auto(params):
    report = KMDRClassifier(refine=True, scaling="numeric", random_state=0, **params).fit(X, Y).report_
    assert report["warning_codes"] == ["poor_model"] and "Set auto" in report["warnings"][0]


def test_labels_that_are_noise_get_no_false_cure():
    report = KMDRClassifier(refine=True, random_state=0).fit(X * UNITS, np.arange(3000) % 2).report_
    assert report["warning_codes"] == ["poor_model"] and "No setting that was tried helps" in report["warnings"][0]
    assert report["baseline"] == {"predicts": 0, "rows": 3000, "accuracy": 0.5, "balanced_accuracy": 0.5}


def test_uneven_features_are_no_fault_where_scaling_would_not_help():
    rows = np.column_stack([X[:, 0] * 100, X[:, 1:]])
    assert KMDRClassifier(refine=True, random_state=0).fit(rows, X[:, 0] > 0).report_["warnings"] == []


def test_advice_never_changes_the_model(monkeypatch):
    advised = KMDRClassifier(n_subsamples=8, random_state=0).fit(X * UNITS, Y)
    monkeypatch.setattr(train, "advise", lambda *_: [])
    silent = KMDRClassifier(n_subsamples=8, random_state=0).fit(X * UNITS, Y)
    assert advised.report_["warnings"] and not silent.report_["warnings"]
    np.testing.assert_array_equal(advised.dual_coef_, silent.dual_coef_)


def test_a_warnings_class_follows_its_code_and_not_its_words():
    labels = np.where(np.arange(400) % 40 == 0, "not converged", "fine")
    with pytest.warns(AdviceWarning, match="not converged"):
        KMDRClassifier().fit(X[:400], labels)
    with pytest.warns(ConvergenceWarning) as caught:
        KMDRClassifier(max_time=1e-9, subsample_size=100, subsamples_per_task=4).fit(X, Y)
    assert caught[0].message.code == "not_converged"


def test_numbers_taken_for_classes_are_sent_to_regression():
    with pytest.warns(AdviceWarning, match="60 different numbers.*regression"):
        model = KMDRClassifier().fit(X[:60], 1250 * np.arange(60) + 90_000)
    assert model.report_["warning_codes"] == ["looks_like_regression"]


@pytest.mark.parametrize("features", [2, 10])
@pytest.mark.parametrize("refine", [False, True])
def test_a_nu_under_one_row_flags_next_to_none(device, features, refine):
    rows = np.random.default_rng(0).normal(size=(1000, features))
    model = KMDROneClass(nu=1e-6, refine=refine, device=device).fit(rows)
    assert (model.predict(rows) < 0).mean() < 0.01 and (model.predict(rows + 10) < 0).all()


def test_the_mean_rule_flags_nu_even_where_far_strays_outnumber_it(device):
    generator = np.random.default_rng(0)
    rows = np.vstack([generator.normal(size=(20_000, 2)), generator.uniform(-300, 300, size=(60, 2))])
    flagged = KMDROneClass(nu=1e-3, gamma=0.3, random_state=0, device=device).fit(rows).predict(rows) < 0
    assert 15 <= flagged.sum() == flagged[20_000:].sum() <= 25


@pytest.mark.parametrize("refine", [False, True])
def test_a_tiny_target_is_solved_before_it_is_called_converged(device, refine):
    x = np.linspace(0, 1, 500)[:, None]
    model = KMDRRegressor(epsilon=1e-8, refine=refine, device=device).fit(x, 1e-6 * x[:, 0])
    assert model.report_["converged"] and model.report_["duality_gap"] < 0.1 and model.score(x, 1e-6 * x[:, 0]) > 0.99


def test_the_stop_reason_agrees_with_the_worst_gap_of_many_pairs():
    by_gap, by_tol = Certificate(StopReason.GAP, 0.1, 9e-4, 50.0), Certificate(StopReason.TOL, 9e-4, 0.02, 1.0)
    assert by_gap.join(by_gap).reason(1e-3) == "the duality gap is under gap"
    assert by_tol.join(by_tol).reason(1e-3) == "the violation is under tol"
    assert by_gap.join(by_tol).reason(1e-3) == "each pair of classes met one of the two stopping rules"


def test_on_public_data_it_warns_of_raw_rows_and_not_of_a_tuned_model(public_data):
    rows, a9a = read_dataset(public_data / "samples" / "svmguide1"), np.load(public_data / "a9a.npz")
    assert KMDRClassifier(random_state=0).fit(rows.X, rows.y).report_["warning_codes"] == ["needs_scaling"]
    with np.load(public_data / "housing.npz") as file:
        assert KMDRRegressor(random_state=0).fit(file["X_train"], file["y_train"]).report_["warning_codes"] == [
            "needs_scaling"
        ]
    for refine in (False, True):
        assert (
            not KMDRClassifier(refine=refine, random_state=0, C=32, gamma=2**-7)
            .fit(a9a["X_train"], a9a["y_train"])
            .report_["warnings"]
        )
