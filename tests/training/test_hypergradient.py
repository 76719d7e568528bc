"""The gradient of the validation loss, against refitting."""

import math

import numpy as np
import pytest

from kmdr_service.backends import get_backend
from kmdr_service.data.chunks import Chunk
from kmdr_service.data.dataset import MemoryDataset
from kmdr_service.data.subset import RowSubset, SubsetStatistics
from kmdr_service.training.auto import bench, hypergradient
from kmdr_service.training.auto.branch import Branch, Point
from kmdr_service.training.auto.loss import smooth_loss
from kmdr_service.training.monitor import Monitor
from kmdr_service.training.params import Params

STEP = 1e-3


def test_a_loss_that_comes_from_three_rows_counts_three():
    outputs = np.repeat([[0.0], [2.0]], [97, 3], axis=0)
    assert smooth_loss(outputs, np.zeros(100), np.ones(100), has_classes=False).telling_rows == pytest.approx(3)


@pytest.mark.parametrize("kernel", ["rbf", "exponential"])
@pytest.mark.parametrize(("classes", "epsilon"), [(0, 0.0), (0, 0.2), (2, 0.0), (3, 0.0)])
def test_it_predicts_the_loss_after_a_refit(device, kernel, classes, epsilon, monkeypatch):
    for name in ("_CLASS_TOL", "_TARGET_TOL"):
        monkeypatch.setattr(bench, name, 1e-7)
    monkeypatch.setattr(hypergradient, "_TOL", 1e-4)
    monkeypatch.setattr(hypergradient, "_BOX", 1e4)
    generator = np.random.default_rng(0)
    X = generator.normal(size=(400, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * generator.normal(size=400)
    data = MemoryDataset(Chunk(X, np.digitize(y, [0, 0.7][: classes - 1]) if classes else y))
    statistics = SubsetStatistics(data, RowSubset.of(data, bool(classes)))
    [branch] = Branch.all_for(Params(auto=True, kernel=kernel, scaling="numeric"), statistics)
    monkeypatch.setattr("kmdr_service.training.auto.branch._rounded", float)
    fold = bench.FoldRows(np.arange(150), np.ones(150), np.arange(150, 400), np.ones(250))
    tester = bench.Bench(get_backend(device), data, branch, [fold], bench.Goal(None, 1), math.inf, Monitor())

    def scored(logarithms):
        point = Point(1 + logarithms[0] / math.log(2), 0, epsilon)
        return tester.best_of([bench.Candidate(point, [np.exp(logarithms[1:])], True)], None)

    def linearised(other):
        """The loss's own sigmoid is held still, as the gradient holds it."""
        (matrix, solved), rows = other.fits[0], tester.folds[0].scored
        outputs = bench.outputs_at(matrix, solved.rules(), rows) * (-1 if classes > 2 else 1)
        return outputs[np.arange(250), start.smooth.pairs] @ start.smooth.slopes / start.loss

    start = scored(np.zeros(4))
    expected = [(linearised(scored(step)) - linearised(scored(-step))) / (2 * STEP) for step in STEP * np.eye(4)]
    gradient = tester.hypergradient(start)
    np.testing.assert_allclose(gradient, expected, atol=0.03 * abs(gradient).max())
    assert scored(-0.1 * gradient / abs(gradient).max()).loss < start.loss
