"""Sparse rows through the estimators: the same model as from dense rows, at the cost of the non-zeros."""

import pickle
from importlib import import_module

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.svm import SVC

from kmdr_service import KMDRClassifier, KMDROneClass, KMDRRegressor, load_model
from kmdr_service.backends import get_backend, has_gpu
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.errors import InvalidInput
from kmdr_service.training.kernel import FittedKernel
from kmdr_service.training.params import Params
from tests.support.sparse_rows import skewed

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")


def scores(model, X):
    return model.predict(X) if isinstance(model, KMDRRegressor) else model.decision_function(X)


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not has_gpu(), reason="no GPU"))]
)
@settings(max_examples=20)
@given(
    kind=st.sampled_from([KMDRClassifier, KMDRRegressor, KMDROneClass]),
    kernel=st.sampled_from(["rbf", "linear", "poly", "exponential"]),
    scaling=st.sampled_from([None, None, "standard", "minmax"]),
    classes=st.integers(2, 4),
    refine=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_sparse_and_dense_copies_give_the_same_model(device, kind, kernel, scaling, classes, refine, seed):
    X, y = skewed(300, 1200, seed=seed, classes=classes)
    X, weights = X.multiply(np.arange(300)[:, None] % 37 > 0).tocsr(), np.arange(240) % 7 / 4  # some rows are empty
    if kind is KMDROneClass and kernel == "linear":
        scaling = None  # centred rows have no boundary against the origin
    params = {"kernel": kernel, "scaling": scaling, "refine": refine, "subsample_size": 80, "n_subsamples": 3}
    params |= {"tol": 1e-5, "gap": 0, "random_state": seed, "device": device}
    of_sparse, of_dense = (kind(**params).fit(rows[:240], y[:240], weights) for rows in (X, X.toarray()))
    assert of_sparse._model.is_sparse and not of_dense._model.is_sparse
    assert of_sparse.report_["params"]["gamma"] == pytest.approx(of_dense.report_["params"]["gamma"])
    expected = scores(of_dense, X.toarray())
    if classes > 2 and kind is KMDRClassifier:  # a vote can turn on rounding
        of_sparse.decision_function_shape = of_dense.decision_function_shape = "ovo"
        expected = scores(of_dense, X.toarray())
    for model, rows in [(of_sparse, X), (of_sparse, X.toarray()), (of_dense, X)]:
        np.testing.assert_allclose(scores(model, rows), expected, atol=2e-3 * max(abs(expected).max(), 1))
    if kernel == "linear":
        np.testing.assert_allclose(of_sparse.coef_, of_dense.coef_, atol=5e-3 * max(abs(of_dense.coef_).max(), 1))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("device", "stored_bytes"), [("cpu", 0), ("cpu", 4 << 20), ("cuda", 0), ("cuda", 1 << 30)])
def test_rounds_reach_libsvm_s_optimum(device, stored_bytes, kernel, monkeypatch):
    monkeypatch.setattr("kmdr_service.backends.cpu.sparse._ROW_BYTES", stored_bytes)  # room for half the matrix
    if device == "cuda":
        if not has_gpu():
            pytest.skip("no GPU")
        monkeypatch.setattr("kmdr_service.backends.cuda.sparse._STORED_BYTES", stored_bytes)
    X, y = skewed(get_backend(device).block_limit * 5 // 4, 100_000, draws=8)
    model = KMDRClassifier(kernel=kernel, gamma=1.0, refine=True, gap=0, device=device).fit(X, y)
    assert model.report_["rounds"] > 1 and model.report_["converged"]
    expected = SVC(kernel=kernel, gamma=1.0).fit(X, y).decision_function(X[:300])
    np.testing.assert_allclose(model.decision_function(X[:300]), expected, atol=5e-3)


def test_columns_of_zeros_cost_nothing(tmp_path):
    X, y = skewed(400, 16_000_000)
    KMDRClassifier(device="cpu").fit(X, y).predict(X)  # compiles
    model = KMDRClassifier(
        device="cpu", probability=True, test_fraction=0.2, search={"grid": {"C": [1, 4]}, "folds": 2}
    )
    model.fit(X, y).save(tmp_path / "model.kmdr")
    assert (tmp_path / "model.kmdr").stat().st_size < 150_000 > len(pickle.dumps(model))
    assert model.report_["test"]["accuracy"] > 0.8 and model.n_features_in_ == 16_000_000
    np.testing.assert_array_equal(
        load_model(tmp_path / "model.kmdr", device="cpu").predict_proba(X), model.predict_proba(X)
    )
    assert (model.support_vectors_ != X[model.support_]).nnz == 0


def test_support_vectors_are_an_array_where_the_rows_would_fit_as_one():
    X, y = skewed(200, 5000)
    model = KMDRClassifier().fit(X, y)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_].toarray())


