"""`auto` on text and on sparse rows."""

import numpy as np
import pytest

from kmdr_service import KMDRClassifier, KMDROneClass, KMDRRegressor
from tests.support.sparse_rows import reviews, skewed

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
TEST = reviews(60, seed=1)


def test_auto_tries_the_linear_kernel_and_its_choice_trains_the_same_model(device):
    frame = reviews(300)
    X, y = frame.drop(columns="verdict"), frame.verdict
    model = KMDRClassifier(auto=True, random_state=0, device=device).fit(X, y)
    assert {trial["params"]["kernel"] for trial in model.report_["auto"]["tried"]} == {"linear", "rbf"}
    assert model.score(TEST, TEST.verdict) > 0.95
    assert model.feature_names_in_[model.feature_importances_.argmax()] == "review"
    again = KMDRClassifier(**model.best_params_, random_state=0, device=device).fit(X, y)
    np.testing.assert_allclose(again.predict_proba(TEST), model.predict_proba(TEST), atol=1e-6)


def test_auto_on_sparse_rows_minds_their_units():
    X, y = skewed(400, 20_000, draws=40)
    target = 5000 + 1000 * y
    model = KMDRRegressor(auto=True, random_state=0).fit(50 * X[:300], target[:300])
    assert model.score(50 * X[300:], target[300:]) > 0.6 and model._model.scaling is None
    assert 0.02 < (KMDROneClass(auto=True, nu=0.1, random_state=0).fit(X[:300]).predict(X[300:]) < 0).mean() < 0.3
