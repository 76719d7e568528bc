"""Our exports in LIBSVM's and onnxruntime's own predictors, and LIBSVM's model files in ours."""

import numpy as np
import pytest

from kmdr_service import AdviceWarning, InvalidInput, KMDRClassifier, KMDROneClass, KMDRRegressor, load_model
from kmdr_service.backends.kernels import Kernel
from kmdr_service.data.columns import Columns
from kmdr_service.formats.models.files import export_model, read_model
from kmdr_service.model.predictor import Predictor
from kmdr_service.preprocessing.scaling import Scaling
from tests.support.made_models import KERNELS, ROWS, TASKS, made_model
from tests.support.other_predictors import run_libsvm, run_onnx, train_libsvm

each_kernel = pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
CLOSE = {"rtol": 1e-4, "atol": 1e-4}
SMALL_FILE = (
    "svm_type c_svc\nkernel_type rbf\ngamma 1\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 -1\nnr_sv 1 1\n"
    "SV\n1 1:1\n-1 2:1\n"
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model"


def ours(model, device="cpu", rows=ROWS):
    return Predictor(model, device).predict(rows, probabilities=model.sigmoids is not None, pairs=True)


@each_kernel
@pytest.mark.parametrize("task", TASKS)
def test_libsvm_gives_our_predictions_from_our_export(path, task, kernel, device):
    model = made_model(kernel, **TASKS[task])
    export_model(model, "libsvm", path)
    expected = ours(model, device)
    labels, outputs = run_libsvm(path, ROWS)
    np.testing.assert_allclose(labels, expected.labels, **CLOSE)
    if model.tie_order is None:  # else the file lists its pairs in another order
        np.testing.assert_allclose(outputs, expected.outputs, **CLOSE)
    np.testing.assert_allclose(ours(read_model(path), device).outputs, expected.outputs, **CLOSE)


@pytest.mark.parametrize("task", ["two classes", "five classes"])
def test_libsvm_gives_our_probabilities_where_they_agree_with_the_vote(path, task):
    model = made_model(**TASKS[task])
    export_model(model, "libsvm", path)
    likeliest, probabilities = run_libsvm(path, ROWS, probabilities=True)
    expected = ours(model)
    agreed = likeliest == expected.labels
    assert agreed.sum() > 50
    np.testing.assert_allclose(probabilities[agreed], expected.probabilities[agreed], atol=5e-3)


@pytest.mark.parametrize("kernel_type", range(4))
@pytest.mark.parametrize(
    ("svm_type", "labels", "kind"),
    [
        (0, [1, 0], KMDRClassifier),
        (0, [2, 7], KMDRClassifier),
        (0, [5, -2, 9, 0], KMDRClassifier),
        (1, [3, 2, 1], KMDRClassifier),
        (2, [1], KMDROneClass),
        (3, [0.5, 2.5, -1.0], KMDRRegressor),
        (4, [0.5, 2.5, -1.0], KMDRRegressor),
    ],
)
def test_we_give_libsvms_predictions_from_its_files(path, svm_type, labels, kind, kernel_type, device):
    group = np.arange(160) % len(labels)
    X = np.random.default_rng(0).normal(size=(160, 4)) + np.eye(4)[group]
    train_libsvm(path, X, np.array(labels)[group], f"-s {svm_type} -t {kernel_type} -r 0.5 -b 1")
    loaded = load_model(path, device=device)
    assert type(loaded) is kind
    np.testing.assert_allclose(loaded.predict(ROWS), run_libsvm(path, ROWS)[0], **CLOSE)
    if kind is KMDRClassifier:
        np.testing.assert_allclose(loaded.predict_proba(ROWS), run_libsvm(path, ROWS, probabilities=True)[1], atol=5e-3)
    else:
        assert "probability model is left out" in loaded.report_["warnings"][0]


def test_an_export_keeps_the_index_base_and_the_width(path):
    model = made_model(**TASKS["two classes"], columns=Columns(index_base=0))
    model.support_vectors[:, [0, -1]] = 0
    export_model(model, "libsvm", path)
    _, outputs = run_libsvm(path, [dict(enumerate(row)) for row in ROWS])
    np.testing.assert_allclose(outputs, ours(model).outputs, **CLOSE)
    assert (read_model(path).columns.index_base, read_model(path).n_features) == (0, 4)


def test_rows_wider_than_a_libsvm_model_count_in_full(path):
    path.write_text(SMALL_FILE)
    expected = pytest.approx([np.exp(-1) - np.exp(-3)], abs=1e-5)
    with pytest.warns(AdviceWarning, match="n_features=3"):
        assert load_model(path).decision_function([[1, 0, 1]]) == expected
    assert load_model(path, n_features=3).decision_function([[1, 0, 1]]) == expected
    with pytest.raises(InvalidInput, match=r"X has 4 features.*expecting 3"):
        load_model(path, n_features=3).predict([[1, 0, 1, 0]])
    with pytest.raises(InvalidInput, match=r"X has 1 features.*expecting 2"):
        load_model(path).predict([[1]])


def test_a_libsvm_model_saved_on_windows_reads_the_same(path):
    path.write_text(SMALL_FILE.replace("\n", " \r\n\r\n"), encoding="utf-8-sig")
    np.testing.assert_array_equal(read_model(path).support_vectors, [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rbf", "laplacian", "'laplacian' is not supported"),
        ("gamma 1\n", "", "no gamma line"),
        ("rho 0", "rho 0 1", "rho has 2 values, not 1"),
        ("rho 0", "rho nan", "NaN"),
        ("nr_class 2", "nr_class 2000000000", "2 to 1,000 classes"),
        ("total_sv 2", "total_sv 2000000000000", "cut short"),
        ("total_sv 2", "total_sv 1", "line 11"),
        ("label 1 -1", "label 1 1", "distinct"),
        ("nr_sv 1 1", "nr_sv 3 -1", "nr_sv"),
        ("1 1:1", "1 2:1 1:1", "line 10"),
        ("2:1", "2000000000:1", "limit"),
        ("2:1", "4294967297:1", "line 11"),
    ],
)
def test_a_broken_libsvm_model_is_refused_with_the_cause(path, old, new, message):
    path.write_text(SMALL_FILE.replace(old, new))
    with pytest.raises(InvalidInput, match=message):
        read_model(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"classes": np.array(["1", "2"])}, "coded as integers"),
        ({"classes": np.array([0.5, 1.0])}, "coded as integers"),
        ({"classes": np.array([0, 2**31])}, "coded as integers"),
        ({"classes": np.array([False, True])}, "coded as integers"),
        ({"scaling": Scaling(np.zeros(4), np.ones(4))}, "without `scaling`"),
        ({"columns": Columns(names=["a"], categories={"a": list("wxyz")})}, "without `categorical`"),
    ],
)
def test_what_libsvm_cannot_hold_is_refused_with_the_way_round(path, change, message):
    with pytest.raises(InvalidInput, match=message):
        export_model(made_model(**TASKS["two classes"] | change), "libsvm", path)


