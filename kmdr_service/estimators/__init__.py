"""scikit-learn estimators: a thin way in to training and prediction."""

from kmdr_service.estimators.base import AdviceWarning
from kmdr_service.estimators.loading import load_model
from kmdr_service.estimators.tasks import KMDRClassifier, KMDROneClass, KMDRRegressor

__all__ = ["AdviceWarning", "KMDRClassifier", "KMDROneClass", "KMDRRegressor", "load_model"]
