import json

import numpy as np
import pytest
from sklearn import metrics as reference

from kmdr_service.errors import InvalidInput
from kmdr_service.model.metrics import evaluate, score


def predictions(classes, n=3000):
    rng = np.random.default_rng(0)
    truth = rng.integers(len(classes), size=n)
    scores = (rng.normal(size=(n, len(classes))) + np.eye(len(classes))[truth]).round(1)  # rounding makes ties
    labels = classes[scores.argmax(axis=1)]
    return classes[truth], labels, scores[:, 1] - scores[:, 0] if len(classes) == 2 else scores, rng.uniform(0, 2, n)


@pytest.mark.parametrize("classes", [np.array(["cat", "dog"]), np.array([-3, 4, 9, 12])])
def test_class_measures_match_scikit_learn(classes):
    y, labels, scores, weights = predictions(classes)
    averaging = {"pos_label": "dog"} if len(classes) == 2 else {"average": "macro"}
    one_hot = y == "dog" if len(classes) == 2 else y[:, None] == classes
    expected = {
        "accuracy": reference.accuracy_score(y, labels, sample_weight=weights),
        "balanced_accuracy": reference.balanced_accuracy_score(y, labels, sample_weight=weights),
        "precision": reference.precision_score(y, labels, sample_weight=weights, **averaging),
        "recall": reference.recall_score(y, labels, sample_weight=weights, **averaging),
        "f1": reference.f1_score(y, labels, sample_weight=weights, **averaging),
        "auc": reference.roc_auc_score(one_hot, scores, sample_weight=weights),
    }
    result = evaluate("classification", classes, y, labels, scores, weights)
    for name, value in expected.items():
        assert result[name] == pytest.approx(value)
        assert score(name, classes, y, labels, scores, weights) == pytest.approx(value)
    assert result["confusion_matrix"] == reference.confusion_matrix(y, labels).tolist()


def test_the_roc_curve_is_short_and_keeps_its_area():
    y, labels, scores, _ = predictions(np.array([0, 1]))
    result = evaluate("classification", np.array([0, 1]), y, labels, scores + np.linspace(0, 0.1, len(y)))
    fpr, tpr = result["roc"]["fpr"], result["roc"]["tpr"]
    assert len(fpr) <= 200 and (fpr[0], tpr[0], fpr[-1], tpr[-1]) == (0, 0, 1, 1)
    assert np.trapezoid(tpr, fpr) == pytest.approx(result["auc"], abs=1e-3)


@pytest.mark.parametrize("spelling", [[1.0, 2.0, 7.0], ["1", "2.0", "7"]])
def test_labels_match_by_value_and_unknown_ones_are_wrong(spelling):
    result = evaluate("classification", np.array([1, 2]), np.array(spelling), np.array([1, 2, 2]), np.arange(3.0))
    assert result["accuracy"] == pytest.approx(2 / 3)
    assert result["precision"] == 0.5
    assert result["unknown_labels"] == {"rows": 1, "examples": spelling[2:]}


def test_undefined_measures_are_null_in_json_and_refused_as_a_score():
    arguments = np.array([0, 1]), np.array([0, 0]), np.array([0, 1]), np.array([-1.0, 1.0])
    result = json.loads(json.dumps(evaluate("classification", *arguments), allow_nan=False))
    assert result["auc"] is None and result["per_class"][1]["recall"] is None
    with pytest.raises(InvalidInput, match="single class"):
        score("auc", *arguments)
    with pytest.raises(InvalidInput, match="does not apply"):
        score("rmse", *arguments)


@pytest.mark.parametrize("unit", [1.0, 1e200])
def test_regression_errors_match_scikit_learn(unit):
    y, noise, weights = np.random.default_rng(0).uniform(size=(3, 5000))
    fitted = y + noise / 5
    result = evaluate("regression", None, y * unit, fitted * unit, fitted * unit, weights)
    assert result["rmse"] / unit == pytest.approx(reference.root_mean_squared_error(y, fitted, sample_weight=weights))
    assert result["mae"] / unit == pytest.approx(reference.mean_absolute_error(y, fitted, sample_weight=weights))
    assert result["r2"] == pytest.approx(reference.r2_score(y, fitted, sample_weight=weights))
    assert len(result["residuals"]["residual"]) == 1000


def test_a_constant_target_has_an_r2_of_one_or_zero():
    y = np.full(7, 0.1)
    assert score("r2", None, y, y, y) == 1
    assert score("r2", None, y, np.arange(7.0), np.arange(7.0)) == 0


def test_one_class_needs_no_labels():
    assert evaluate("one_class", None, None, np.array([1, -1, 1, 1]), np.zeros(4)) == {"rows": 4, "flagged": 0.25}
