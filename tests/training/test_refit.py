"""`max_vectors` in one process: its optimum, its model, its report and its limits."""

import re

import numpy as np
import pytest
from sklearn.metrics import log_loss

from kmdr_service import KMDRClassifier, KMDROneClass, KMDRRegressor, load_model
from kmdr_service.cli.summary import describe_report
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.errors import Cancelled, InvalidInput, LimitExceeded
from kmdr_service.model.predictor import Predictor
from kmdr_service.solver.certificate import StopReason
from kmdr_service.training.fit import Run
from kmdr_service.training.model_selection.scoring import score_outputs
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.refit import fit, hessians, passes, search
from kmdr_service.training.refit import rows as refit_rows
from kmdr_service.training.refit.sample import thin
from kmdr_service.training.refit.workspace import Workspace
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import _set_aside, train
from tests.support import oracle
from tests.support.other_predictors import run_libsvm, run_onnx
from tests.support.refit_oracle import objective_and_minimum
from tests.support.sparse_rows import skewed

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")

X, Y = oracle.noisy_classes(1500, 4)
T, T_LABELS = oracle.noisy_classes(1500, 4, seed=1)
FOUR_CLASSES = 2 * Y + (X[:, 1] > 0.8)
TARGET = np.sin(2 * X[:, 0]) + X[:, 1] + 0.2 * np.random.default_rng(2).normal(size=len(X)) + 50
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(X)) / 2
SMALL = {"max_vectors": 40, "subsample_size": 200, "random_state": 0}


def classifier(device="cpu", **params):
    return KMDRClassifier(device=device, **SMALL | params)


def assert_at_minimum(model, X, y, costs=1.0, within=3e-3):
    value, least = objective_and_minimum(model, X, y, costs)
    assert model.report_["converged"]
    assert model.report_["refit"]["objective"] == pytest.approx(value, rel=within / 3)
    assert value <= least * (1 + within)


@pytest.fixture
def many_blocks(monkeypatch):
    monkeypatch.setattr(refit_rows, "_BLOCK_SCORES", 400)


@pytest.mark.parametrize("kernel", ["rbf", "exponential", "linear", "poly"])
@pytest.mark.parametrize("y", [Y, FOUR_CLASSES, TARGET], ids=["two", "four", "regression"])
def test_it_reaches_the_oracles_minimum(device, kernel, y):
    estimator = KMDRRegressor if y is TARGET else KMDRClassifier
    model = estimator(kernel=kernel, coef0=1.0, C=3, gap=1e-5, device=device, **SMALL).fit(X, y, WEIGHTS)
    assert (model.report_["method"], len(model.support_)) == ("refit", 40)
    assert WEIGHTS[model.support_].all()
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    assert_at_minimum(model, X, y, WEIGHTS, within=2e-4)


@pytest.mark.parametrize("y", [Y, FOUR_CLASSES], ids=["two", "four"])
def test_the_rows_beyond_the_sample_count_with_their_class_weights(device, y, many_blocks, monkeypatch):
    monkeypatch.setattr(fit, "_SAMPLE_ROWS", 1)
    monkeypatch.setattr(fit, "_SAMPLE_ROWS_A_VECTOR", 12)
    model = classifier(device, class_weight={1: 5.0}).fit(X, y)
    np.testing.assert_array_equal(y[model.support_], np.repeat(model.classes_, model.n_support_))
    assert_at_minimum(model, X, y, np.where(y == 1, 5.0, 1.0))


def test_blocks_that_are_read_again_give_the_same_model_as_kept_ones(device, many_blocks, monkeypatch):
    reads, load = [], passes.KeptBlocks._load
    monkeypatch.setattr(passes.KeptBlocks, "_load", lambda *given: reads.append(given[2]) or load(*given))
    kept = classifier(device).fit(X, Y)
    blocks = len(reads)
    assert blocks == len(set(reads)) > 1
    monkeypatch.setattr(passes, "_MOST_KEPT_BYTES", 0)
    streamed = classifier(device).fit(X, Y)
    assert len(reads) - blocks == blocks * streamed.report_["refit"]["passes"]
    np.testing.assert_array_equal(streamed.dual_coef_, kept.dual_coef_)


