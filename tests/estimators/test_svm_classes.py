import inspect

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from kmdr_service import SVC, SVR, InvalidInput, NuSVC, NuSVR, OneClassSVM, load_model

KINDS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
rng = np.random.default_rng(0)
X, T = rng.normal(size=(240, 4)), rng.normal(size=(200, 4))
TARGET = X[:, 0] * X[:, 1] + X[:, 2] + 0.3 * rng.normal(size=len(X))
NAMES = np.array(["low", "middle", "high"])[np.digitize(TARGET, [-0.6, 0.6])]


def labels_for(kind):
    return NAMES if kind in (SVC, NuSVC) else TARGET


def outputs(model, rows=T):
    return getattr(model, "decision_function", model.predict)(rows)


def both(kind, rows, y, weights=None, device="cpu", **params):
    ours, theirs = kind(tol=1e-7, device=device, **params), getattr(svm, kind.__name__)(tol=1e-7, **params)
    return ours.fit(rows, y, weights), theirs.fit(rows, y, weights)


def known_failures(estimator):
    failures = {f"check_sample_weight_equivalence_on_{kind}_data": "as theirs" for kind in ("dense", "sparse")}
    return failures | ({"check_class_weight_classifiers": "as theirs"} if isinstance(estimator, NuSVC) else {})


@parametrize_with_checks([kind(device="cpu") for kind in KINDS], expected_failed_checks=known_failures)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_the_signature_is_scikit_learns(kind):
    theirs = getattr(svm, kind.__name__)
    assert list(inspect.signature(kind).parameters) == [*inspect.signature(theirs).parameters, "device", "client"]
    defaults = theirs().get_params() | ({"probability": False} if kind in (SVC, NuSVC) else {})
    assert kind().get_params() == defaults | {"device": "auto", "client": None}
    assert not hasattr(kind(**theirs().get_params()).fit(X, labels_for(kind)), "predict_proba")


@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("kind", KINDS)
def test_answers_and_attributes_are_scikit_learns(kind, kernel, device):
    more = {"class_weight": "balanced", "decision_function_shape": "ovo"} if kind in (SVC, NuSVC) else {}
    more |= {"nu": 0.7} if kind is NuSVC else {}
    rows = X + 1
    ours, theirs = both(kind, rows, labels_for(kind), np.linspace(0.5, 2, len(X)), device, kernel=kernel, **more)
    np.testing.assert_allclose(outputs(ours), outputs(theirs), atol=1e-3, rtol=1e-4)
    names = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_", "shape_fit_", "fit_status_"]
    for name in names + ["coef_"] * (kernel == "linear") + ["class_weight_"] * (kind in (SVC, NuSVC)):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=2e-2, err_msg=name, strict=True)
    assert ours.report_["device"] == device


def test_rows_without_weight_count_towards_gamma_and_balance_as_in_scikit_learn():
    weights = np.where(X[:, 0] > 0.5, -1.0, 1.0)
    ours, theirs = both(SVC, X, NAMES, weights, class_weight="balanced")
    np.testing.assert_allclose(outputs(ours), outputs(theirs), atol=1e-4)
    np.testing.assert_array_equal(X[ours.support_], ours.support_vectors_)


@pytest.mark.parametrize("break_ties", [False, True])
def test_ties_in_votes_go_as_in_scikit_learn(break_ties):
    ours, theirs = both(SVC, X, np.arange(len(X)) % 5, break_ties=break_ties)
    np.testing.assert_array_equal(ours.predict(T), theirs.predict(T))
    assert (ours.predict(T) == ours.decision_function(T).argmax(axis=1)).all() == break_ties


@pytest.mark.parametrize(
    ("kind", "params"), [(SVC, {"C": np.inf}), (SVR, {"C": np.inf}), (NuSVR, {"nu": 1}), (SVR, {"gamma": 0})]
)
def test_the_ends_of_the_ranges(kind, params):
    ours, theirs = both(kind, X[:80], labels_for(kind)[:80], **params)
    np.testing.assert_allclose(outputs(ours), outputs(theirs), atol=2e-3)
    assert ours.fit_status_ == 0


@pytest.mark.parametrize("kind", KINDS)
def test_max_iter_stops_each_solve_with_a_warning(kind, device):
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        model = kind(max_iter=5, device=device).fit(X, labels_for(kind))
    assert model.fit_status_ == 1
    assert np.all(model.n_iter_ == 5)
    assert np.all(kind(device=device).fit(X, labels_for(kind)).n_iter_ > 5)


def test_wide_sparse_rows_give_sparse_attributes(device):
    rows = sparse.random(120, 50_000, density=0.001, format="csr", random_state=0)
    ours, theirs = both(SVC, rows, np.arange(120) % 3, device=device, kernel="linear")
    for name in ("support_vectors_", "dual_coef_", "coef_"):
        assert abs(getattr(ours, name) - getattr(theirs, name)).max() < 1e-4
        assert sparse.issparse(getattr(ours, name))


