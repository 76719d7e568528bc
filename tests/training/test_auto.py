"""`auto`, through the estimators."""

import json

import numpy as np
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from kmdr_service import AdviceWarning, KMDRClassifier, KMDROneClass, KMDRRegressor, load_model, read_dataset
from kmdr_service.cluster.runner import ClusterRunner
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.errors import Cancelled
from kmdr_service.training.auto import budget, choose, judge, race
from kmdr_service.training.input_checks import with_task
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params, Plan
from kmdr_service.training.runner import Runner
from kmdr_service.training.train import train
from tests.support.clusters import cluster_of
from tests.support.made_tables import customers

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")


def needle(rows, seed=0):
    """Two features of twelve matter, and the others are on far larger scales."""
    generator = np.random.default_rng(seed)
    X = generator.normal(size=(rows, 12))
    target = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 - 1 + 0.1 * generator.normal(size=rows)
    return X * np.logspace(-1, 4, 12), target


(X, TARGET), (NEW, NEW_TARGET) = needle(500), needle(2000, seed=1)
Y, NEW_Y = TARGET > 0, NEW_TARGET > 0


def test_it_finds_the_features_that_matter_and_reports_an_honest_score(device):
    model = KMDRClassifier(auto=True, random_state=0, device=device).fit(X, Y)
    accuracy, report = model.score(NEW, NEW_Y), model.report_
    assert accuracy > 0.93 > 0.85 > make_pipeline(StandardScaler(), SVC()).fit(X, Y).score(NEW, NEW_Y)
    assert model.best_score_ == report["auto"]["scores"]["accuracy"] == pytest.approx(accuracy, abs=0.06)
    assert report["auto"]["scores"]["rows"] == report["baseline"]["rows"] == 100 and report["rows"] == 500
    assert report["baseline"]["accuracy"] == pytest.approx(max(Y.mean(), 1 - Y.mean()), abs=0.01)
    assert model.feature_importances_.sum() == pytest.approx(1) and model.feature_importances_[:2].sum() > 0.95
    assert set(list(report["importances"])[:2]) == {"column 1", "column 2"} and report["warnings"] == []
    assert model.predict_proba(NEW)[:, 1].mean() == pytest.approx(NEW_Y.mean(), abs=0.03)
    assert {(it["params"]["kernel"], it["params"]["scaling"]) for it in report["auto"]["tried"]} == {
        (kernel, scaling) for kernel in ("rbf", "exponential") for scaling in ("numeric", "rank")
    }
    json.dumps(report, allow_nan=False)


def test_a_regression_beats_the_scaled_default(device):
    model = KMDRRegressor(auto=True, random_state=0, device=device).fit(X, 1e5 * TARGET)
    assert model.score(NEW, 1e5 * NEW_TARGET) > 0.95
    assert make_pipeline(StandardScaler(), SVR()).fit(X, TARGET).score(NEW, NEW_TARGET) < 0.8


@pytest.mark.parametrize("task", ["two classes", "three classes", "regression", "one class"])
def test_best_params_train_the_same_model_on_a_table(device, task, tmp_path):
    (frame, target), new = customers(400), customers(50, seed=1)[0]
    kind = {"regression": KMDRRegressor, "one class": KMDROneClass}.get(task, KMDRClassifier)
    y = np.digitize(target, np.quantile(target, [0.3, 0.7][: 1 + ("three" in task)])) if "classes" in task else target
    model = kind(auto=True, random_state=3, device=device).fit(frame, y)
    again = kind(**json.loads(json.dumps(model.best_params_)), random_state=3, device=device).fit(frame, y)
    model.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model", device=device)
    for method in ("predict", "decision_function", "predict_proba"):
        for other in (again, loaded) if hasattr(model, method) else ():
            np.testing.assert_array_equal(getattr(other, method)(new), getattr(model, method)(new))
    assert "auto" not in again.report_ and loaded.best_params_ == model.best_params_
    assert list(model.feature_names_in_) == list(frame.columns)
    assert dict(zip(model.feature_names_in_, model.feature_importances_, strict=True)) == model.report_[
        "importances"
    ] | {"ticket": 0}


