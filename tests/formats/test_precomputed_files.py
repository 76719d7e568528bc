"""A precomputed kernel in LIBSVM's text, in model files and in exports, with LIBSVM as the judge."""

import dataclasses
from importlib import import_module

import numpy as np
import pytest

from kmdr_service import InvalidInput, KMDRClassifier, KMDRRegressor, load_model, read_dataset
from kmdr_service.formats.models.checks import check_model
from tests.support import oracle
from tests.support.other_predictors import run_onnx

pytest_plugins = ["tests.support.commands"]
rng = np.random.default_rng(0)
X, T = rng.normal(size=(90, 3)), rng.normal(size=(20, 3))
K, KT = (oracle.kernel_matrix(rows, X, kernel="rbf", gamma=0.3) for rows in (X, T))
TARGET = X[:, 0] + X[:, 1] ** 2 - 1
CASES = {
    "two": (KMDRClassifier, np.sign(TARGET), "-s 0"),
    "three": (KMDRClassifier, np.digitize(TARGET, [-0.5, 0.5]), "-s 0"),
    "regression": (KMDRRegressor, TARGET, "-s 3"),
}


def as_text(labels, matrix, serials):
    rows = zip(labels, serials, matrix.tolist(), strict=True)
    return "".join(f"{y} 0:{i} {' '.join(f'{j}:{v}' for j, v in enumerate(row, 1))}\n" for y, i, row in rows)


def numbered(matrix, serials):
    return [dict(enumerate([float(serial), *row])) for serial, row in zip(serials, matrix.tolist(), strict=True)]


def libsvm_predictions(path):
    """Its binding leaves index 0 out unless it is told that the rows are a kernel's."""
    library = import_module("libsvm.svmutil")
    model = library.svm_load_model(str(path))
    return library.svm_predict([0] * len(KT), numbered(KT, [0] * len(KT)), model, "-q")[0]


def libsvm_fit(path, y, rows, options):
    library = import_module("libsvm.svmutil")
    problem = library.svm_problem(y.tolist(), rows, isKernel=True)
    library.svm_save_model(str(path), library.svm_train(problem, f"-q -t 4 -e 1e-7 {options}"))
    return path


@pytest.mark.parametrize("case", CASES)
def test_model_files_go_both_ways(case, tmp_path):
    kind, y, options = CASES[case]
    ours = kind(kernel="precomputed", tol=1e-7).fit(K, y)
    theirs = libsvm_fit(tmp_path / "theirs", y, numbered(K, range(1, 91)), options)
    expected = libsvm_predictions(theirs)
    for format in ("kmdr", "libsvm", "onnx"):
        ours.save(tmp_path / format, format=format)
    found = [load_model(path).predict(KT) for path in (theirs, tmp_path / "kmdr", tmp_path / "libsvm")]
    found += [ours.predict(KT), libsvm_predictions(tmp_path / "libsvm"), run_onnx(tmp_path / "onnx", KT)["labels"]]
    np.testing.assert_allclose(found, [expected] * len(found), atol=1e-5)
    assert load_model(tmp_path / "libsvm").n_features_in_ == 90


def test_the_command_line_trains_on_any_lines_of_libsvms_text(kmdr, tmp_path):
    some = rng.permutation(90)[:60]
    (tmp_path / "k.txt").write_text(as_text(TARGET[some], K[some], some + 1))
    (tmp_path / "t.txt").write_text(as_text([0] * 20, KT, "?" * 20))
    (tmp_path / "short.txt").write_text(as_text([0] * 20, KT[:, :60], "?" * 20))
    theirs = libsvm_fit(tmp_path / "theirs", TARGET[some], numbered(K[some], some + 1), "-s 3")
    kmdr("train k.txt -o m.kmdr --task regression --kernel precomputed --tol 1e-7")
    KMDRRegressor(kernel="precomputed", tol=1e-7).fit(
        K, np.where(np.isin(range(90), some), TARGET, 0), np.isin(range(90), some)
    ).save("array.kmdr")
    for model in ("m.kmdr", "array.kmdr", "theirs"):
        found = np.array(kmdr(f"predict {model} t.txt").out.split(), float)
        np.testing.assert_allclose(found, libsvm_predictions(theirs), atol=1e-5)
    assert "with 90 training rows, and none has more than 60" in kmdr("predict m.kmdr short.txt", status=1).err


def test_read_dataset_gives_rows_that_train_and_predict(tmp_path):
    (tmp_path / "k.txt").write_text(as_text(TARGET, K, range(1, 91)))
    (tmp_path / "t.txt").write_text(as_text([0] * 20, KT, range(20)))
    data = read_dataset(tmp_path / "k.txt")
    model = KMDRRegressor(kernel="precomputed").fit(data.X, data.y)
    expected = KMDRRegressor(kernel="precomputed").fit(K, TARGET).predict(KT)
    for rows in (KT, read_dataset(tmp_path / "t.txt", like=data).X):
        np.testing.assert_allclose(model.predict(rows), expected, atol=1e-9)


@pytest.mark.parametrize("vector", ["0:0", "0:1.5", "0:-2", "1:3", "0:1e30"])
def test_a_libsvm_model_without_serial_numbers_is_refused(vector, tmp_path):
    header = "svm_type one_class\nkernel_type precomputed\nnr_class 2\ntotal_sv 1\nrho 1\nSV\n"
    (tmp_path / "m").write_text(f"{header}1 {vector}\n")
    with pytest.raises(InvalidInput, match="0:serial"):
        load_model(tmp_path / "m")


def test_a_model_whose_vectors_are_no_unit_rows_is_refused():
    model = KMDRRegressor(kernel="precomputed").fit(K, TARGET)._model
    with pytest.raises(InvalidInput, match="not unit rows"):
        check_model(dataclasses.replace(model, support_vectors=model.support_vectors.dense() * 1e6))
