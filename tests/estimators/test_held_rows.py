"""Matrices of 16-bit floats, tensors, and matrices on a GPU: each gives the model of its float32 copy."""

import pickle
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest

from kmdr_service import InvalidInput, KMDRClassifier, KMDROneClass, KMDRRegressor
from kmdr_service.backends import has_gpu
from kmdr_service.backends.held_rows import HeldRows
from kmdr_service.data.moments import Moments
from kmdr_service.estimators.array_types import held
from tests.support import oracle

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
X, y = oracle.noisy_classes(400, 7)
X = (np.round(X * 16) / 16).astype(np.float32)  # which every format holds exactly
SMALL = {"subsample_size": 64, "n_subsamples": 4, "random_state": 0}


def on_gpu(name):
    if not has_gpu():
        pytest.skip("no GPU")
    module = pytest.importorskip(name)
    if name == "torch" and not module.cuda.is_available():
        pytest.skip("PyTorch was built without CUDA")
    return module


def tensor(values, dtype, place="cpu"):
    torch = on_gpu("torch") if place == "cuda" else pytest.importorskip("torch")
    return torch.tensor(values, dtype=getattr(torch, dtype), device=place, requires_grad=True)


def interface_only(array):
    interface = array.__cuda_array_interface__
    return SimpleNamespace(__cuda_array_interface__=interface, shape=array.shape, dtype=array.dtype, owner=array)


FORMS = {
    "float16": lambda A: A.astype(np.float16),
    "float16 by columns": lambda A: np.asfortranarray(A, np.float16),
    "bfloat16": lambda A: A.astype(pytest.importorskip("ml_dtypes").bfloat16),
    "torch float32": lambda A: tensor(A, "float32"),
    "torch bfloat16": lambda A: tensor(A, "bfloat16"),
    "cupy float64": lambda A: on_gpu("cupy").asarray(A, np.float64),
    "cupy float16 by columns": lambda A: on_gpu("cupy").asarray(A.astype(np.float16), order="F"),
    "cuda interface": lambda A: interface_only(on_gpu("cupy").asarray(A)),
    "torch cuda float32": lambda A: tensor(A, "float32", "cuda"),
    "torch cuda bfloat16": lambda A: tensor(A, "bfloat16", "cuda"),
}


def scores(model, rows):
    return model.predict(rows) if isinstance(model, KMDRRegressor) else model.decision_function(rows)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_model_of_its_float32_copy(device, form):
    given = FORMS[form]
    expected = KMDRClassifier(device=device, refine=True, tol=1e-5).fit(X, y)
    model = KMDRClassifier(device=device, refine=True, tol=1e-5).fit(given(X), given(y.astype(np.float32)))
    assert type(model.support_vectors_) is np.ndarray
    assert model.support_vectors_.dtype == (np.float64 if "64" in form else np.float32)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    np.testing.assert_allclose(scores(model, given(X)), scores(expected, X), atol=1e-3)
    np.testing.assert_array_equal(scores(model, given(X)), scores(model, X))


@pytest.mark.parametrize("form", ["float16", "cupy float16 by columns"])
@pytest.mark.parametrize(
    ("kind", "params"),
    [
        (KMDRClassifier, {"probability": True, "test_fraction": 0.2, "scaling": "standard"}),
        (KMDRClassifier, {"scaling": "rank", "search": {"grid": {"C": [1, 4]}, "folds": 2}}),
        (KMDRClassifier, {"kernel": "linear", "tol": 1e-6, "refine": True}),
        (KMDRRegressor, {}),
        (KMDROneClass, {}),
    ],
)
def test_every_stage_of_training_takes_held_rows(device, form, kind, params):
    labels, weights = 2 * (X[:, 1] > 0) + (X[:, 2] > 0), np.arange(len(X)) % 5
    fits = (kind(device=device, **SMALL, **params).fit(rows, labels, weights) for rows in (FORMS[form](X), X))
    np.testing.assert_allclose(*(scores(model, FORMS[form](X)) for model in fits), atol=0.02)


@pytest.mark.parametrize("form", ["float16", "bfloat16", "cupy float64", "torch cuda bfloat16"])
def test_held_rows_read_as_their_values(form):
    values = np.tile(X, (100, 1))
    rows, some = held(FORMS[form](values)), np.array([39_999, 0, 0, -2])
    np.testing.assert_allclose(Moments.of(rows).table, Moments.of(values).table, rtol=1e-12)
    for key in (some, some[:0], slice(3, 9), slice(1, None, 7)):
        assert isinstance(rows[key], HeldRows)
        np.testing.assert_array_equal(np.asarray(rows[key]), values[key])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(rows)).get(), values)


@pytest.mark.parametrize("form", ["float16", "bfloat16", "cupy float64"])
def test_blanks_are_filled_and_infinity_is_named(device, form):
    faulty = X.copy()
    faulty[5, 2] = np.nan
    model, expected = (KMDRClassifier(device=device, **SMALL).fit(rows, y) for rows in (FORMS[form](faulty), faulty))
    np.testing.assert_allclose(scores(model, FORMS[form](faulty)), scores(expected, faulty), atol=0.02)
    faulty[5, 2] = np.inf
    for use in (lambda rows: KMDRClassifier(device=device).fit(rows, y), model.fit(X, y).predict):
        with pytest.raises(InvalidInput, match="infinity in row 5, column 2"):
            use(FORMS[form](faulty))


def test_the_mean_rule_makes_no_copy_of_half_precision_rows():
    rows, labels = np.tile(X.astype(np.float16), (250, 20)), np.tile(y, 250)
    KMDRClassifier(device="cpu", **SMALL).fit(rows[:400], y)
    tracemalloc.start()
    try:
        KMDRClassifier(device="cpu", **SMALL).fit(rows, labels)
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("refine", [False, True])
def test_only_support_vectors_leave_the_gpu(monkeypatch, refine):
    labels = np.arange(20_000) % 2
    rows = on_gpu("cupy").asarray(np.random.default_rng(0).normal(size=(20_000, 9)) + 2 * labels[:, None], np.float32)
    fetched, fetch = [], HeldRows._host_cells
    monkeypatch.setattr(HeldRows, "_host_cells", lambda self: fetched.append(len(self)) or fetch(self))
    model = KMDRClassifier(device="cuda", refine=refine, n_subsamples=8, random_state=0).fit(rows, labels)
    assert (model.predict(rows) == labels).mean() > 0.99
    assert fetched == [len(model.support_)]
