"""Model files of versions 2 and 3 open and predict as they did. tests/released has those of version 1."""

import numpy as np
import pytest

from kmdr_service.formats.models.files import read_model
from kmdr_service.formats.models.kmdr import has_checksum
from tests.fixtures.make_models import NAMES, folder_of, predictions

pytestmark = pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
FOLDER = folder_of(2)


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in NAMES for name in NAMES[version]])
def test_it_predicts_as_it_did(version, name):
    folder = folder_of(version)
    assert has_checksum(folder / f"{name}.kmdr")
    found, expected = predictions(folder, name), dict(np.load(folder / f"{name}.npz"))
    np.testing.assert_array_equal(found.pop("labels"), expected.pop("labels"))
    assert found.keys() == expected.keys()
    for part, values in expected.items():
        np.testing.assert_allclose(found[part], values, atol=1e-3)


def test_the_table_model_keeps_its_columns_and_its_search():
    model = read_model(FOLDER / "auto_table.kmdr")
    assert (list(model.columns.levels), list(model.columns.dates), model.columns.ids) == (
        ["town"],
        ["joined"],
        ["ticket"],
    )
    assert model.preparation.fills and model.report["auto"]["tried"]


def test_the_threshold_decides_on_the_positive_label():
    model, found = read_model(FOLDER / "exponential_threshold.kmdr"), predictions(FOLDER, "exponential_threshold")
    assert (model.kernel.name, model.threshold, model.classes[model.positive]) == ("exponential", 0.25, "bad")
    chances = found["probabilities"][:, 0]
    np.testing.assert_array_equal(found["labels"] == "bad", chances >= 0.25)
    assert ((chances >= 0.25) & (chances < 0.5)).any()
