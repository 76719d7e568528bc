"""Small inputs of the kinds that have broken other SVM tools. The expected values are the exact SVM's."""

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from kmdr_service import InvalidInput, KMDRClassifier, KMDROneClass, KMDRRegressor
from kmdr_service.backends.kernels import Kernel
from kmdr_service.model import predictor
from kmdr_service.model.model import Model
from tests.support import oracle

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
    monkeypatch.setattr(predictor, "TILE_BYTES", 112 * 3001)
    np.testing.assert_allclose(predictor.Predictor(model, device).predict(X).scores, whole, atol=1e-4)
    np.testing.assert_allclose(whole[-20:], oracle.kernel_matrix(X[-20:], Z, "rbf") @ coefficients[0], atol=5e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "sigmoid"])
def test_a_value_that_is_no_number_is_named_in_training_and_in_prediction(device, kernel, value):
    X, y = oracle.noisy_classes(50, 3)
    model = fitted(device, X, y, kernel=kernel)
    X[41, 2] = value
    with pytest.raises(InvalidInput, match="row 41, column 2"):
        model.predict(X)
    with pytest.raises(InvalidInput, match="1 in 'column 3'" if np.isnan(value) else "row 41, column 2"):
        model.set_params(missing="error").fit(X, y)


def exact_scores(model, X):
    K = oracle.kernel_matrix(X, model.support_vectors_, "rbf", model.gamma)
    return K @ model.dual_coef_[0] + model.intercept_[0]


@pytest.mark.parametrize(("C", "gamma"), [(1e6, 1e-6), (32768, 2**-15), (1000, 1e-3), (100, 0.01)])
def test_large_multipliers_that_cancel_do_not_spoil_predictions(device, C, gamma):
    X, y = oracle.noisy_classes(1000, 4)
    classifier = fitted(device, X, y, kernel="rbf", C=C, gamma=gamma)
    np.testing.assert_allclose(classifier.decision_function(X), exact_scores(classifier, X), atol=1e-2)
    regressor = KMDRRegressor(C=C, gamma=gamma, device=device).fit(X[:400], X[:400, 0] + y[:400])
    np.testing.assert_allclose(regressor.predict(X), exact_scores(regressor, X), atol=1e-2)


@pytest.mark.parametrize(("C", "weight", "gamma"), [(1, 1e6, 1e-6), (1e4, 1, 1e-2), (400, 1, 1e-3)])
def test_convergence_is_true_however_the_boxes_became_large(device, C, weight, gamma):
    X, y = oracle.noisy_classes(1000, 4)
    model = KMDRClassifier(C=C, gamma=gamma, device=device).fit(X, y, np.full(1000, weight))
    beta = np.zeros(1000)
    beta[model.support_] = model.dual_coef_[0]
    programme = oracle.two_class_qp(y, C, weight)
    assert model.report_["converged"]
    assert oracle.violation(oracle.kernel_matrix(X, X, "rbf", gamma), *programme, beta) < 2e-3


def test_an_indefinite_polynomial_has_no_certificate(device):
    X, y = oracle.noisy_classes(300, 4)
    report = fitted(device, X, y, kernel="poly", degree=4, coef0=-1, refine=True).report_
    assert report["duality_gap"] is None and report["violation"] < 1e-3


@pytest.mark.parametrize(("rows", "light_rows"), [(257, 0), (3000, 3000)])
def test_one_class_flags_about_nu_of_the_weight(device, rows, light_rows):
    generator = np.random.default_rng(0)
    X = np.concatenate([generator.normal(size=(rows, 2)), 3 * generator.normal(size=(light_rows, 2))])
    model = KMDROneClass(nu=0.1, gamma=0.1, subsample_size=256, n_subsamples=1, random_state=0, device=device)
    model.fit(X, sample_weight=np.repeat([1, 1e-3], [rows, light_rows]))
    assert 0.05 < (model.predict(generator.normal(size=(4000, 2))) < 0).mean() < 0.16


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_search_that_is_short_of_time_still_compares_fairly(device):
    X, y = oracle.noisy_classes(9000, 4)
    search = {"grid": {"gamma": [300, 0.2]}, "folds": 2}
    settings = {"subsample_size": 128, "n_subsamples": 4, "refine": True, "max_time": 1e-6}
    model = fitted(device, X, y, kernel="rbf", search=search, **settings)
    assert model.best_params_ == {"gamma": 0.2} and model.best_score_ > 0.8
    assert any("search's fits have not converged" in note for note in model.report_["warnings"])


def test_subsamples_do_not_follow_the_callers_labels(device):
    X, y = oracle.noisy_classes(300, 2)
    first, second = (fitted(device, X, y, subsample_size=20, n_subsamples=2, random_state=0) for _ in range(2))
    expected = first.subsamples_
    y.sort()
    np.testing.assert_array_equal(second.subsamples_, expected)