@pytest.mark.parametrize("y", [Y, np.where(X[:, 1] > 2, 2, Y), TARGET], ids=["two", "a rare class", "regression"])
def test_a_share_of_sorted_rows_leaves_few_passes_over_all(device, y, many_blocks, monkeypatch):
    order = np.lexsort((X[:, 0], y))
    rows, y, weights = X[order], y[order], WEIGHTS[order]
    estimator = (KMDRRegressor if y.dtype.kind == "f" else KMDRClassifier)(device=device, **SMALL | {"max_vectors": 12})
    plain = estimator.fit(rows, y, weights).report_["refit"]
    monkeypatch.setattr(refit_rows, "_LEAST_SHARE_ROWS", 1)
    monkeypatch.setattr(refit_rows, "_SHARE_ROWS_A_VECTOR", 40)
    shared = estimator.fit(rows, y, weights).report_["refit"]
    assert_at_minimum(estimator, rows, y, weights)
    assert shared["full_passes"] <= plain["full_passes"] / 2 == plain["passes"] / 2
    assert shared["scores"][-1]["score"] == pytest.approx(plain["scores"][-1]["score"], rel=0.1)


def test_a_share_weighs_what_all_rows_do_and_keeps_the_rare_and_the_heavy():
    y, weights = (np.arange(100_000) < 50).astype(int), np.where(np.arange(100_000) % 1000 == 999, 500.0, 0.5)
    share = refit_rows.Share(0.05, np.uint64(7), np.arange(2), np.ones(2), np.array([0.125, 250]))
    rows, is_used = Chunk(np.arange(100_000.0)[:, None], y, weights), np.ones(100_000, bool)
    drawn = share.draw(rows, 0, is_used)
    assert len(drawn) < 3000 and (drawn.y.sum(), (drawn.weights == 500).sum()) == (50, 100)
    assert drawn.weights.sum() == pytest.approx(weights.sum(), rel=0.03)
    np.testing.assert_array_equal(share.draw(rows[777:], 777, is_used[777:]).X, drawn.X[drawn.X[:, 0] >= 777])


def test_a_share_looks_up_no_chance_for_a_weightless_row_of_no_class(monkeypatch):
    monkeypatch.setattr(refit_rows, "_drawn", refit_rows._drawn.py_func)  # which checks its indices
    share = refit_rows.Share(0.5, np.uint64(7), np.array(["a", "b"]), np.full(2, 2.0), np.ones(2))
    rows = Chunk(X[:3], np.array(["a", "z", "b"]), np.array([1.0, 0, 1]))
    assert share.draw(rows, 0, rows.weights > 0).y.tolist() == ["a", "b"]


@pytest.mark.parametrize("y", [Y, FOUR_CLASSES], ids=["two", "four"])
def test_a_step_is_the_same_without_what_its_process_has_kept(device, y, monkeypatch):
    expected, step = classifier(device, max_vectors=16).fit(X, y), Workspace.step
    monkeypatch.setattr(Workspace, "step", lambda self, *given: self.clear() or step(self, *given))
    np.testing.assert_array_equal(classifier(device, max_vectors=16).fit(X, y).dual_coef_, expected.dual_coef_)


def test_members_that_only_offer_vectors_are_not_solved_to_the_end_at_a_large_c(monkeypatch):
    found, offer = [], fit.mean_rule_on
    monkeypatch.setattr(fit, "mean_rule_on", lambda *given: found.append(offer(*given)) or found[-1])
    model = KMDRRegressor(C=1e6, gamma=0.05, device="cpu", **SMALL).fit(X, TARGET)
    assert found[0].certificate.stop is StopReason.STEP_LIMIT and found[0].params.max_steps == 20_000
    assert model.report_["converged"] and model.report_["params"]["max_steps"] is None
    assert len(model.support_) == 40 and model.score(X, TARGET) > 0.8


