import numpy as np
import pytest

from kmdr_service.formats.loading import read_dataset
from kmdr_service.model.inputs import with_width
from kmdr_service.model.predictor import Predictor
from tests.support.made_models import KERNELS, NARROW_LIBSVM_MODEL, made_model


@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.name)
def test_one_feature_stands_for_all_further_ones(kernel, device):
    model = made_model(kernel, classes=np.arange(3), report={"open_width": True})
    predictor = Predictor(model, device)
    for width in (4, 5, 9):
        X = np.random.default_rng(width).normal(size=(50, width))
        expected = Predictor(with_width(model, width), device).predict(X, pairs=True).outputs
        assert predictor.predict(X, pairs=True).outputs == pytest.approx(expected, abs=1e-3)


def test_data_read_like_a_libsvm_model_keeps_its_further_features(tmp_path):
    (tmp_path / "model").write_text(NARROW_LIBSVM_MODEL)
    (tmp_path / "rows").write_text("1 1:1 3:2\n")
    assert read_dataset(tmp_path / "rows", like=tmp_path / "model").X.tolist() == [[1, 0, 2]]
