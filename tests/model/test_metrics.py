import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn import metrics as reference

from kmdr_service.errors import InvalidInput
from kmdr_service.model.metrics import evaluate, score
from tests.support.processes import clean_environment

pytestmark = pytest.mark.filterwarnings("error")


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


def test_two_classes_worked_out_by_hand():
    y, scores, weights = np.array([1, 1, 1, 0, 0]), np.array([3.0, 1, -1, 1, -2]), np.array([1.0, 2, 3, 4, 5])
    result = evaluate("classification", np.arange(2), y, (scores > 0).astype(int), scores, weights)
    # By weight: 3 true and 4 false positives, 5 true and 3 false negatives.
    expected = {"accuracy": 8 / 15, "balanced_accuracy": (3 / 6 + 5 / 9) / 2, "precision": 3 / 7, "f1": 6 / 13}
    expected["auc"] = (1 * 9 + 2 * (4 / 2 + 5) + 3 * 5) / (6 * 9)  # pairs in the right order; a tie counts half
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert result["confusion_matrix"] == [[1, 1], [1, 2]]
    assert result["roc"] == {"fpr": pytest.approx([0, 0, 4 / 9, 4 / 9, 1]), "tpr": pytest.approx([0, 1 / 6, 0.5, 1, 1])}


def test_a_class_that_is_neither_true_nor_predicted_is_in_no_mean():
    y, labels = np.array([*"aabbz"]), np.array([*"aaacb"])
    result = evaluate("classification", np.array([*"abcd"]), y, labels, np.zeros((5, 4)))
    expected = {"accuracy": 2 / 5, "balanced_accuracy": 1 / 2, "precision": 2 / 9, "recall": 1 / 3, "f1": 4 / 15}
    assert {name: result[name] for name in expected} == pytest.approx(expected)
    assert [(row["rows"], row["recall"]) for row in result["per_class"]] == [(2, 1), (2, 0), (0, None), (0, None)]


def test_rows_of_unknown_labels_alone_are_all_wrong():
    result = evaluate("classification", np.arange(2), np.array([7]), np.array([1]), np.ones(1))
    assert (result["accuracy"], result["auc"], result["confusion_matrix"]) == (0, None, [[0, 0], [0, 0]])


@pytest.mark.parametrize("unit", [1.0, 1e200, 1e-200])
def test_regression_worked_out_by_hand(unit):
    y, fitted = unit * np.array([[1.0, 2, 5], [2, 2, 3]])
    result = evaluate("regression", None, y, fitted, fitted, np.array([2.0, 1, 1]))
    assert (result["rmse"] / unit, result["mae"] / unit, result["r2"]) == pytest.approx((1.5**0.5, 1, 1 - 6 / 10.75))
    assert np.divide(result["residuals"]["residual"], unit) == pytest.approx([-1, 0, 2])


def test_nothing_imports_scikit_learn_before_a_score_is_asked_for():
    modules = "kmdr_service.api.server, kmdr_service.cli.commands.predict, kmdr_service.training.train"
    script = f"import sys, {modules}; sys.exit('sklearn' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], env=clean_environment(), check=True)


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


def test_the_residuals_shown_are_few_and_span_the_rows():
    y = np.arange(5000.0)
    shown = evaluate("regression", None, y, y, y)["residuals"]["predicted"]
    assert (len(shown), shown[0], shown[-1]) == (1000, 0, 4999)


def test_a_constant_target_has_an_r2_of_one_or_zero():
    y = np.full(7, 0.1)
    assert score("r2", None, y, y, y) == score("r2", None, y[:1], y[:1], y[:1]) == 1
    assert score("r2", None, y, np.arange(7.0), np.arange(7.0)) == 0


def test_one_class_needs_no_labels():
    assert evaluate("one_class", None, None, np.array([1, -1, 1, 1]), np.zeros(4)) == {"rows": 4, "flagged": 0.25}
