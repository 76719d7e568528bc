"""The positive label, the threshold, probabilities under class weights, and the measures of a rare class."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as reference

from kmdr_service import InvalidInput, KMDRClassifier, load_model
from kmdr_service.model.metrics import evaluate, score
from kmdr_service.training.calibration import best_threshold
from tests.support.other_predictors import run_onnx

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")


def frauds(rows, seed):
    """3 % of the rows, overlapping the others, and the first class in sorted order."""
    generator = np.random.default_rng(seed)
    is_fraud = generator.random(rows) < 0.03
    return generator.normal(size=(rows, 2)) + 1.3 * is_fraud[:, None], np.where(is_fraud, "fraud", "honest")


(X, Y), (NEW, NEW_Y) = frauds(3000, 0), frauds(5000, 1)


@pytest.mark.parametrize("way", [{"refine": True}, {"n_subsamples": 16, "subsample_size": 400}], ids=["exact", "mean"])
def test_class_weights_move_the_prediction_and_not_the_probabilities(device, way):
    model = KMDRClassifier(class_weight="balanced", probability=True, random_state=0, device=device, **way).fit(X, Y)
    assert model.predict_proba(NEW)[:, 0].mean() == pytest.approx(0.03, abs=0.007)
    assert (model.predict(NEW) == "fraud").mean() > 0.1


@pytest.mark.parametrize("threshold", [0.1, "f1", "balanced_accuracy"])
def test_a_threshold_decides_and_scores_keep_their_sign(device, threshold, tmp_path):
    plain = KMDRClassifier(kernel="linear", class_weight="balanced", refine=True, random_state=0, device=device)
    scores = plain.fit(X, Y).decision_function(NEW)
    model = plain.set_params(threshold=threshold, positive_label="fraud").fit(X, Y)
    found, chances = model.predict(NEW), model.predict_proba(NEW)[:, 0]
    assert ((found == "fraud") == (chances >= model.threshold_)).all()
    np.testing.assert_array_equal(model.decision_function(NEW), scores)
    if threshold == "f1":
        best = max(reference.f1_score(NEW_Y == "fraud", chances >= level) for level in np.linspace(0.02, 0.6, 30))
        assert reference.f1_score(NEW_Y, found, pos_label="fraud") > best - 0.05
    model.save(tmp_path / "model")
    assert (load_model(tmp_path / "model", device=device).predict(NEW) == found).all()
    model.save(tmp_path / "model.onnx", "onnx")
    exported = run_onnx(str(tmp_path / "model.onnx"), NEW)
    assert (exported["labels"] == found).all()
    np.testing.assert_allclose(exported["probabilities"][:, 0], chances, atol=1e-6)


def test_libsvm_export_refuses_a_threshold(tmp_path):
    with pytest.raises(InvalidInput, match="cannot hold a threshold"):
        KMDRClassifier(threshold=0.2).fit(X[:500], (Y[:500] == "fraud") * 1).save(tmp_path / "model", "libsvm")


@settings(max_examples=8)
@given(st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.integers(1, 3)), min_size=2, max_size=30))
def test_the_best_threshold_is_the_best_of_all(rows):
    chances, truth, weights = np.array([*rows, (5, True, 1), (5, False, 1)]).T
    chances, truth = chances / 10, truth == 1
    for name in ("accuracy", "balanced_accuracy", "f1", "f1_macro"):
        found = best_threshold(name, chances, truth, weights * 1.0)
        levels = [found, *np.arange(0.05, 1, 0.1)]
        own, *others = (score(name, np.array([False, True]), truth, chances >= it, chances, weights) for it in levels)
        assert own == pytest.approx(max(others))


@pytest.mark.parametrize(("n_classes", "positive"), [(2, 1), (2, 0), (4, 1)])
def test_the_measures_match_scikit_learn(n_classes, positive):
    generator, classes = np.random.default_rng(0), np.arange(n_classes)
    y, weights = generator.integers(n_classes, size=900), generator.random(900)
    chances = generator.random((900, n_classes)) + 0.3 * np.eye(n_classes)[y]
    chances /= chances.sum(axis=1, keepdims=True)
    labels, scores = chances.argmax(axis=1), chances if n_classes > 2 else chances[:, 1] - 0.5
    found = evaluate("classification", classes, y, labels, scores, weights, chances, positive)
    truth, ranks = (np.eye(n_classes)[y], chances) if n_classes > 2 else (y == positive, chances[:, positive])
    expected = {
        "average_precision": reference.average_precision_score(truth, ranks, sample_weight=weights),
        "f1_macro": reference.f1_score(y, labels, average="macro", sample_weight=weights),
        "log_loss": reference.log_loss(y, chances, sample_weight=weights),
        "auc": reference.roc_auc_score(truth, ranks, sample_weight=weights),
    }
    if n_classes == 2:
        expected["f1"] = reference.f1_score(y, labels, pos_label=positive, sample_weight=weights)
        curve = found["precision_recall"]
        assert len(curve["recall"]) <= 200 and found["positive_label"] == positive
        assert np.trapezoid(curve["precision"], curve["recall"]) == pytest.approx(found["average_precision"], abs=0.01)
    for name, value in expected.items():
        assert (
            found[name] == pytest.approx(value) == score(name, classes, y, labels, scores, weights, chances, positive)
        )


@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "f1", "f1_macro", "log_loss"])
def test_a_search_by_each_scoring_finds_the_kernel_that_sees_the_rare_class(scoring):
    search = {"grid": {"gamma": [1e4, 0.1]}, "folds": 3, "scoring": scoring}
    model = KMDRClassifier(
        search=search, class_weight="balanced", positive_label="fraud", test_fraction=0.3, refine=True
    )
    assert model.set_params(random_state=0).fit(X, Y).best_params_ == {"gamma": 0.1}
    assert model.report_["test"]["recall"] == model.report_["test"]["per_class"][0]["recall"]
    assert model.report_["baseline"]["average_precision"] == pytest.approx((Y == "fraud").mean(), abs=0.002)


@pytest.mark.parametrize("weights", [{True: 5}, {0: 1, 1: 5, 2: 3}, {1.0: 5}])
def test_keys_of_class_weight_are_scikit_learns(weights):
    labels = (Y[:400] == "fraud") * 1
    model, expected = (KMDRClassifier(class_weight=it).fit(X[:400], labels) for it in (weights, {1: 5}))
    np.testing.assert_array_equal(model.dual_coef_, expected.dual_coef_)


@pytest.mark.parametrize(
    ("params", "classes", "message"),
    [
        ({"class_weight": {1: 5, 2: 3}}, 2, "class_weight names '2', which is not a class"),
        ({"positive_label": "yes"}, 2, "positive_label names 'yes', which is not a class; the classes are 0, 1"),
        ({"threshold": 0.3}, 3, "threshold is for two classes, and there are 3"),
        ({"threshold": 1.0}, 2, "threshold: Input should be less than 1"),
        ({"threshold": "auc"}, 2, "threshold: .*'f1'"),
    ],
)
def test_refusals(params, classes, message):
    with pytest.raises(InvalidInput, match=message):
        KMDRClassifier(**params).fit(X[:30], np.arange(30) % classes)
