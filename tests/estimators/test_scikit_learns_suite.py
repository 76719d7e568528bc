"""The tests that scikit-learn installs for its five SVM classes, run where they are, with ours in their place."""

import importlib.util
import inspect
import re
import warnings
from types import SimpleNamespace
from unittest import mock

import pytest
import sklearn.svm

import kmdr_service

OURS = {name: getattr(kmdr_service, name) for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")}
USES_ONE = re.compile(rf"\b({'|'.join(OURS)})\b")
# docs/scikit-learn.md lists these.
DIFFERENCES = {
    "test_svm_probability_raises_futurewarning": "probability is not deprecated here",
    "test_svm_svc_nusvc_probA_probB_deprecated": "probability is not deprecated here",
    "test_svm_tweak_params": "it changes a private attribute",
    "test_svm_svc_raises_error_internal_representation": "it changes a private attribute",
    "test_svm_svr_errors": "a kernel function of the wrong shape is refused at fit already",
    "test_svm_svc_nonfinite_params": "values past 1e100 are refused before the fit, in other words",
    "test_svm_svc_ovr_tie_breaking": "an output of exactly 0 votes alike in predict and decision_function",
    "test_svm_custom_kernel_not_array_input": "it wants two kernels' scores equal to the last bit",
}


@pytest.fixture
def global_random_seed():
    return 42  # scikit-learn's own default


def adopted(name):
    """The tests of a module that use the classes. It is loaded anew, so that no other test sees it changed."""
    spec = importlib.util.find_spec(f"sklearn.svm.tests.test_{name}")
    module = importlib.util.module_from_spec(spec)
    with mock.patch.multiple(sklearn.svm, **OURS), warnings.catch_warnings():
        warnings.simplefilter("ignore", pytest.PytestUnknownMarkWarning)
        spec.loader.exec_module(module)
        module.svm = SimpleNamespace(**vars(sklearn.svm))
    tests = {key.replace("test", f"test_{name}", 1): it for key, it in vars(module).items() if key.startswith("test_")}
    return {key: it for key, it in tests.items() if inspect.isfunction(it) and USES_ONE.search(inspect.getsource(it))}


THEIRS = adopted("svm") | adopted("sparse")
globals().update(THEIRS)
for name in THEIRS.keys() & DIFFERENCES.keys():
    pytest.mark.xfail(reason=DIFFERENCES[name], strict=False)(THEIRS[name])


def test_the_known_differences_are_few():
    assert len(DIFFERENCES) < 0.2 * len(THEIRS)