@pytest.mark.parametrize(
    "given",
    [
        {"C": 3.0, "gamma": 0.05, "scaling": "minmax"},
        {"kernel": "linear", "tol": 0.02},
        {"kernel": "poly", "degree": 2, "coef0": 1.0, "scaling": "numeric"},
        {"feature_weights": [1.0, 1.0] + [0.0] * 10, "class_weight": "balanced"},
        {"subsample_size": 100, "n_subsamples": 4},
    ],
    ids=lambda given: next(iter(given)),
)
def test_it_keeps_what_the_caller_set(given):
    model = KMDRClassifier(auto=True, random_state=0, **given).fit(X[:300], Y[:300])
    assert {name: model.best_params_[name] for name in given} == given
    assert model.report_["method"] == ("mean rule" if "subsample_size" in given else "exact")
    assert all(
        it["params"].get(name, given[name]) == given[name] for it in model.report_["auto"]["tried"] for name in given
    )


def test_a_default_that_was_written_out_stays_set_through_json():
    params = Params.model_validate_json(Params(auto=True, C=1.0, kernel="rbf").model_dump_json())
    assert [params.is_set(name) for name in ("C", "kernel", "gamma", "refine")] == [True, True, False, False]
    assert Params().model_dump().keys() == Params.model_fields.keys()


def test_the_rows_that_judge_it_chose_nothing(monkeypatch):
    seen, scored = [], []
    real_race, real_predicted = choose.race, judge.Unseen.predicted
    monkeypatch.setattr(
        choose, "race", lambda run, *rest: seen.append(run.statistics.sample(10**6)) or real_race(run, *rest)
    )
    monkeypatch.setattr(judge.Unseen, "predicted", lambda *given: scored.append(given[2]) or real_predicted(*given))
    KMDRClassifier(auto=True, kernel="exponential", scaling="numeric").fit(X, Y)
    assert sorted([*seen[0][:, 0], *X[scored[0], 0]]) == sorted(X[:, 0])
    model = KMDRClassifier(auto=True, kernel="exponential", scaling="numeric", test_fraction=0.3).fit(X, Y)
    assert sorted([*seen[1][:, 0], *X[scored[1], 0]]) == sorted(X[:, 0])
    assert model.report_["auto"]["scores"] == model.report_["test"] and model.report_["rows"] == 350


@pytest.mark.parametrize("shape", [(400, 12), (100, 2000)])
def test_shuffled_labels_score_no_better_than_chance_and_it_says_so(shape):
    generator = np.random.default_rng(0)
    with pytest.warns(AdviceWarning, match="no better than chance") as caught:
        model = KMDRClassifier(auto=True, random_state=0).fit(generator.normal(size=shape), np.arange(shape[0]) % 2)
    assert [it.message.code for it in caught] == model.report_["warning_codes"] == ["poor_model"]
    assert model.best_score_ < 0.62


@pytest.mark.parametrize("case", ["2 rows", "20 rows", "class of 2", "class of 1", "constant", "all constant"])
def test_awkward_tables(case):
    rows = {"2 rows": 2, "20 rows": 20}.get(case, 260)
    labels = np.arange(rows) % 2
    features = np.column_stack([labels * 4 + np.random.default_rng(0).normal(size=rows) / 2, np.full(rows, 7.0)])
    labels[: {"class of 2": 2, "class of 1": 1}.get(case, 0)] = 5
    features = features[:, 1:] if case == "all constant" else features
    model = KMDRClassifier(auto=True, random_state=0).fit(features, labels)
    assert model.score(features, labels) > (0.49 if case == "all constant" else 0.98)
    assert hasattr(model, "predict_proba") == ("no_probabilities" not in model.report_["warning_codes"])
    assert hasattr(model, "predict_proba") == (case not in ("2 rows", "class of 1"))
    assert model.feature_importances_[0] == pytest.approx(1)
    json.dumps(model.report_, allow_nan=False)
    if "class" not in case:
        assert np.isfinite(KMDRRegressor(auto=True).fit(features, labels * 2.0).predict(features)).all()


@pytest.mark.parametrize("target", [lambda x: 200_000 + 50_000 * x, lambda x: 1e-4 * x], ids=["large", "tiny"])
def test_a_target_far_from_unit_scale_gets_a_warning_and_auto_fits_it(target):
    x = np.linspace(0, 1, 500)[:, None]
    with pytest.warns(AdviceWarning, match="no better than always predicting the mean.*scaling='numeric'"):
        KMDRRegressor(random_state=0).fit(x, target(x[:, 0]))
    assert KMDRRegressor(auto=True, random_state=0).fit(x, target(x[:, 0])).score(x, target(x[:, 0])) > 0.99


