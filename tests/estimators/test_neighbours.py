"""What other tools, and people who come from them, expect of an estimator."""

import numpy as np
import pytest

from kmdr_service import InvalidInput, KMDRClassifier, KMDRRegressor
from kmdr_service.solver import rounds
from tests.support.oracle import kernel_matrix, noisy_classes
from tests.support.other_predictors import run_onnx

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
X, y = noisy_classes(400, 3)
SMALL = {"n_subsamples": 4, "subsample_size": 50, "gamma": 0.5, "random_state": 0}


def test_the_state_that_skops_and_mlflow_save_holds_no_cache():
    fitted = KMDRClassifier(**SMALL).fit(X, y)
    labels, state = fitted.predict(X), fitted.__getstate__()
    assert state["_cache"] == {} and len(fitted.subsamples_) == 4
    loaded = KMDRClassifier.__new__(KMDRClassifier)
    loaded.__setstate__(state)
    np.testing.assert_array_equal(loaded.predict(X), labels)


def test_subsamples_are_the_mean_rules_when_a_refinement_gives_way_to_it(monkeypatch):
    plain = KMDRClassifier(**SMALL).fit(X, y)
    monkeypatch.setattr(rounds._Clock, "is_up", lambda *_: True)
    cut = KMDRClassifier(**SMALL, refine=True, max_time=1000).fit(*noisy_classes(5000, 3))
    assert cut.report_["method"] == "mean rule"
    assert np.shape(cut.subsamples_) == np.shape(plain.subsamples_) and np.isin(cut.support_, cut.subsamples_).all()


@pytest.mark.parametrize(("kind", "name"), [(KMDRClassifier, "nu"), (KMDRRegressor, "nu"), (KMDRClassifier, "epsilon")])
def test_a_grid_over_another_tasks_parameter_is_refused(kind, name):
    with pytest.raises(InvalidInput, match=f"{name} is for .* take it out of the grid"):
        kind(search={"grid": {name: [0.1, 0.5]}}).fit(X, y)


def test_onnx_is_exact_and_our_scores_round(tmp_path):
    fitted = KMDRClassifier(C=100, gamma=0.5, refine=True).fit(X, y)
    fitted.save(tmp_path / "model", "onnx")
    exact = kernel_matrix(X, fitted.support_vectors_, "rbf", 0.5) @ fitted.dual_coef_[0] + fitted.intercept_
    np.testing.assert_allclose(run_onnx(tmp_path / "model", X)["scores"], exact, rtol=0, atol=1e-9)
    np.testing.assert_allclose(fitted.decision_function(X), exact, rtol=0, atol=5e-3)
