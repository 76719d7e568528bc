"""Small inputs of the kinds that have broken other SVM tools. The expected values are the exact SVM's."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from kmdr_service import InvalidInput, KMDRClassifier
from kmdr_service.backends.protocol import Kernel
from kmdr_service.svm import predictor
from kmdr_service.svm.model import Model
from tests import oracle

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")


def column(*values):
    return np.array(values, float)[:, None]


def fitted(device, X, y, **params):
    return KMDRClassifier(**{"kernel": "linear", "device": device} | params).fit(X, y)


def test_raw_data_with_a_large_c_ends_and_suggests_scaling(device):
    with pytest.warns(ConvergenceWarning, match="not converged.*scaling"):
        model = fitted(device, column(0, 1000, 2000, 3000), [-1, 1, -1, 1], C=1e4)
    assert not model.report_["converged"] and np.isfinite(model.decision_function(column(0, 3000))).all()
    scaled = fitted(device, column(0, 1000, 2000, 3000), [-1, 1, -1, 1], C=1e4, scaling="minmax")
    assert scaled.decision_function(column(0, 3000)) == pytest.approx([-1, 1], abs=1e-3)


@pytest.mark.parametrize("starts", [[0], [100_000], [-1e7, 100_000, 1e9]])
def test_rows_far_from_the_origin_or_from_each_other_lose_nothing(device, starts):
    X, y = column(*(start + step for start in starts for step in (0, 1))), [-1, 1] * len(starts)
    model = fitted(device, X, y, kernel="rbf", gamma=1, C=10)
    assert model.decision_function(X) == pytest.approx(y, abs=1e-3)
    assert abs(model.dual_coef_[0]) == pytest.approx(1.581977, abs=1e-3)


def test_a_linear_model_far_from_the_origin(device):
    X = column(100_000, 100_001)
    assert fitted(device, X, [-1, 1], C=10).decision_function(X) == pytest.approx([-1, 1], abs=1e-3)


def test_a_huge_polynomial_is_solved_or_refused_by_name(device):
    X = column(-100, 100)
    assert fitted(device, X, [-1, 1], kernel="poly", degree=7, gamma=1).decision_function(X) == pytest.approx(
        [-1, 1], abs=1e-3
    )
    with pytest.raises(InvalidInput, match=r"overflow.*scaling"):
        fitted(device, X, [-1, 1], kernel="poly", degree=11, gamma=1)
    with pytest.raises(InvalidInput, match="overflows on row 1"):
        fitted(device, X / 100, [-1, 1], kernel="poly", degree=5, gamma=1).predict(column(1, 1e90))


def test_a_rare_class_is_in_every_subsample(device):
    y = (np.arange(10_000) < 5).astype(int)
    X = 10.0 * y[:, None] + 0.1 * np.random.default_rng(0).normal(size=(10_000, 1))
    model = fitted(device, X, y, kernel="rbf", gamma=1, C=10, subsample_size=200)
    assert all(set(y[rows]) == {0, 1} for rows in model.subsamples_)
    assert model.predict(column(0, 10)).tolist() == [0, 1]


def test_one_class_is_refused(device):
    with pytest.raises(InvalidInput, match="two classes"):
        fitted(device, column(1, 2), [3, 3])


@pytest.mark.parametrize("scaling", [None, "standard", "minmax"])
def test_equal_rows_with_opposite_labels_and_a_constant_column(device, scaling):
    X = np.column_stack([[1, 1, -2, 4], [7] * 4])
    model = fitted(device, X, [-1, 1, -1, 1], scaling=scaling, C=1 if scaling is None else 100)
    assert model.decision_function(X) == pytest.approx((X[:, 0] - 1) / 3, abs=1e-3)
    assert np.isfinite(fitted(device, X[:2], [-1, 1], scaling=scaling, kernel="rbf").decision_function(X)).all()


def test_gamma_scale_is_worked_out_once_on_the_whole_set(device):
    assert fitted(device, [[0, 0], [4, 4]], [0, 1], kernel="rbf").report_["params"]["gamma"] == 0.125
    X, y = oracle.noisy_classes(500, 3)
    model = fitted(device, X + np.array([0, 5, 9]), y, kernel="rbf", subsample_size=20, n_subsamples=2)
    assert model.report_["params"]["gamma"] == pytest.approx(1 / (3 * (X + np.array([0, 5, 9])).var()))


@pytest.mark.parametrize("order", [1, -1])
def test_the_sign_does_not_follow_the_first_row(device, order):
    model = fitted(device, column(-1, 1)[::order], [0, 1][::order])
    assert model.classes_.tolist() == [0, 1] and model.decision_function(column(2)) == pytest.approx([2], abs=1e-3)


def test_a_model_without_support_vectors_predicts_its_intercept(device):
    empty = Model(
        "regression",
        Kernel("rbf"),
        np.zeros((0, 2)),
        np.zeros((1, 0)),
        np.array([4.0]),
        np.array([0]),
        np.zeros(0, int),
    )
    assert predictor.Predictor(empty, device).predict(np.ones((3, 2))).labels.tolist() == [4, 4, 4]


def test_prediction_does_not_depend_on_the_tile_size(device, monkeypatch):
    generator, (rows, vectors) = np.random.default_rng(0), (200_000, 50_000) if device == "cuda" else (20_000, 5_000)
    X, Z, coefficients = (
        generator.normal(size=(rows, 3)),
        generator.normal(size=(vectors, 3)),
        generator.normal(size=(1, vectors)),
    )
    model = Model("regression", Kernel("rbf"), Z, coefficients, np.zeros(1), np.array([vectors]), np.arange(vectors))
    whole = predictor.Predictor(model, device).predict(X).scores
    monkeypatch.setattr(predictor, "TILE_BYTES", 88 * 3001)
    np.testing.assert_allclose(predictor.Predictor(model, device).predict(X).scores, whole, atol=1e-4)
    np.testing.assert_allclose(whole[-20:], oracle.kernel_matrix(X[-20:], Z, "rbf") @ coefficients[0], atol=5e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "sigmoid"])
def test_a_value_that_is_no_number_is_named_in_training_and_in_prediction(device, kernel, value):
    X, y = oracle.noisy_classes(50, 3)
    model = fitted(device, X, y, kernel=kernel)
    X[41, 2] = value
    for use in (model.predict, lambda rows: model.fit(rows, y)):
        with pytest.raises(InvalidInput, match="row 41, column 2"):
            use(X)