def test_small_hessians_are_those_of_the_device(device, monkeypatch):
    monkeypatch.setattr(hessians, "TILE_ROWS", 100)
    monkeypatch.setattr(hessians, "_LEAST_ROWS", 1)
    together = classifier(device, gap=0.1).fit(X, FOUR_CLASSES)
    monkeypatch.setattr(hessians, "_SMALL", 0)
    alone = classifier(device, gap=0.1).fit(X, FOUR_CLASSES)
    assert together.report_["refit"]["objective"] == pytest.approx(alone.report_["refit"]["objective"], rel=1e-5)


def test_test_rows_take_no_part(many_blocks):
    plan, data = Plan(params=Params(**SMALL), test_fraction=0.3), MemoryDataset(Chunk(X, Y))
    model = train(data, plan, Runner("cpu"))
    is_kept = ~np.isin(np.arange(len(X)), _set_aside(data, plan, plan.params)[1])
    estimator = classifier()
    estimator._adopt(model)
    assert is_kept[model.support].all()
    assert_at_minimum(estimator, X, Y, is_kept)


@pytest.mark.parametrize("C", [1e-4, 1e4])
@pytest.mark.parametrize("noise", [0, 1e-7])
def test_repeated_vectors_do_no_harm(device, C, noise):
    places = np.arange(1200) % 12
    rows, y = X[places] + noise * T[:1200], np.where(np.arange(1200) % 7 == 0, 1 - Y[places], Y[places])
    model = classifier(device, C=C, gamma=0.01).fit(rows, y)
    assert len(model.support_) == 40
    assert_at_minimum(model, rows, y)


@pytest.mark.parametrize(
    ("params", "rows"),
    [({"kernel": "poly", "coef0": 1, "C": 1000}, X[:500]), ({"kernel": "linear"}, X[:500] + 1000)],
    ids=["few rows on the margin", "far from the origin"],
)
def test_it_does_not_stop_early_on_separable_classes(params, rows):
    y = X[:500, 0] + (params["kernel"] == "poly") * X[:500, 3] ** 2 > 0.5
    assert_at_minimum(classifier(**params).fit(rows, y), rows, y)


def test_wide_dense_rows_reach_the_minimum_too(device):
    rows = np.hstack([X[:701], np.random.default_rng(0).normal(size=(701, 60)) / 4])
    assert_at_minimum(classifier(device, C=10, max_vectors=101).fit(rows, Y[:701]), rows, Y[:701])


def test_sparse_rows_reach_the_minimum_too(device):
    rows, y = skewed(400, 3000, draws=30)
    model = classifier(device, C=10).fit(rows, y)
    assert_at_minimum(model, rows[:, np.unique(rows.indices)].toarray(), y)


def test_rows_that_are_held_as_given_make_the_same_model(device):
    halves = X.astype(np.float16)
    given = pytest.importorskip("cupy").asarray(halves) if device == "cuda" else halves
    model, expected = (classifier(device).fit(rows, FOUR_CLASSES) for rows in (given, halves.astype(np.float32)))
    np.testing.assert_array_equal(model.support_vectors_, halves[model.support_])
    assert (model.predict(T) == expected.predict(T)).mean() > 0.97


def test_scaling_standardises_a_regressions_target():
    plain, scaled = (
        KMDRRegressor(scaling="standard", device="cpu", **SMALL).fit(X * unit, TARGET * unit) for unit in (1, 1024)
    )
    np.testing.assert_allclose(scaled.predict(T * 1024) / 1024, plain.predict(T), atol=0.02)
    assert plain.score(X, TARGET) > 0.8


@pytest.mark.parametrize(("rows", "y"), [(2, [0, 1]), (3, [0, 1, 2]), (1, [0.5]), (30, [2.5] * 30)])
def test_the_smallest_sets(rows, y):
    estimator = KMDRRegressor if isinstance(y[0], float) else KMDRClassifier
    model = estimator(C=10, device="cpu", **SMALL).fit(X[:rows], y)
    assert model.report_["converged"]
    np.testing.assert_allclose(model.predict(X[:rows]), y, atol=0.11)


