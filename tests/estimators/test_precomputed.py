import numpy as np
import pytest
from sklearn import svm

from kmdr_service import AdviceWarning, InvalidInput, KMDRClassifier, KMDROneClass, KMDRRegressor
from kmdr_service.backends import get_backend
from tests.support import oracle

rng = np.random.default_rng(0)
X, T = rng.normal(size=(300, 4)), rng.normal(size=(40, 4))
TARGET = X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * rng.normal(size=len(X))
TWO, THREE = (TARGET > 0).astype(int), np.digitize(TARGET, [-0.6, 0.6])
TASKS = {
    "two classes": (KMDRClassifier, svm.SVC, TWO),
    "three classes": (KMDRClassifier, svm.SVC, THREE),
    "regression": (KMDRRegressor, svm.SVR, TARGET),
    "one class": (KMDROneClass, svm.OneClassSVM, None),
}


def rbf(A, B):
    return oracle.kernel_matrix(A, B, kernel="rbf", gamma=0.3)


K, KT = rbf(X, X), rbf(T, X)


def outputs(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize("task", TASKS)
def test_the_exact_svm_is_libsvms(task, device):
    ours, theirs, y = TASKS[task]
    uneven = K + X @ X.T / 10  # whose diagonal is not constant
    weights, test = np.linspace(0.5, 2, len(X)), KT + T @ X.T / 10
    model = ours(kernel="precomputed", refine=True, tol=1e-6, device=device).fit(uneven, y, sample_weight=weights)
    peer = theirs(kernel="precomputed", tol=1e-6).fit(uneven, y, sample_weight=weights)
    np.testing.assert_array_equal(model.support_, peer.support_)
    np.testing.assert_allclose(outputs(model, test), outputs(peer, test), atol=1e-4)
    assert (model.report_["device"], model.report_["features"], model.n_features_in_) == (device, 300, 300)


@pytest.mark.parametrize("task", ["two classes", "regression"])
def test_a_problem_larger_than_a_block_is_refined_to_libsvms_answer(task, device):
    ours, theirs, _ = TASKS[task]
    rows = np.random.default_rng(1).normal(
        size=(get_backend(device).block_limit // (1 + (task == "regression")) + 99, 4)
    )
    y = np.sign(rows[:, 0] * rows[:, 1])
    gram, test = rbf(rows, rows).astype(np.float32), rbf(T, rows)
    model = ours(kernel="precomputed", refine=True, tol=1e-4, device=device).fit(gram, y)
    assert model.report_["rounds"] > 0
    assert model.report_["converged"]
    peer = theirs(kernel="precomputed", tol=1e-4).fit(gram, y)
    np.testing.assert_allclose(outputs(model, test), outputs(peer, test), atol=2e-3)


@pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
@pytest.mark.parametrize("task", TASKS)
def test_the_mean_rule_is_that_of_the_same_kernel_on_features(task, device):
    kind, _, y = TASKS[task]
    shared = {"n_subsamples": 8, "subsample_size": 60, "tol": 1e-6, "random_state": 0, "device": device}
    model, plain = kind(kernel="precomputed", **shared).fit(K, y), kind(gamma=0.3, **shared).fit(X, y)
    assert model.report_["method"] == "mean rule"
    np.testing.assert_allclose(outputs(model, KT), outputs(plain, T), atol=1e-3)


@pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
@pytest.mark.parametrize("way", [{"refine": True}, {"n_subsamples": 4, "subsample_size": 60}])
def test_search_probabilities_and_test_rows_are_those_of_the_same_kernel_on_features(way, device):
    shared = {"search": {"grid": {"C": [0.1, 10]}, "folds": 3}, "probability": True, "test_fraction": 0.2}
    shared |= {"tol": 1e-6, "random_state": 0, "device": device, **way}
    model = KMDRClassifier(kernel="precomputed", **shared).fit(K, THREE)
    plain = KMDRClassifier(gamma=0.3, **shared).fit(X, THREE)
    assert (model.best_params_, model.best_score_) == (plain.best_params_, plain.best_score_)
    assert model.report_["test"]["accuracy"] == plain.report_["test"]["accuracy"]
    np.testing.assert_allclose(model.predict_proba(KT), plain.predict_proba(T), atol=1e-3)


def test_a_function_gets_the_rows_as_they_were_given():
    words = [f"{row[0]:.6f} {row[1]:.6f}" for row in X]

    def kernel(A, B):
        return rbf(np.loadtxt(A), np.loadtxt(B))

    model, stored = KMDRRegressor(kernel=kernel).fit(words, TARGET), kernel(words, words)
    expected = KMDRRegressor(kernel="precomputed").fit(stored, TARGET).predict(stored[:9])
    np.testing.assert_array_equal(model.predict(words[:9]), expected)
    assert not hasattr(model, "n_features_in_")
    with pytest.raises(InvalidInput, match=r"shape \(300, 300\), and gave \(300, 4\)"):
        KMDRRegressor(kernel=lambda A, B: A).fit(X, TARGET)


def test_an_unsymmetric_matrix_gets_a_warning_and_is_left_as_it_was():
    skewed = K + np.triu(np.full_like(K, 0.01), 1)
    given = skewed.copy()
    with pytest.warns(AdviceWarning, match="not symmetric.*0.01"):
        model = KMDRClassifier(kernel="precomputed").fit(given, TWO)
    np.testing.assert_array_equal(given, skewed)
    mean = KMDRClassifier(kernel="precomputed").fit((skewed + skewed.T) / 2, TWO)
    np.testing.assert_array_equal(model.dual_coef_, mean.dual_coef_)


@pytest.mark.parametrize(
    ("params", "matrix", "message"),
    [
        ({}, X, "square matrix, and this is 300 x 4"),
        ({}, np.hstack([K, K]), "square matrix, and this is 300 x 600"),
        ({}, np.column_stack([np.ones(300), K]), "its own serial number"),
        ({}, np.where(np.eye(300), np.nan, K), "blanks"),
        ({}, K * 1e40, "reaches 1e\\+40"),
        ({"scaling": "standard"}, K, "`scaling` needs features"),
        ({"auto": True}, K, "`auto` needs features"),
        ({"max_vectors": 5}, K, "`max_vectors` needs"),
        ({"search": {"grid": {"kernel": ["rbf"]}}}, K, "take `kernel` out of the grid"),
    ],
)
def test_what_cannot_be_a_precomputed_kernel_is_refused(params, matrix, message):
    with pytest.raises(InvalidInput, match=message):
        KMDRClassifier(kernel="precomputed", **params).fit(matrix, TWO)


def test_rows_to_predict_need_a_finite_value_for_each_training_row():
    model = KMDRClassifier(kernel="precomputed").fit(K, TWO)
    with pytest.raises(InvalidInput, match="299 features"):
        model.predict(KT[:, 1:])
    with pytest.raises(InvalidInput, match="NaN in row 0, column 0"):
        model.predict(KT * np.nan)