@each_kernel
@pytest.mark.parametrize("task", TASKS)
def test_onnxruntime_gives_our_predictions(path, task, kernel, device):
    model = made_model(kernel, **TASKS[task], scaling=Scaling(np.linspace(-1, 1, 4), np.linspace(0.5, 1, 4)))
    export_model(model, "onnx", path)
    expected, found = ours(model, device), run_onnx(path, ROWS)
    assert ("probabilities" in found) == (model.classes is not None)
    for name, values in found.items():
        np.testing.assert_allclose(values, getattr(expected, name), **CLOSE)
    if model.classes is not None:
        np.testing.assert_array_equal(model.classes[found["probabilities"].argmax(axis=1)], found["labels"])


@pytest.mark.parametrize("vectors_a_class", [0, 1500])
@pytest.mark.parametrize("cluster_offset", [0, 1e9])
def test_onnx_is_exact_for_any_number_of_vectors_however_far_apart(path, vectors_a_class, cluster_offset):
    model = made_model(Kernel("rbf", 0.1), "regression", vectors_a_class=vectors_a_class)
    model.support_vectors[::2] += cluster_offset
    export_model(model, "onnx", path)
    rows = np.vstack([ROWS[:20], ROWS[:20] + cluster_offset])
    kernel = np.exp(-0.1 * ((rows[:, None] - model.support_vectors) ** 2).sum(axis=2))
    np.testing.assert_allclose(
        run_onnx(path, rows)["scores"], kernel @ model.dual_coef[0] + model.intercept, atol=1e-10
    )


@pytest.mark.parametrize("classes", [["cat", "猫"], [False, True], [0.5, 1.5], [2**53, 2**53 + 1], [1, 2**64 - 1]])
def test_onnx_gives_labels_as_given(path, classes):
    model = made_model(classes=np.array(classes, dtype=np.uint64 if classes[0] == 1 else None))
    export_model(model, "onnx", path)
    assert run_onnx(path, ROWS)["labels"].tolist() == ours(model).labels.tolist()


def test_labels_that_onnx_cannot_hold_are_refused(path):
    with pytest.raises(InvalidInput, match="turned into text"):
        export_model(made_model(classes=np.array([1, 10**30])), "onnx", path)
