"""Every task through the estimators, held to scikit-learn's SVMs."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, pairwise_kernels, recall_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, OneClassSVM

from kmdr_service import InvalidInput, KMDRClassifier, KMDROneClass, KMDRRegressor, load_model
from tests.support.blocks import shrink_blocks
from tests.support.other_predictors import run_libsvm, run_onnx

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
EXACT = {"refine": True, "gap": 0, "n_subsamples": 4, "subsample_size": 64, "random_state": 0}
PLAIN = {"n_subsamples": 16, "subsample_size": 128, "random_state": 0}
KERNELS = {"linear": {}, "poly": {"gamma": 0.2, "degree": 2, "coef0": 1.0}, "rbf": {"gamma": 0.4}}
# From scikit-learn 1.9.1 with the parameters and scaling of the tests below; its two fits take a minute and a half.
SVC_ACCURACY_ON_LETTER = 0.9774
SVR_RMSE_ON_HOUSING = 54217.3
each_kernel = pytest.mark.parametrize("kernel", KERNELS)
with_and_without_weights = pytest.mark.parametrize("weighted", [False, True])
plain_and_refined = pytest.mark.parametrize("method", [PLAIN, EXACT], ids=["plain", "refined"])
in_small_blocks = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def small_blocks(device, monkeypatch):
    """On either device, EXACT then takes rounds, while a sub-sample of PLAIN still fits one block."""
    shrink_blocks(monkeypatch, device, 256, smallest_block=256, block=256, largest_block=384)


def took_rounds(fitted):
    assert fitted.report_["converged"]
    return fitted.report_["rounds"] > 0


def blobs(n_rows, n_classes=2, seed=0):
    """Unit Gaussians whose centres are 2 along one axis each; later classes are rarer."""
    rng = np.random.default_rng(seed)
    shares = 0.7 ** np.arange(n_classes)
    y = rng.choice(n_classes, size=n_rows, p=shares / shares.sum())
    return rng.normal(size=(n_rows, 4)) + 2 * np.eye(4)[y], y


def wave(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 4))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * rng.normal(size=n_rows)


def row_weights(n_rows, weighted):
    return np.random.default_rng(1).uniform(0.2, 3, n_rows) if weighted else None


def quadratic_term(fitted, kernel):
    gram = pairwise_kernels(fitted.support_vectors_, metric=kernel, **KERNELS[kernel])
    return fitted.dual_coef_[0] @ gram @ fitted.dual_coef_[0] / 2


def public_set(folder, name):
    with np.load(folder / f"{name}.npz") as data:
        return [data[part].astype(np.float64) for part in ("X_train", "y_train", "X_test", "y_test")]


@each_kernel
@with_and_without_weights
@in_small_blocks
def test_two_classes_match_svc(kernel, weighted, device):
    (X, y), (unseen, _) = blobs(2500), blobs(500, seed=1)
    shared = {"kernel": kernel, **KERNELS[kernel], "class_weight": {1: 2.5} if weighted else None}
    ours = KMDRClassifier(**shared, **EXACT, device=device).fit(X, y, row_weights(len(y), weighted))
    theirs = SVC(**shared).fit(X, y, row_weights(len(y), weighted))
    ours_dual, theirs_dual = (abs(fit.dual_coef_).sum() - quadratic_term(fit, kernel) for fit in (ours, theirs))
    assert took_rounds(ours) and ours_dual == pytest.approx(theirs_dual, rel=1e-4)
    assert ours.report_["dual_objective"] == pytest.approx(ours_dual, rel=1e-4)
    np.testing.assert_allclose(ours.decision_function(unseen), theirs.decision_function(unseen), rtol=1e-2, atol=2e-2)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"d": 4, "a": 0.5}])
@in_small_blocks
def test_many_classes_match_svc_in_shape_and_sign(kernel, class_weight, device):
    (X, y), (unseen, _) = blobs(1200, 4), blobs(500, 4, seed=1)
    y = np.array(["d", "b", "a", "c"])[y]
    shared = {"kernel": kernel, **KERNELS[kernel], "class_weight": class_weight, "decision_function_shape": "ovo"}
    weights = row_weights(len(y), isinstance(class_weight, dict))
    ours, theirs = KMDRClassifier(**shared, **EXACT, device=device).fit(X, y, weights), SVC(**shared).fit(X, y, weights)
    assert took_rounds(ours)
    np.testing.assert_array_equal(ours.classes_, theirs.classes_)
    np.testing.assert_allclose(ours.decision_function(unseen), theirs.decision_function(unseen), atol=2e-2)
    np.testing.assert_allclose(ours.intercept_, theirs.intercept_, atol=2e-2)
    assert (ours.predict(unseen) == theirs.predict(unseen)).mean() >= 0.995
    np.testing.assert_array_equal(ours.support_vectors_, X[ours.support_])
    np.testing.assert_array_equal(y[ours.support_], np.repeat(ours.classes_, ours.n_support_))
    assert len(set(ours.support_)) == len(ours.support_)
    np.testing.assert_allclose(ours.dual_coef_.sum(axis=1), theirs.dual_coef_.sum(axis=1), rtol=1e-2, atol=0.3)
    if kernel == "linear":
        np.testing.assert_allclose(ours.coef_, theirs.coef_, atol=1e-2)
    scores = [fit.set_params(decision_function_shape="ovr").decision_function(unseen) for fit in (ours, theirs)]
    assert np.isclose(*scores, atol=1e-2).mean() >= 0.99


@each_kernel
@with_and_without_weights
@in_small_blocks
def test_regression_matches_svr(kernel, weighted, device):
    (X, y), (unseen, _) = wave(1200), wave(300, seed=1)
    shared = {"kernel": kernel, **KERNELS[kernel], "epsilon": 0.2}
    ours = KMDRRegressor(**shared, **EXACT, device=device).fit(X, y, row_weights(len(y), weighted))
    theirs = SVR(**shared).fit(X, y, row_weights(len(y), weighted))
    ours_dual, theirs_dual = (
        fit.dual_coef_[0] @ y[fit.support_] - 0.2 * abs(fit.dual_coef_).sum() - quadratic_term(fit, kernel)
        for fit in (ours, theirs)
    )
    assert took_rounds(ours) and ours_dual == pytest.approx(theirs_dual, rel=1e-4)
    np.testing.assert_allclose(ours.predict(unseen), theirs.predict(unseen), atol=2e-2)


@in_small_blocks
def test_scaled_regression_answers_in_the_callers_units(device):
    X, y = wave(800)
    X, y = X * [1, 100, 1e4, 0.01] + 50, 1e5 * y + 3e6
    ours = KMDRRegressor(**EXACT, scaling="standard", device=device).fit(X, y)
    theirs = make_pipeline(StandardScaler(), SVR()).fit(X, (y - y.mean()) / y.std())
    assert took_rounds(ours)
    np.testing.assert_allclose((ours.predict(X) - y.mean()) / y.std(), theirs.predict(X), atol=1e-2)


@with_and_without_weights
@pytest.mark.parametrize("nu", [0.05, 0.5])
@in_small_blocks
def test_one_class_matches_one_class_svm(nu, weighted, device):
    (X, _), (unseen, _) = blobs(2500), blobs(500, seed=1)
    weights = row_weights(len(X), weighted)
    ours = KMDROneClass(nu=nu, gamma=0.4, **EXACT, device=device).fit(X, sample_weight=weights)
    theirs = OneClassSVM(nu=nu, gamma=0.4).fit(X, sample_weight=weights)
    assert took_rounds(ours) and ours.dual_coef_.sum() == pytest.approx(theirs.dual_coef_.sum())
    assert quadratic_term(ours, "rbf") == pytest.approx(quadratic_term(theirs, "rbf"), rel=1e-4)
    np.testing.assert_allclose(ours.decision_function(unseen), theirs.decision_function(unseen), atol=1e-2)
    np.testing.assert_allclose(ours.score_samples(unseen), theirs.score_samples(unseen), atol=1e-2)


@pytest.mark.parametrize("nu", [0.05, 0.3])
def test_the_mean_rule_flags_about_nu_of_unseen_rows(nu, device):
    fitted = KMDROneClass(nu=nu, **PLAIN, device=device).fit(blobs(20_000)[0])
    assert (fitted.predict(blobs(5000, seed=1)[0]) == -1).mean() == pytest.approx(
        nu, abs=3.5 * (nu * (1 - nu) * (1 / 2000 + 1 / 5000)) ** 0.5
    )


def test_the_mean_rule_is_close_to_the_exact_svm_on_easy_data(device):
    (X, y), (unseen, truth) = blobs(3000, 4), blobs(2000, 4, seed=1)
    accuracy = KMDRClassifier(**PLAIN, device=device).fit(X, y).score(unseen, truth)
    assert accuracy > SVC().fit(X, y).score(unseen, truth) - 0.02
    (X, y), (unseen, truth) = wave(3000), wave(2000, seed=1)
    r2 = KMDRRegressor(C=10, **PLAIN, device=device).fit(X, y).score(unseen, truth)
    assert r2 > SVR(C=10).fit(X, y).score(unseen, truth) - 0.08


@plain_and_refined
@pytest.mark.parametrize("n_classes", [2, 4])
@in_small_blocks
def test_probabilities_are_near_the_true_ones_and_change_no_prediction(method, n_classes, device):
    (X, y), (unseen, truth) = blobs(2000, n_classes), blobs(3000, n_classes, seed=1)
    fitted = KMDRClassifier(kernel="linear", probability=True, **method, device=device).fit(X, y)
    assert took_rounds(fitted) == (method is EXACT)
    found = fitted.predict_proba(unseen)
    odds = 0.7 ** np.arange(n_classes) * np.exp(2 * unseen[:, :n_classes])
    assert log_loss(truth, found) < log_loss(truth, odds / odds.sum(axis=1, keepdims=True)) + 0.02
    np.testing.assert_array_equal(found.argmax(axis=1), fitted.predict(unseen))
    uncalibrated = KMDRClassifier(kernel="linear", **method, device=device).fit(X, y)
    np.testing.assert_array_equal(fitted.predict(unseen), uncalibrated.predict(unseen))


@pytest.mark.parametrize("method", [PLAIN, EXACT, {"random_state": 0}], ids=["plain", "refined", "one solve"])
def test_probabilities_come_from_unseen_rows(method, device, request):
    """The model learns random labels by heart, so a sigmoid fitted to its training scores would be certain."""
    if method is EXACT:
        request.getfixturevalue("small_blocks")
    X, y = blobs(600)[0], np.random.default_rng(2).integers(2, size=600)
    fitted = KMDRClassifier(C=100, gamma=5, probability=True, **method, device=device).fit(X, y)
    assert took_rounds(fitted) == (method is EXACT) and fitted.score(X, y) > 0.9
    assert np.median(fitted.predict_proba(X).max(axis=1)) < 0.7


@plain_and_refined
@in_small_blocks
def test_a_search_scores_its_grid_and_refits_the_best(method, device):
    X, y = blobs(900, 3)
    X *= [1, 100, 0.01, 5]
    grid = {"C": np.array([1e-3, 1]), "gamma": [0.1, 50]}
    search = {"grid": grid, "folds": 3, "scoring": "accuracy"}
    fitted = KMDRClassifier(scaling="standard", search=search, **method, device=device).fit(X, y)
    theirs = GridSearchCV(
        make_pipeline(StandardScaler(), SVC()),
        {f"svc__{name}": values for name, values in grid.items()},
        cv=StratifiedKFold(3, shuffle=True, random_state=0),
    ).fit(X, y)
    assert took_rounds(fitted) == (method is EXACT)
    scores = [row["score"] for row in fitted.report_["search"]["results"]]
    np.testing.assert_allclose(scores, theirs.cv_results_["mean_test_score"], atol=0.04)
    assert (fitted.best_params_, fitted.best_score_) == ({"C": 1, "gamma": 0.1}, max(scores))
    direct = KMDRClassifier(scaling="standard", **fitted.best_params_, **method, device=device).fit(X, y)
    np.testing.assert_allclose(fitted.decision_function(X), direct.decision_function(X), atol=1e-2)


def test_a_regression_search_takes_the_least_error(device):
    fitted = KMDRRegressor(search={"grid": {"C": [1e-3, 10]}, "folds": 3}, **PLAIN, device=device).fit(*wave(900))
    table = fitted.report_["search"]
    assert table["scoring"] == "rmse" and fitted.best_params_ == {"C": 10}
    assert fitted.best_score_ == min(row["score"] for row in table["results"])


def test_rows_set_aside_are_never_trained_on(device):
    X, y = blobs(800)[0], np.random.default_rng(2).integers(2, size=800)
    fitted = KMDRClassifier(C=100, gamma=20, test_fraction=0.25, random_state=0, device=device).fit(X, y)
    assert fitted.report_["test"]["rows"] == pytest.approx(200, abs=1)
    assert fitted.report_["test"]["accuracy"] < 0.62
    assert len(fitted.support_) <= 601
    np.testing.assert_array_equal(fitted.support_vectors_, X[fitted.support_])


@plain_and_refined
@pytest.mark.parametrize("kind", [KMDRClassifier, KMDRRegressor, KMDROneClass])
@in_small_blocks
def test_trained_models_predict_the_same_in_libsvm_and_onnxruntime(kind, method, device, tmp_path):
    (X, y), (unseen, _) = blobs(600, 3), blobs(200, 3, seed=1)
    fitted = kind(**method, device=device).fit(X, y)
    assert took_rounds(fitted) == (method is EXACT)
    for format, run in [
        ("onnx", lambda *given: run_onnx(*given)["labels"]),
        ("libsvm", lambda *given: run_libsvm(*given)[0]),
    ]:
        fitted.save(tmp_path / format, format)
        np.testing.assert_allclose(run(tmp_path / format, unseen), fitted.predict(unseen), atol=1e-3)


@pytest.mark.parametrize("refine", [False, True])
def test_rows_of_weight_zero_take_no_part(refine, device):
    estimator = KMDRClassifier(kernel="linear", refine=refine, device=device)
    estimator.fit([[9], [-1], [1]], [-1, -1, 1], sample_weight=[0, 1, 1])
    assert estimator.decision_function([[2]]) == pytest.approx([2], abs=1e-3)
    assert estimator.support_.tolist() == [1, 2]
    with pytest.raises(InvalidInput, match="zero"):
        estimator.fit([[9], [-1], [1]], [-1, -1, 1], sample_weight=[0, 0, 0])


def test_probabilities_from_few_rows_agree_with_the_labels_or_are_refused(device):
    estimator = KMDRClassifier(kernel="linear", probability=True, device=device)
    with pytest.raises(InvalidInput, match="2 rows of every class"):
        estimator.fit([[-4], [4]], [0, 1])
    X, y = [[-4], [-3], [3], [4]], [0, 0, 1, 1]
    assert estimator.fit(X, y).predict_proba(X).argmax(axis=1).tolist() == estimator.predict(X).tolist() == y


@pytest.mark.parametrize("format", ["kmdr", "libsvm", "onnx"])
def test_large_close_values_survive_every_format(format, device, tmp_path):
    X, path = np.array([[100000001.0], [100000003.0]]), tmp_path / "model"
    fitted = KMDRClassifier(gamma=1, C=10, device=device).fit(X, [-1, 1])
    fitted.save(path, format)
    results = [(fitted.predict(X), fitted.decision_function(X))]
    if format == "onnx":
        results.append(run_onnx(path, X).values())
    else:
        loaded = load_model(path, device=device)
        results.append((loaded.predict(X), loaded.decision_function(X)))
    if format == "libsvm":
        results.append(run_libsvm(path, X))
    for labels, scores in results:
        assert labels.tolist() == [-1, 1]
        assert scores.ravel() == pytest.approx([-1, 1], abs=1e-3)


@pytest.mark.parametrize(
    "classes",
    [[-1, 1], [2, 4], ["cat", "dog"], [0.5, 1.5], [False, True], [2**53, 2**53 + 1], [1, 10**30], ["01", "1", "1.0"]],
)
def test_labels_are_predicted_as_given(classes, device, tmp_path):
    X, y = np.arange(len(classes))[:, None], classes[::-1]
    fitted = KMDRClassifier(C=10, class_weight={classes[0]: 2}, device=device).fit(X, y)
    fitted.save(tmp_path / "model")
    for estimator in (fitted, load_model(tmp_path / "model", device=device)):
        assert list(map(repr, estimator.predict(X).tolist())) == list(map(repr, y))


def test_letter_is_as_accurate_as_with_svc(public_data, device):
    X, y, unseen, truth = public_set(public_data, "letter")
    fitted = KMDRClassifier(C=32, gamma=8, scaling="minmax", refine=True, random_state=0, device=device).fit(X, y)
    assert fitted.report_["converged"]
    assert fitted.score(unseen, truth) == pytest.approx(SVC_ACCURACY_ON_LETTER, abs=1e-3)


def test_housing_has_the_error_of_svr(public_data, device):
    X, y, unseen, truth = public_set(public_data, "housing")
    fitted = KMDRRegressor(C=10, gamma=0.5, scaling="standard", refine=True, random_state=0, device=device).fit(X, y)
    assert fitted.report_["converged"]
    assert root_mean_squared_error(truth, fitted.predict(unseen)) == pytest.approx(SVR_RMSE_ON_HOUSING, rel=5e-3)


def test_balanced_weights_lift_the_rare_class_of_w8a(public_data, device):
    X, y, unseen, truth = public_set(public_data, "w8a")
    fitted = KMDRClassifier(C=8, gamma=2**-5, class_weight="balanced", random_state=0, device=device).fit(X, y)
    assert recall_score(truth, fitted.predict(unseen)) > 0.6
