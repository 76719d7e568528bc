"""LIBSVM and onnxruntime as judges of our model files. Where one is missing, its tests fail and do not skip."""

import ctypes
from importlib import import_module

import numpy as np
from threadpoolctl import threadpool_limits


def train_libsvm(path, X, y, options):
    libsvm = import_module("libsvm.svmutil")
    with threadpool_limits(1, "openmp"):  # its threads spin, which is slow on a busy machine
        libsvm.svm_save_model(str(path), libsvm.svm_train(y.tolist(), X.tolist(), f"-q {options}"))


def run_libsvm(path, rows, probabilities=False):
    """The labels, and the decision values or the probabilities of the sorted classes."""
    binding = import_module("libsvm.svm")
    model = import_module("libsvm.svmutil").svm_load_model(str(path))
    n_classes = model.get_nr_class()
    # The C functions, because `svm_predict` overruns its buffer for a nu_svc of more than two classes.
    predict = binding.libsvm.svm_predict_probability if probabilities else binding.libsvm.svm_predict_values
    found = (ctypes.c_double * (n_classes if probabilities else n_classes * (n_classes - 1) // 2))()
    labels, values = [], []
    with threadpool_limits(1, "openmp"):
        for row in rows.tolist() if isinstance(rows, np.ndarray) else rows:
            labels.append(predict(model, binding.gen_svm_nodearray(row)[0], found))
            values.append(found[:])
    return np.array(labels), np.array(values)[:, np.argsort(model.get_labels()) if probabilities else slice(None)]


def run_onnx(path, rows):
    runtime = import_module("onnxruntime")
    import_module("onnx").checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, {"X": rows}), strict=True))
