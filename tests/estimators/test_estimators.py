"""scikit-learn's contract, and the kinds of input that the estimators take."""

import gc
import pickle
import weakref

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client, get_task_stream
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

from kmdr_service import (
    AdviceWarning,
    InvalidInput,
    KMDRClassifier,
    KMDROneClass,
    KMDRRegressor,
    load_model,
    read_dataset,
)

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
KINDS = [KMDRClassifier, KMDRRegressor, KMDROneClass]
SMALL = {"n_subsamples": 6, "subsample_size": 50, "random_state": 0}
X = np.random.default_rng(0).integers(-4, 5, size=(400, 3)).astype(np.float64)
y = (X[:, 0] * X[:, 1] + X[:, 2] > 0).astype(np.int64)
FRAME = pd.DataFrame(X, columns=["a", "b", "c"])


def known_failures(_):
    reason = "gamma and the stopping point differ between weighted and repeated rows, as in scikit-learn's SVMs"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


def outputs(estimator, rows=X):
    return getattr(estimator, "decision_function", estimator.predict)(rows)


@pytest.fixture(scope="module")
def client():
    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None) as connected:
        yield connected


# On the CPU: a GPU's float32 rounding depends on a row's place in its batch, by more than one check allows.
@parametrize_with_checks(
    [KMDRClassifier(probability=True, device="cpu"), KMDRRegressor(device="cpu"), KMDROneClass(device="cpu")],
    expected_failed_checks=known_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_a_weight_is_a_repeat_once_gamma_and_the_stopping_point_are_fixed(kind):
    """What `known_failures` leaves unchecked."""
    counts, estimator = np.arange(len(X)) % 3, kind(gamma=0.3, tol=1e-7)
    weighted = outputs(estimator.fit(X, y, sample_weight=counts))
    repeated = outputs(estimator.fit(X.repeat(counts, axis=0), y.repeat(counts)))
    np.testing.assert_allclose(weighted, repeated, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_pickled_cloned_and_saved_estimators_predict_the_same(kind, device, tmp_path):
    fitted = kind(**SMALL, scaling="standard", gamma=0.5, device=device).fit(X, y)
    expected = outputs(fitted)
    fitted.save(tmp_path / "m.kmdr")
    loaded = load_model(tmp_path / "m.kmdr", device=device)
    assert type(loaded) is kind and loaded.get_params() == fitted.get_params() and loaded.report_ == fitted.report_
    for twin in (loaded, pickle.loads(pickle.dumps(fitted)), clone(fitted).fit(X, y)):
        np.testing.assert_allclose(outputs(twin), expected, atol=1e-5)


def test_a_pipeline_in_a_grid_search_picks_what_svc_picks(device):
    def searched(estimator):
        pipeline = make_pipeline(StandardScaler(), estimator)
        return GridSearchCV(pipeline, {f"{pipeline.steps[1][0]}__C": [0.01, 1, 30]}, cv=3).fit(X, y)

    ours, theirs = searched(KMDRClassifier(device=device)), searched(SVC())
    assert ours.best_index_ == theirs.best_index_
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"], atol=0.006)


@pytest.mark.parametrize("kind", KINDS)
def test_a_cluster_gives_the_same_model_and_survives_clone_and_pickle(kind, client):
    expected = outputs(kind(**SMALL).fit(X, y))
    on_cluster = clone(make_pipeline(kind(**SMALL, client=client)))[0]
    assert on_cluster.client is client
    with get_task_stream(client) as stream:
        on_cluster.fit(X, y)
    assert "solve" in {task["key"][0] for task in stream.data}
    np.testing.assert_allclose(outputs(on_cluster), expected, atol=1e-5)
    on_cluster.fit(da.from_array(X, chunks=(150, 2)), da.from_array(y, chunks=70))
    unpickled = pickle.loads(pickle.dumps(on_cluster))
    assert unpickled.client is None and on_cluster.client is client
    np.testing.assert_allclose(outputs(unpickled), expected, atol=1e-5)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda rows: rows.astype(np.int8),
        lambda rows: rows.astype(np.float32),
        lambda rows: rows.astype(">f8"),
        sparse.csr_matrix,
        sparse.coo_array,
        pd.DataFrame,
        lambda rows: pd.DataFrame(rows, columns=["a", "b", "c"]).convert_dtypes(),
        lambda rows: da.from_array(rows, chunks=(150, 2)),
    ],
)
def test_every_kind_of_matrix_gives_the_same_model(convert, device):
    expected = outputs(KMDRClassifier(**SMALL, device=device).fit(X, y))
    found = outputs(KMDRClassifier(**SMALL, device=device).fit(convert(X), y), convert(X))
    assert isinstance(found, np.ndarray)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_cupy_arrays_give_the_same_model(device):
    if device != "cuda":
        pytest.skip("CuPy arrays need a GPU")
    cupy = pytest.importorskip("cupy")
    expected = outputs(KMDRClassifier(**SMALL).fit(X, y))
    fitted = KMDRClassifier(**SMALL).fit(cupy.asarray(X), cupy.asarray(y), cupy.ones(len(y)))
    for where in ("cuda", "cpu"):
        np.testing.assert_allclose(outputs(fitted.set_params(device=where), cupy.asarray(X)), expected, atol=1e-4)


