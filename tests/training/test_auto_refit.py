"""`auto` refits where the exact SVM would not fit, unless sub-samples do better."""

import numpy as np
import pytest

from kmdr_service import KMDRClassifier
from kmdr_service.errors import LimitExceeded
from kmdr_service.training.auto import budget
from kmdr_service.training.auto.refit_budget import RefitBudget
from kmdr_service.training.runner import Runner
from tests.support import oracle

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
X, Y = oracle.noisy_classes(12_000, 2, noise=1.0)
GIVEN = {"auto": True, "kernel": "exponential", "scaling": "numeric", "feature_weights": [1, 1], "C": 2.0}
GIVEN |= {"test_fraction": 0.05, "device": "cpu", "random_state": 0}


@pytest.fixture
def little_time(monkeypatch):
    monkeypatch.setitem(budget._EXACT_WORK, "cpu", 8000**2 * 16)


def test_it_refits_when_the_exact_svm_would_take_too_long(little_time):
    model = KMDRClassifier(gamma=1.0, **GIVEN).fit(X, Y)
    assert model.report_["method"] == "refit" and 100 <= model.best_params_["max_vectors"] < 1000
    again = KMDRClassifier(**model.best_params_, test_fraction=0.05, device="cpu", random_state=0).fit(X, Y)
    np.testing.assert_array_equal(again.predict_proba(X[:50]), model.predict_proba(X[:50]))


def test_an_intricate_boundary_is_left_to_a_sub_sample(little_time):
    squares = np.floor(2.5 * X).sum(axis=1) % 2
    assert KMDRClassifier(gamma=6.0, **GIVEN).fit(X, squares).report_["method"] == "mean rule"


def test_it_refits_when_the_exact_svm_would_not_fit_in_memory(monkeypatch):
    def check_memory(runner, dataset, plan):
        if plan.params.refine:
            raise LimitExceeded("refining would need too much")

    monkeypatch.setattr(Runner, "check_memory", check_memory)
    assert KMDRClassifier(gamma=1.0, **GIVEN).fit(X[:300], Y[:300]).report_["method"] == "refit"


def test_it_keeps_the_callers_number_of_vectors():
    model = KMDRClassifier(max_vectors=20, max_time=60, **GIVEN).fit(X[:600], Y[:600])
    assert (model.report_["method"], len(model.support_), model.best_params_["max_vectors"]) == ("refit", 20, 20)


def test_the_vectors_follow_the_rows_and_the_time():
    allowed = RefitBudget(features=28, work=6e12, rate=5e10, least=100, most=5000, is_forced=False)
    counts = [allowed.vectors_for(rows, np.inf) for rows in (10**4, 10**6, 10**7, 10**9)]
    assert counts == [4900, 4000, 1000, None]
    assert allowed.vectors_for(10**6, 10) == 460