def test_every_spelling_of_a_sparse_matrix_gives_the_same_model():
    X, y = skewed(150, 9000)
    X.data = np.ceil(X.data * 8)
    expected, rows = KMDRClassifier().fit(X, y).decision_function(X), np.repeat(np.arange(150), np.diff(X.indptr))
    # Backwards, each entry in two halves, and a stored zero.
    order = np.lexsort((-X.indices, rows))
    columns = np.column_stack([X.indices[order]] * 2 + [0 * order]).ravel()
    untidy = sparse.csr_matrix((np.outer(X.data[order], [0.5, 0.5, 0]).ravel(), columns, 3 * X.indptr), X.shape)
    wide = sparse.csr_array(X)
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    for given_rows in (untidy, wide, X.tocsc(), X.tocoo(), X.tolil(), X.astype(np.int16)):
        model = KMDRClassifier().fit(given_rows, y)
        np.testing.assert_allclose(model.decision_function(given_rows), expected, atol=1e-6)
    assert untidy.nnz == 3 * X.nnz  # the caller's matrix is as it was


def test_faults_in_sparse_rows_are_named():
    X, y = skewed(100, 9000)
    model, faulty, row = KMDRClassifier().fit(X, y), X.copy(), 7
    faulty.data[X.indptr[row]] = np.inf
    for call in (model.predict, lambda rows: KMDRClassifier().fit(rows, y)):
        with pytest.raises(InvalidInput, match=f"infinity in row 7, column {X.indices[X.indptr[row]]},"):
            call(faulty)
    faulty.data[X.indptr[row]] = np.nan
    with pytest.raises(InvalidInput, match="NaN in row 7"):
        model.predict(faulty)
    faulty.indices[0] = 9000
    with pytest.raises(InvalidInput, match="index outside 0 to 8,999"):
        model.predict(faulty)
    with pytest.raises(InvalidInput, match="'rank' would make sparse rows dense"):
        KMDRClassifier(scaling="rank").fit(X, y)
    with pytest.raises(InvalidInput, match="limit is 16,777,216"):
        KMDRClassifier().fit(sparse.csr_matrix((100, 2**33)), y)


def test_libsvm_reads_the_export_of_a_wide_model_and_so_do_we(tmp_path):
    svmutil = import_module("libsvm.svmutil")
    X, y = skewed(200, 2_000_000)
    model = KMDRClassifier(gamma=0.5).fit(X, y)
    model.save(tmp_path / "model", format="libsvm")
    rows = [dict(zip((row.indices + 1).tolist(), row.data.tolist(), strict=True)) for row in X]
    theirs = svmutil.svm_predict([], rows, svmutil.svm_load_model(str(tmp_path / "model")), "-q")[2]
    np.testing.assert_allclose(np.ravel(theirs), model.decision_function(X), atol=1e-4)
    np.testing.assert_allclose(load_model(tmp_path / "model").decision_function(X), np.ravel(theirs), atol=1e-4)


def test_a_dask_array_of_sparse_blocks():
    da = pytest.importorskip("dask.array")
    X, y = skewed(300, 50_000)
    params, blocks = (
        {"subsample_size": 100, "n_subsamples": 4, "random_state": 0},
        da.from_array(X, (110, -1), asarray=False),
    )
    found = KMDRClassifier(**params).fit(blocks, y).decision_function(blocks)
    np.testing.assert_allclose(found, KMDRClassifier(**params).fit(X, y).decision_function(X), atol=1e-4)


def test_a_sparse_frame_stays_sparse_and_json_rows_are_taken():
    X, y = skewed(400, 800, draws=8)
    frame = pd.DataFrame.sparse.from_spmatrix(X).add_prefix("w")
    model, expected = KMDRClassifier().fit(frame, y), KMDRClassifier().fit(X, y).decision_function(X)
    assert model._model.is_sparse and model.feature_names_in_[-1] == "w799"
    np.testing.assert_array_equal(model.decision_function(frame), expected)
    rows = [{"indices": row.indices.tolist(), "values": row.data.tolist()} for row in X[:3]]
    np.testing.assert_allclose(model.decision_function(rows), expected[:3], atol=1e-6)


def test_candidates_share_a_wide_scaling():
    X, y = skewed(60, 600, draws=8)
    dataset = MemoryDataset(Chunk(X, y))
    statistics = SubsetStatistics(dataset, RowSubset.of(dataset, by_class=True))
    first, dearer, narrower, other = (
        FittedKernel.fit(Params(**{"scaling": "standard"} | it), statistics)
        for it in ({}, {"C": 9}, {"gamma": 9}, {"scaling": "minmax"})
    )
    assert first is dearer and first.scaling is narrower.scaling is not other.scaling
    assert len({first.identity, narrower.identity, other.identity}) == 3


def test_the_scaling_of_columns_of_zeros_takes_no_room_in_the_file(tmp_path):
    X, y = skewed(60, 2_000_000, draws=8)
    (model := KMDRClassifier(scaling="standard").fit(X, y)).save(path := tmp_path / "model")
    assert path.stat().st_size < 50_000
    np.testing.assert_equal(vars(load_model(path)._model.scaling), vars(model._model.scaling))