def test_one_class_flags_about_nu_of_new_rows(device):
    model = KMDROneClass(auto=True, nu=0.1, random_state=0, device=device).fit(X[:, 8:])
    assert model.best_params_["scaling"] == "numeric" and model.best_params_["nu"] == 0.1
    assert (model.predict(NEW[:, 8:]) < 0).mean() == pytest.approx(0.1, abs=0.05)
    assert (model.predict(NEW[:, 8:] + [5 * X[:, 8].std(), 0, 0, 0]) < 0).mean() > 0.95


def test_a_large_set_is_raced_on_growing_samples_and_may_get_the_mean_rule(device, monkeypatch):
    monkeypatch.setattr(race, "FIRST_HEAT_ROWS", 80)
    monkeypatch.setitem(budget._EXACT_WORK, device, 1500**2 * 26)
    model = KMDRClassifier(auto=True, random_state=0, device=device).fit(NEW, NEW_Y)
    heats = [(it["rows"], it["params"]["kernel"], it["params"]["scaling"]) for it in model.report_["auto"]["tried"]]
    branches = {rows: len({heat for heat in heats if heat[0] == rows}) for rows, _, _ in heats}
    assert list(branches) == [80, 320, 1280] and branches[80] == 4 and branches[1280] == 1
    assert model.report_["method"] == "mean rule" and model.score(X, Y) > 0.93


def test_a_grid_and_a_scoring_of_the_callers_own():
    search = {"grid": {"C": [0.001, 30]}, "folds": 2, "scoring": "average_precision"}
    model = KMDRClassifier(auto=True, search=search, kernel="exponential", random_state=0).fit(X, Y)
    assert model.best_params_["C"] == 30 and model.report_["auto"]["loss"] == "average_precision"
    assert model.report_["search"]["best"]["params"] == {"C": 30} and "feature_weights" in model.best_params_


def test_out_of_time_it_stops_searching_and_still_gives_a_model():
    model = KMDRClassifier(auto=True, max_time=1e-6, random_state=0).fit(X, Y)
    assert len(model.report_["auto"]["tried"]) == 4 and model.score(NEW, NEW_Y) > 0.65


def test_progress_only_rises_and_a_cancellation_ends_the_search():
    events, data = [], MemoryDataset(Chunk(X, Y))
    train(data, Plan(params=Params(auto=True)), Runner("cpu"), Monitor(events.append))
    fractions = [event["fraction"] for event in events if event["stage"] == "search"]
    assert len(set(fractions)) > 8 and (np.diff(fractions) > -1e-9).all()
    events.clear()
    with pytest.raises(Cancelled):
        train(data, Plan(params=Params(auto=True)), Runner("cpu"), Monitor(events.append, lambda: len(events) > 3))
    assert events[-1]["stage"] == "search"


def test_a_seed_gives_one_model_in_process_and_on_workers():
    data, plan = MemoryDataset(Chunk(X, Y)), Plan(params=Params(auto=True, random_state=5))
    here = train(data, plan, Runner("cpu"))
    with cluster_of(3, processes=False) as client:
        there = train(data, plan, ClusterRunner(client, "cpu"))
    assert there.report["auto"] == here.report["auto"]
    np.testing.assert_array_equal(there.dual_coef, here.dual_coef)


@pytest.mark.parametrize(
    ("labels", "task"),
    [
        (np.arange(60) * 1250 + 90_000, "regression"),
        (np.arange(60), "regression"),
        (np.arange(600) % 50 + 18, "regression"),
        (np.arange(600) % 30 / 4, "regression"),
        (np.arange(3000) * 1.0, "regression"),
        (np.arange(600) % 100, "classification"),
        (np.arange(60) % 6 + 3, "classification"),
        (np.arange(60) % 2 - 0.5, "classification"),
        (np.arange(60).astype(str), "classification"),
    ],
)
def test_the_task_is_found_from_the_labels(labels, task):
    data = MemoryDataset(Chunk(np.zeros((len(labels), 1)), labels))
    assert with_task(Plan(params=Params(auto=True)), data).task == task
    assert with_task(Plan(params=Params(auto=True), task="one_class"), data).task == "one_class"
    assert with_task(Plan(), data).task == "classification"


def test_raw_svmguide1(public_data):
    rows = read_dataset(public_data / "samples" / "svmguide1")
    test = read_dataset(public_data / "samples" / "svmguide1.t", like=rows)
    assert KMDRClassifier(auto=True, random_state=0).fit(rows.X, rows.y).score(test.X, test.y) >= 0.965