def test_a_frame_is_lined_up_by_name():
    fitted = KMDRClassifier(**SMALL).fit(FRAME, pd.Series(y, name="target"))
    assert fitted.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_allclose(outputs(fitted, FRAME.assign(target=y)[["c", "target", "a", "b"]]), outputs(fitted))
    with pytest.raises(InvalidInput, match="'b'"):
        fitted.predict(FRAME.rename(columns={"b": "other"}))


def test_a_files_categories_are_kept_in_the_model(tmp_path):
    table = FRAME.assign(town=np.where(X[:, 0] > 0, "Oslo", "Lima"), label=y)
    table.to_csv(tmp_path / "train.csv", index=False)
    data = read_dataset(tmp_path / "train.csv", categorical=["town"])
    KMDRClassifier(**SMALL).fit(data.X, data.y, columns=data.columns).save(tmp_path / "m.kmdr")
    loaded = load_model(tmp_path / "m.kmdr")
    np.testing.assert_allclose(outputs(loaded, table), outputs(loaded, data.X))


def test_a_fitted_estimator_shows_its_draws_without_holding_the_rows():
    rows = X.copy()
    fitted, alive = KMDRClassifier(**SMALL, gamma=0.1).fit(rows, y), weakref.ref(rows)
    del rows
    gc.collect()
    assert alive() is None
    members = [SVC(gamma=0.1).fit(X[drawn], y[drawn]).decision_function(X) for drawn in fitted.subsamples_]
    assert len(members) == 6
    np.testing.assert_allclose(outputs(fitted), np.mean(members, axis=0), atol=1e-2)


@pytest.mark.parametrize("scaling", [None, "standard", "minmax"])
@pytest.mark.parametrize("kind", KINDS)
def test_linear_weights_act_on_the_callers_rows(kind, scaling):
    rows = X * [1, 2, 0.5] + 3
    fitted = kind(**SMALL, kernel="linear", scaling=scaling).fit(rows, y)
    np.testing.assert_allclose((rows @ fitted.coef_.T + fitted.intercept_)[:, 0], outputs(fitted, rows), atol=1e-6)


def test_attributes_exist_only_where_they_mean_something():
    with pytest.raises(NotFittedError):
        _ = KMDRClassifier().support_
    fitted = KMDRClassifier(**SMALL).fit(X, np.arange(len(X)) % 3)
    for name in ("coef_", "predict_proba", "subsamples_", "best_params_", "feature_names_in_"):
        assert not hasattr(fitted, name)


def test_numpy_values_serve_as_parameters():
    fitted = KMDRClassifier(C=np.float32(2), degree=np.int64(2), class_weight={np.int64(1): np.float64(3)})
    params = fitted.set_params(random_state=np.random.RandomState(0)).fit(X, y).report_["params"]
    assert (params["C"], params["class_weight"]) == (2, {"1": 3})


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"C": -1}, "^C: "),
        ({"kernel": "cubic"}, "^kernel: "),
        ({"device": "tpu"}, "device"),
        ({"client": "tcp://127.0.0.1:8786"}, "distributed.Client"),
        ({"class_weight": {7: 2}}, "7"),
        ({"search": {"C": [1, 2]}}, "search.C"),
        ({"decision_function_shape": "all"}, "ovo"),
    ],
)
def test_a_bad_parameter_is_named(params, message):
    with pytest.raises(InvalidInput, match=message):
        KMDRClassifier(**params).fit(X, y)


def test_a_fit_that_stops_short_warns(device):
    rows = np.random.default_rng(0).normal(size=(5000, 3))
    with pytest.warns(ConvergenceWarning, match="time"):
        fitted = KMDRClassifier(**SMALL, C=100, refine=True, max_time=1e-6, device=device).fit(
            rows, np.arange(5000) % 2
        )
    assert fitted.report_["converged"] is False


def test_the_reports_advice_is_a_warning():
    with pytest.warns(AdviceWarning, match="scaling"):
        KMDRClassifier(**SMALL).fit(X * [1, 1e5, 1], y)
