"""Model files, pickles and a data directory that a release wrote open whole, and answer as they did."""

import json
import pickle
import shutil

import numpy as np
import pytest

from kmdr_service import load_model, read_dataset
from tests.fixtures.make_release import IDEMPOTENCY_KEY, MODELS, TABLE, answers, fitted
from tests.support.processes import ROOT
from tests.support.servers import ok, refusal, server_in

FOLDER = ROOT / "tests" / "fixtures" / "0.1.0"
SERVICE = json.loads((FOLDER / "service.json").read_text())
ROUNDING = 1e-4  # of the fast kernel sums, which differ between processors


def assert_answers_as_released(estimator, name, tolerance=ROUNDING, corrected=()):
    released = dict(np.load(FOLDER / f"{name}.npz"))
    found = answers(estimator, released["X"])
    assert found.keys() == released.keys() - {"X", "subsamples"}
    for method, values in found.items():
        if method in corrected:
            continue
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, released[method], rtol=tolerance, atol=tolerance)
        else:
            assert values.dtype == released[method].dtype
            scores = released["decision_function"]  # one class has training rows right on its boundary
            is_sure = abs(scores) > ROUNDING if scores.ndim == 1 else slice(None)
            assert (values == released[method])[is_sure].mean() >= (1 if tolerance == ROUNDING else 0.99)


def assert_includes(found, released):
    """Later releases may add fields, at any depth."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_includes(found[key], value)
    elif isinstance(released, list):
        for pair in zip(found, released, strict=True):
            assert_includes(*pair)
    else:
        assert found == (pytest.approx(released, abs=ROUNDING) if isinstance(released, float) else released)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_file_predicts_as_it_did_and_can_be_saved_again(name, device, tmp_path):
    estimator = load_model(FOLDER / f"{name}.kmdr", device=device)
    assert_answers_as_released(estimator, name)
    estimator.save(tmp_path / "again")
    again = load_model(tmp_path / "again", device=device)
    assert_answers_as_released(again, name)
    assert again.report_ == estimator.report_

    _, _, file, _ = MODELS[name]
    X = read_dataset(FOLDER / file, like=FOLDER / f"{name}.kmdr").X
    np.testing.assert_array_equal(X, np.load(FOLDER / f"{name}.npz")["X"])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("ignore::kmdr_service.AdviceWarning")
def test_a_pickle_predicts_as_it_did_and_can_be_saved_and_fitted_again(name, device, tmp_path):
    estimator = pickle.loads((FOLDER / f"{name}.pickle").read_bytes()).set_params(device=device)
    assert_answers_as_released(estimator, name)
    estimator.save(tmp_path / "saved")
    assert_answers_as_released(load_model(tmp_path / "saved", device=device), name)

    fresh, data = fitted(name, FOLDER)
    assert estimator.get_params() == fresh.get_params() | {"device": device}
    corrected = ["predict_proba"] * bool(estimator.get_params().get("class_weight"))  # they no longer distort it
    assert_answers_as_released(estimator.fit(data.X, data.y), name, 2e-2, corrected)


def test_pickled_rows_still_line_up_a_file():
    data = pickle.loads((FOLDER / "table.pickle").read_bytes())
    for again in (read_dataset(FOLDER / "table.csv", like=data), read_dataset(FOLDER / "table.csv", **TABLE)):
        np.testing.assert_array_equal(again.X, data.X, strict=True)
        assert again.feature_names == data.feature_names
    assert vars(again).keys() <= set(dir(data))


def test_the_same_seed_draws_the_same_sub_samples():
    estimator, _ = fitted("two_classes", FOLDER)
    np.testing.assert_array_equal(estimator.subsamples_, np.load(FOLDER / "two_classes.npz")["subsamples"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    shutil.copytree(FOLDER / "data-directory", folder / "data")
    with server_in(folder) as running:
        yield running


@pytest.mark.parametrize("kind", SERVICE["records"])
def test_every_record_is_listed_as_it_was(server, kind):
    found = {record.get("id") or record["name"]: record for record in server.client.records(kind)}
    ended = [record for record in SERVICE["records"][kind] if record.get("state") not in ("queued", "running")]
    assert ended
    for record in ended:
        assert_includes(found[record.get("id") or record["name"]], record)


def test_the_alias_and_the_data_set_answer_as_they_did(server):
    client, table = server.client, SERVICE["request"]["dataset_id"]
    assert_includes(client.predict("grades", FOLDER / "table.csv"), SERVICE["prediction"])
    assert_includes(client.evaluate("grades", table), SERVICE["evaluation"])
    assert_includes(client.sample(table, rows=5), SERVICE["sample"])


def test_the_idempotency_key_still_names_its_job(server):
    key = {"Idempotency-Key": IDEMPOTENCY_KEY}
    assert ok(server.http.post("/v1/jobs", json=SERVICE["request"], headers=key), 202)["id"] == SERVICE["jobs"]["first"]
    other = SERVICE["request"] | {"test_fraction": 0.1}
    assert "different job" in refusal(server.http.post("/v1/jobs", json=other, headers=key), 422)


def test_unfinished_jobs_end_and_one_goes_on_from_its_checkpoint(server):
    whole, resumed, queued = (server.client.wait(SERVICE["jobs"][name]) for name in ("whole", "resumed", "queued"))
    assert resumed["state"] == queued["state"] == "succeeded"
    assert queued["report"]["out_of_bag"]["accuracy"] > 0.6
    assert resumed["report"]["dual_objective"] == pytest.approx(whole["report"]["dual_objective"], rel=1e-6)
    assert resumed["report"]["refinement"][0]["gap"] < whole["report"]["refinement"][0]["gap"] / 4


def test_a_pickle_gets_the_default_of_a_parameter_that_it_lacks():
    estimator = pickle.loads((FOLDER / "regression.pickle").read_bytes())
    del estimator.pair_selection
    assert pickle.loads(pickle.dumps(estimator)).get_params()["pair_selection"] == "second_order"
