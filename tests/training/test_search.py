"""A caller's grid, the exponential kernel and feature weights, against scikit-learn."""

from functools import partial

import numpy as np
import pytest
from sklearn.svm import SVC, SVR

from kmdr_service import InvalidInput, KMDRClassifier, KMDRRegressor, load_model
from kmdr_service.backends import get_backend
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.splits import Splitter
from kmdr_service.data.subset import RowSubset
from kmdr_service.training.model_selection import search
from tests.support import oracle
from tests.support.made_tables import customers
from tests.support.other_predictors import run_onnx

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
X, Y = oracle.noisy_classes(600, 4)
TARGET = X[:, 0] + X[:, 3] ** 2


def launches(device, monkeypatch):
    """A list that gets the number of QPs and of SMO steps of each launch."""
    found, backend = [], type(get_backend(device))
    solve = backend.solve

    def counted(self, rows, batch, stop):
        solution = solve(self, rows, batch, stop)
        found.append((len(batch), solution.steps.sum()))
        return solution

    monkeypatch.setattr(backend, "solve", counted)
    monkeypatch.setattr(backend, "batch_limit", lambda *_: 1000)
    monkeypatch.setattr("kmdr_service.training.train.advise", lambda *_: [])
    return found


@pytest.mark.parametrize("task", ["regression", "three classes"])
def test_a_grid_shares_launches_and_scores_as_separate_fits_do(device, task, monkeypatch):
    is_regression, found = task == "regression", launches(device, monkeypatch)
    y = TARGET if is_regression else np.digitize(TARGET, [0.3, 1.5])
    grid = {"C": [8, 0.5, 2], "gamma": [0.1, 1]}
    plan = {"grid": grid, "folds": 3, "scoring": "r2" if is_regression else "accuracy"}
    model = (KMDRRegressor if is_regression else KMDRClassifier)(search=plan, random_state=0, device=device).fit(X, y)
    assert all(qps % 6 == 0 for qps, _ in found[:-1]) and sum(qps for qps, _ in found) == 19 * (
        1 if is_regression else 3
    )
    data = MemoryDataset(Chunk(X, y))
    folds = [split.rows for split in Splitter(data, RowSubset.of(data, not is_regression), 0).folds(3)]
    for row in model.report_["search"]["results"]:
        peer = (SVR if is_regression else SVC)(**row["params"])
        scores = [peer.fit(np.delete(X, it, 0), np.delete(y, it)).score(X[it], y[it]) for it in folds]
        assert row["fold_scores"] == pytest.approx(scores, abs=1e-3 if is_regression else 0.006)


def test_a_fit_starts_from_the_last_smaller_c(device, monkeypatch):
    found, values = launches(device, monkeypatch), [1, 1.2, 1.44]
    KMDRClassifier(search={"grid": {"C": values}}, random_state=0, device=device).fit(X, Y)
    warm = found[2][1]
    KMDRClassifier(search={"grid": {"C": values[2:]}}, random_state=0, device=device).fit(X, Y)
    assert warm < 0.8 * found[4][1]


def test_a_race_drops_the_worst_on_few_rows_and_finds_the_same_best(monkeypatch):
    monkeypatch.setattr(search, "_FIRST_HEAT_ROWS", 100)
    plan = {"grid": {"C": [0.001, 0.01, 10], "gamma": [1e-5, 1e-4, 0.1, 30]}, "folds": 3}
    whole, raced = (KMDRClassifier(search=plan | {"race": it}, random_state=0).fit(X, Y) for it in (False, True))
    assert raced.best_params_ == whole.best_params_ and raced.best_score_ == pytest.approx(whole.best_score_, abs=0.01)
    assert sorted(row["rows"] > 300 for row in raced.report_["search"]["results"]) == [False] * 9 + [True] * 3


@pytest.mark.parametrize("epsilon", [0, 0.1])
@pytest.mark.parametrize("shift", [0, 1e4])
def test_the_exponential_kernel_with_weights_is_libsvms(device, epsilon, shift, tmp_path):
    weights, rows = np.array([2, 0.5, 0, 1]), X + shift * (np.arange(600) % 2)[:, None]
    params = {"C": 5, "epsilon": epsilon, "tol": 1e-5}
    model = KMDRRegressor(kernel="exponential", gamma=0.3, feature_weights=weights, device=device, **params)
    model.fit(rows[:400], TARGET[:400])
    peer = SVR(kernel=partial(oracle.kernel_matrix, kernel="exponential", gamma=0.3), **params)
    expected = peer.fit(rows[:400] * weights, TARGET[:400]).predict(rows * weights)
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-3)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load_model(tmp_path / "model", device=device).predict(rows), model.predict(rows))
    with pytest.raises(InvalidInput, match="cannot hold the exponential kernel"):
        model.save(tmp_path / "model", "libsvm")
    model.save(tmp_path / "model.onnx", "onnx")
    np.testing.assert_allclose(run_onnx(str(tmp_path / "model.onnx"), rows)["labels"], expected, atol=1e-3)


def test_the_exponential_kernels_scale_does_not_depend_on_units():
    small, large = (
        KMDRClassifier(kernel="exponential").fit(X * unit, Y).decision_function(X * unit) for unit in (1, 1e3)
    )
    np.testing.assert_allclose(small, large, atol=5e-3)


def test_weights_by_column_reach_all_its_features():
    frame, target = customers(200)

    def predicted(rows, weights):
        return KMDRRegressor(scaling="numeric", gamma=0.1, feature_weights=weights).fit(rows, target).predict(rows)

    without = predicted(frame.drop(columns=["town", "age"]), None)
    np.testing.assert_allclose(predicted(frame, {"town": 0, "age": 0}), without, atol=5e-3)
    np.testing.assert_allclose(predicted(frame, [0, 1, 1, 0, 1]), without, atol=5e-3)
    assert abs(predicted(frame, {"town": 0, "age": 0, "town=Oslo": 1}) - without).max() > 0.5
    with pytest.raises(InvalidInput, match="names 'towm', which is no feature; the columns are age, income"):
        predicted(frame, {"towm": 0})
    with pytest.raises(InvalidInput, match="has 2 values, and the data has 5 columns"):
        predicted(frame, [1, 2])