@pytest.mark.parametrize("y", [Y, FOUR_CLASSES], ids=["two", "four"])
def test_the_model_is_an_ordinary_one(y, tmp_path):
    model = classifier(C=10, probability=True, max_vectors=120).fit(X, y)
    labels, chances = model.predict(T[:200]), model.predict_proba(T[:200])
    truth = T_LABELS if y is Y else 2 * T_LABELS + (T[:, 1] > 0.8)
    exact = classifier(C=10, probability=True, refine=True, max_vectors=None).fit(X, y)
    assert log_loss(truth, model.predict_proba(T)) < 1.3 * log_loss(truth, exact.predict_proba(T))
    for kind in ("kmdr", "libsvm", "onnx"):
        model.save(tmp_path / kind, kind)
    assert load_model(tmp_path / "kmdr").report_ == model.report_
    np.testing.assert_allclose(load_model(tmp_path / "kmdr", device="cpu").predict_proba(T[:200]), chances)
    np.testing.assert_array_equal(run_libsvm(tmp_path / "libsvm", T[:200])[0], labels)
    np.testing.assert_array_equal(run_onnx(str(tmp_path / "onnx"), T[:200])["labels"], labels)


def test_it_scores_a_quarter_and_a_half_and_warns_while_they_rise():
    few, enough = (classifier(C=10, gamma=1, max_vectors=count).fit(X[:, [0, 3]], Y).report_ for count in (8, 160))
    assert [it["vectors"] for it in few["refit"]["scores"]] == [2, 4, 8]
    assert few["refit"]["held_out_rows"] == pytest.approx(300, abs=2)
    assert (few["warning_codes"], enough["warning_codes"]) == (["needs_vectors"], [])
    assert enough["refit"]["scores"][-1]["score"] > 0.88


def test_held_out_scores_are_not_of_memory():
    model = classifier(C=1000, gamma=5, max_vectors=400).fit(X[:400], T_LABELS[:400])
    assert model.score(X[:400], T_LABELS[:400]) > 0.85
    assert model.report_["refit"]["scores"][-1]["score"] < 0.65
    assert "poor_model" in model.report_["warning_codes"]


def test_with_refine_the_exact_svm_wins_if_it_is_small_enough():
    exact = classifier(C=10, refine=True, max_vectors=None).fit(X, Y)
    count = len(exact.support_)
    np.testing.assert_array_equal(
        classifier(C=10, refine=True, max_vectors=count).fit(X, Y).dual_coef_, exact.dual_coef_
    )
    close, far = (classifier(C=10, refine=True, max_vectors=most).fit(X, Y).report_ for most in (count - 1, 4))
    assert (close["method"], close["refit"]["exact"]["vectors"], close["warning_codes"]) == ("refit", count, [])
    assert far["refit"]["exact"]["score"] > far["refit"]["scores"][-1]["score"] + 0.03
    assert f"The exact SVM has {count} vectors" in far["warnings"][0]
    assert re.search(
        rf"Held out: +accuracy .* % with 4 vectors, .*\nExact SVM: .* % with {count} ", describe_report(far, None)
    )


def test_a_search_scores_refitted_models():
    grid = {"grid": {"gamma": [0.05, 30]}, "folds": 2, "scoring": "accuracy"}
    few, more = (classifier(search=grid, max_vectors=count).fit(X, Y) for count in (2, 40))
    assert (more.report_["method"], more.best_params_) == ("refit", {"gamma": 0.05})
    assert few.best_score_ < more.best_score_ - 0.05


