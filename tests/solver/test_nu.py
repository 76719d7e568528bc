"""nu-SVC and nu-SVR against LIBSVM, and the limit on steps."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVC, NuSVR

from kmdr_service import InvalidInput, KMDRClassifier, KMDRRegressor
from tests.support import oracle
from tests.support.blocks import shrink_blocks
from tests.support.other_predictors import run_libsvm

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
X, Y = oracle.noisy_classes(700, 4)
TARGET, WEIGHTS = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.2 * Y, np.linspace(0.5, 2, len(Y))
NU = {"formulation": "nu", "gamma": 0.25, "random_state": 0}


@pytest.fixture(params=["one block", "rounds"])
def backend(request, device, monkeypatch):
    if request.param == "rounds":
        shrink_blocks(monkeypatch, device, 32, smallest_block=32, block=64, largest_block=96, lanes=4)
    return device


def objective(model, p=0.0):
    K, beta = oracle.kernel_matrix(X[model.support_], X[model.support_], "rbf", 0.25), model.dual_coef_[0]
    return (p * np.ones(len(X)))[model.support_] @ beta - beta @ K @ beta / 2


@pytest.mark.parametrize("nu", [0.15, 0.7])
def test_nu_svc_is_libsvms(backend, nu):
    ours = KMDRClassifier(**NU, nu=nu, refine=True, gap=0, device=backend).fit(X, Y, sample_weight=WEIGHTS)
    theirs = NuSVC(nu=nu, gamma=0.25, tol=1e-7).fit(X, Y, sample_weight=WEIGHTS)
    assert objective(ours) == pytest.approx(objective(theirs), rel=1e-3)
    assert ours.report_["dual_objective"] == pytest.approx(objective(ours), rel=1e-4)
    assert ours.report_["converged"] and ours.report_["violation"] < 1e-3
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), atol=1e-2)


@pytest.mark.parametrize(("nu", "C"), [(0.1, 1), (0.55, 3)])
def test_nu_svr_is_libsvms_and_its_gap_bounds_the_objective(backend, nu, C):
    ours = KMDRRegressor(**NU, nu=nu, C=C, refine=True, device=backend).fit(X, TARGET, sample_weight=WEIGHTS)
    theirs = NuSVR(nu=nu, C=C, gamma=0.25, tol=1e-7).fit(X, TARGET, sample_weight=WEIGHTS)
    best, found = objective(theirs, TARGET), objective(ours, TARGET)
    assert ours.report_["converged"] and -1e-5 < 1 - found / best < min(1e-3, ours.report_["duality_gap"] + 1e-5)
    assert abs(ours.dual_coef_).sum() == pytest.approx(nu * C * WEIGHTS.sum(), rel=1e-4)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=3e-2)


def test_many_classes_and_sparse_rows(device):
    rows = sparse.random(240, 30_000, 0.002, "csr", random_state=0) + sparse.csr_matrix(
        np.pad(X[:240], ((0, 0), (0, 29_996)))
    )
    labels, settings = np.digitize(X[:240, 0], [-0.6, 0, 0.6]), {"nu": 0.4, "decision_function_shape": "ovo"}
    ours = KMDRClassifier(**NU, **settings, device=device).fit(rows, labels)
    theirs = NuSVC(gamma=0.25, tol=1e-7, **settings).fit(rows, labels)
    np.testing.assert_allclose(ours.decision_function(rows), theirs.decision_function(rows), atol=3e-3)


def test_the_mean_rule_is_the_mean_of_libsvms_members(device):
    model = KMDRClassifier(**NU, nu=0.3, n_subsamples=4, subsample_size=200, device=device).fit(X, Y)
    members = [NuSVC(nu=0.3, gamma=0.25, tol=1e-7).fit(X[rows], Y[rows]) for rows in model.subsamples_]
    np.testing.assert_allclose(
        model.decision_function(X), np.mean([it.decision_function(X) for it in members], 0), atol=1e-2
    )
    regressor = KMDRRegressor(**NU, nu=0.3, C=3, n_subsamples=8, subsample_size=300, device=device).fit(X, TARGET)
    assert regressor.report_["method"] == "mean rule" and regressor.score(X, TARGET) > 0.9


def test_a_search_chooses_nu_and_calibrates(device):
    search = {"grid": {"nu": [0.2, 0.75]}, "folds": 3}
    model = KMDRClassifier(**NU, search=search, probability=True, device=device).fit(X, Y)
    assert model.best_params_ == {"nu": 0.2} and (model.predict_proba(X).argmax(axis=1) == Y).mean() > 0.9
    with pytest.raises(InvalidInput, match="C is for formulation 'c', and changes nothing"):
        KMDRClassifier(**NU, search={"grid": {"C": [1, 2]}}).fit(X, Y)


def test_an_infeasible_nu_is_refused_with_the_largest_that_would_do():
    labels = np.repeat(["a", "b", "c"], [40, 160, 500])
    with pytest.raises(InvalidInput, match=r"class 'a' is too rare beside class 'c': the largest .* is 0\.1481$"):
        KMDRClassifier(**NU, nu=0.15).fit(X, labels)
    assert (
        KMDRClassifier(**NU, nu=0.1481)
        .fit(X + 9 * np.unique(labels, return_inverse=True)[1][:, None], labels)
        .report_["converged"]
    )


def test_a_nu_that_leaves_no_margin_is_told(device):
    with pytest.warns(ConvergenceWarning, match="raise nu"):
        model = KMDRClassifier(**NU, nu=0.05, kernel="linear", device=device).fit(X[:40], Y[:40])
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize("other", [{"auto": True}, {"max_vectors": 50}])
def test_what_needs_c_refuses_nu(other):
    with pytest.raises(InvalidInput, match="needs `formulation` 'c'"):
        KMDRClassifier(**NU, **other).fit(X, Y)


def test_max_steps(backend):
    with pytest.warns(ConvergenceWarning, match="raise max_steps"):
        model = KMDRClassifier(max_steps=7, device=backend).fit(X, Y)
    assert model._fitted.steps.tolist() == [7]
    assert KMDRClassifier(max_steps=10**6, device=backend).fit(X, Y)._fitted.steps[0] > 30


def test_max_steps_counts_the_steps_at_every_scale(device):
    steps = KMDRClassifier(**NU, nu=0.15, device=device).fit(X, Y)._fitted.steps[0]
    with pytest.warns(ConvergenceWarning, match="raise max_steps"):
        model = KMDRClassifier(**NU, nu=0.15, max_steps=int(steps) - 20, device=device).fit(X, Y)
    assert model._fitted.steps[0] == steps - 20


@pytest.mark.parametrize(("kind", "y"), [(KMDRClassifier, Y), (KMDRRegressor, TARGET)])
def test_libsvm_reads_the_export(tmp_path, kind, y):
    model = kind(**NU, nu=0.3).fit(X[:300], y[:300])
    model.save(tmp_path / "nu.model", "libsvm")
    np.testing.assert_allclose(run_libsvm(tmp_path / "nu.model", X[300:400])[0], model.predict(X[300:400]), atol=1e-4)


def test_a_nu_of_1_puts_every_row_at_its_bound(backend):
    rows, labels = np.random.default_rng(0).normal(size=(300, 3)), np.arange(300) % 2
    target, params = rows[:, 0] + labels, {"formulation": "nu", "nu": 1, "refine": True, "device": backend}
    found = KMDRRegressor(gap=0, **params).fit(rows, target).predict(rows)
    np.testing.assert_allclose(found, NuSVR(nu=1).fit(rows, target).predict(rows), atol=5e-3)
    sizes = abs(KMDRClassifier(**params).fit(rows + labels[:, None], labels).dual_coef_)
    np.testing.assert_allclose(sizes, np.full((1, 300), sizes.max()))