@pytest.mark.parametrize("y", [TARGET > 0, NAMES], ids=["two", "three"])
def test_the_sigmoids_have_libsvms_signs(y):
    model = SVC(probability=True, random_state=0, decision_function_shape="ovo").fit(X, y)
    f = model.decision_function(T).reshape(len(T), -1)[:, 0] * (-1 if y.dtype == bool else 1)
    first, second = model.predict_proba(T)[:, :2].T
    pair = 1 / (1 + np.exp(model.probA_[0] * f + model.probB_[0]))
    assert np.median(abs(pair - first / (first + second))) < (1e-9 if y.dtype == bool else 0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_precomputed_and_callable_kernels_are_scikit_learns(kind, device):
    def function(A, B):
        return np.exp(-abs(A[:, None] - B).sum(axis=2) / 3)

    ours, theirs = both(kind, X, labels_for(kind), device=device, kernel=function)
    np.testing.assert_allclose(outputs(ours), outputs(theirs), atol=1e-4)
    stored = kind(kernel="precomputed", tol=1e-7, device=device).fit(function(X, X), labels_for(kind))
    np.testing.assert_array_equal(outputs(stored, function(T, X)), outputs(ours))


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
def test_a_class_of_one_row_gets_probabilities_and_changes_no_score(kernel):
    y, rows = np.append(NAMES[:-1], "stray"), X if kernel == "linear" else X @ X.T
    model = SVC(kernel=kernel, probability=True, random_state=0).fit(rows, y)
    np.testing.assert_array_equal(outputs(model, rows), outputs(SVC(kernel=kernel).fit(rows, y), rows))
    np.testing.assert_allclose(
        model.predict_proba(rows).mean(axis=0), [np.mean(y == it) for it in model.classes_], atol=0.03
    )


def test_cross_validation_cuts_a_precomputed_kernel_both_ways():
    scores = [cross_val_score(kind(kernel="precomputed", tol=1e-6), X @ X.T, NAMES) for kind in (SVC, svm.SVC)]
    np.testing.assert_array_equal(*scores)
    with pytest.raises(InvalidInput, match="Input is a 240x241 matrix"):
        SVC(kernel="precomputed").fit(np.column_stack([np.arange(1, 241), X @ X.T]), NAMES)


def test_frames_clusters_and_model_files(tmp_path):
    frame, expected = pd.DataFrame(X, columns=list("abcd")), outputs(SVC().fit(X, NAMES), X)
    model = SVC().fit(frame, pd.Series(NAMES))
    assert list(model.feature_names_in_) == list("abcd")
    with pytest.raises(InvalidInput, match="feature names should match"):
        model.predict(frame[list("bacd")])
    model.save(tmp_path / "m.kmdr")
    np.testing.assert_allclose(outputs(load_model(tmp_path / "m.kmdr"), frame), expected, atol=1e-4)
    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None) as client:
        spread = SVC(client=client).fit(da.from_array(X, chunks=(100, 4)), da.from_array(NAMES, chunks=100))
        stored = SVC(kernel="precomputed", client=client).fit(X @ X.T, NAMES)
    np.testing.assert_allclose(outputs(spread, X), expected, atol=1e-2)
    np.testing.assert_allclose(outputs(stored, T @ X.T), outputs(SVC(kernel="linear").fit(X, NAMES)), atol=1e-2)


def test_only_verbose_prints_and_no_advice_is_given(capsys, recwarn):
    SVC().fit(X * [1e4, 1, 1, 1], NAMES)
    assert not capsys.readouterr().out
    assert not recwarn.list
    model = SVR(verbose=True).fit(X, TARGET)
    assert f"after {model.n_iter_:,} steps" in capsys.readouterr().out


@pytest.mark.parametrize("bad", [{"C": 0}, {"max_iter": -2}, {"cache_size": 0}, {"kernel": "rfb"}, {"shrinking": "x"}])
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        SVC(**bad).fit(X, NAMES)


@pytest.mark.parametrize("width", [5, 600])
def test_a_fit_on_sparse_dask_blocks_takes_sparse_rows(width):
    rows, y = sparse.random(40, width, density=0.2, format="csr", random_state=0), np.arange(40) % 2
    model = SVC().fit(da.from_array(rows, chunks=(15, -1), asarray=False), y)
    assert sparse.issparse(model.support_vectors_)
    np.testing.assert_allclose(model.decision_function(rows), svm.SVC().fit(rows, y).decision_function(rows), atol=5e-3)


def test_the_shape_is_that_of_a_kernel_functions_rows_and_a_target_may_be_spelt():
    rows, target = np.arange(12.0).reshape(6, 2), np.arange(6.0)
    ours, theirs = (kind(kernel=np.inner).fit(rows, target.astype(str)) for kind in (SVR, svm.SVR))
    assert ours.shape_fit_ == theirs.shape_fit_ == (6, 2)
    np.testing.assert_allclose(ours.predict(rows), theirs.predict(rows), atol=5e-3)