@pytest.mark.parametrize("scoring", ["accuracy", "log_loss"])
def test_a_search_scores_many_classes_as_their_outputs_would(scoring):
    model, rows, y = classifier().fit(X, FOUR_CLASSES)._model, X[:300], FOUR_CLASSES[:300]
    run = Run("classification", None, Runner("cpu"), Monitor())
    pairs = search._Pairs(run, run.predictor(model), rows)
    kept, fetched = (score_outputs(scoring, Params(), model.classes, y, it, None) for it in (pairs, pairs.all()))
    assert kept == pytest.approx(fetched)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_without_time_for_a_pass_there_is_still_a_model():
    model = classifier(max_time=1e-9, probability=True).fit(X, Y)
    assert (model.report_["stop_reason"], model.report_["refit"]["passes"]) == ("max_time ran out", 0)
    assert model.score(T, T_LABELS) > 0.7 and model.predict_proba(T).shape == (len(T), 2)


def test_a_cancelled_refit_goes_on_from_its_checkpoint(tmp_path):
    data, plan, heard = MemoryDataset(Chunk(X, Y)), Plan(params=Params(**SMALL, C=100)), []
    whole = train(data, plan, Runner("cpu"), Monitor(heard.append))
    fractions = [event["fraction"] for event in heard if event["stage"] == "refit"]
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)

    events, heard = len(heard), []
    with pytest.raises(Cancelled):
        train(data, plan, Runner("cpu"), Monitor(heard.append, lambda: len(heard) >= events - 2, tmp_path))
    resumed = train(data, plan, Runner("cpu"), Monitor(checkpoints=tmp_path))
    assert resumed.report["refit"]["passes"] < whole.report["refit"]["passes"] / 2
    assert resumed.report["refit"]["objective"] == pytest.approx(whole.report["refit"]["objective"], rel=2e-3)

    for path in tmp_path.iterdir():
        content = path.read_bytes()
        path.write_bytes(content[:130] + bytes(8) + content[138:])
    again = train(data, plan, Runner("cpu"), Monitor(checkpoints=tmp_path))
    np.testing.assert_array_equal(*(Predictor(it, "cpu").predict(T).scores for it in (again, whole)))


def test_a_matrix_that_cannot_fit_is_refused_with_the_largest_that_can(monkeypatch):
    monkeypatch.setattr(Runner, "device_bytes", lambda _: 10**9)
    with pytest.raises(LimitExceeded, match="the matrix for 1,000,000 vectors would need") as refusal:
        classifier(max_vectors=10**6).fit(X, Y)
    largest = int(re.search(r"fits is ([\d,]+)", str(refusal.value))[1].replace(",", ""))
    assert 0.3e9 < 8 * largest**2 < 1e9
    classifier(max_vectors=largest).fit(X[:50], Y[:50])
    with pytest.raises(LimitExceeded):
        classifier(max_vectors=largest + 1).fit(X, Y)


@pytest.mark.parametrize(
    ("estimator", "y", "message"),
    [
        (KMDROneClass(max_vectors=10), None, "`max_vectors` is for classification and regression, not one_class"),
        (classifier(kernel="sigmoid"), Y, "needs a positive definite kernel, and the sigmoid"),
        (classifier(kernel="poly", search={"grid": {"coef0": [1, -1]}}), Y, "negative coef0"),
        (classifier(max_vectors=3), FOUR_CLASSES, "each of the 4 classes needs a vector"),
        (classifier(max_vectors=500), np.arange(1500) % 257, "up to 256 classes"),
        (classifier(max_vectors=0), Y, "max_vectors: Input should be greater"),
    ],
)
def test_what_cannot_be_refitted_is_refused_by_name(estimator, y, message):
    with pytest.raises(InvalidInput, match=message):
        estimator.fit(X, y)


def test_thinning_takes_places_in_proportion_and_keeps_the_total():
    importance = np.tile([0.0, 1.0, 3.0], 1000)
    places, factors = thin(importance, 400)
    assert len(places) == 400 and np.allclose(importance[places] * factors, 10) and np.ptp(np.diff(places)) <= 3
    places, factors = thin(importance, 2000)
    assert np.array_equal(places, np.flatnonzero(importance)) and (factors == 1).all()
    importance[7] = 1e6
    places, factors = thin(importance, 400)
    assert factors[places == 7].tolist() == [1]
