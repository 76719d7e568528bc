"""The classes of `sklearn.svm`, for programs that change only their import."""

from kmdr_service.estimators.svm.classifiers import SVC, NuSVC
from kmdr_service.estimators.svm.one_class import OneClassSVM
from kmdr_service.estimators.svm.regressors import SVR, NuSVR

__all__ = ["SVC", "SVR", "NuSVC", "NuSVR", "OneClassSVM"]
