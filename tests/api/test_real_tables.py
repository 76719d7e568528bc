"""A table trains as it is, and a disturbed copy gets the same predictions from REST, the command line and Python."""

import numpy as np
import pandas as pd
import pytest

from kmdr_service import KMDRClassifier, KMDRRegressor
from kmdr_service.cli import main
from tests.support.made_tables import customers

pytest_plugins = ["tests.support.servers"]
pytestmark = pytest.mark.filterwarnings("ignore:.*(scaling|almost never predicted|blank cells)")

PUBLIC = {
    "ames": "regression",
    "churn": "classification",
    "credit": "classification",
    "diamonds": "regression",
    "hotel": "regression",
    "hpc": "classification",
}
SCORED_ROWS = 1_000


def disturbed(path, categories):
    """Rows of the file without the label: columns shuffled, a tenth of the cells blank, new categories, and ids."""
    generator = np.random.default_rng(0)
    cells = pd.read_csv(path, dtype=str, keep_default_na=False, nrows=SCORED_ROWS).iloc[:, :-1]
    for name in categories:
        cells.loc[generator.random(len(cells)) < 0.05, name] = "never seen"
    cells = cells.mask(generator.random(cells.shape) < 0.1, "")
    cells["row_id"] = [f"{row:05}" for row in range(len(cells))]
    return cells[generator.permutation(cells.columns)]


def predictions_by_every_way(server, path, task, scaling, folder):
    """Each way trains its own model on the CPU. The service draws the seed, and the others are given that."""
    client, new = server.client, folder / "new.csv"
    dataset = client.upload(path)
    job = client.wait(client.submit(dataset["id"], task, {"scaling": scaling} if scaling else {})["id"])
    assert job["state"] == "succeeded", job["error"]
    model, seed = job["model_id"], job["params"]["random_state"]
    rows = disturbed(path, dataset["categories"])
    rows.to_csv(new, index=False)

    scoring = client.wait(client.submit_prediction(model, client.upload(new, no_label=True)["id"], ["row_id"])["id"])
    assert scoring["state"] == "succeeded", scoring["error"]
    client.download_result(scoring["id"], folder / "job.csv")
    options = ["--device=cpu", f"--task={task}", f"--seed={seed}", *([f"--scaling={scaling}"] if scaling else [])]
    assert main(["train", str(path), *options, "-o", str(folder / "m.kmdr")]) == 0
    assert (
        main(
            [
                "predict",
                str(folder / "m.kmdr"),
                str(new),
                "--device=cpu",
                "--output=table",
                "-o",
                str(folder / "cli.csv"),
            ]
        )
        == 0
    )
    tables = {way: pd.read_csv(folder / f"{way}.csv", dtype={"row_id": str}) for way in ("job", "cli")}
    assert all(table.row_id.tolist() == rows.row_id.tolist() for table in tables.values())

    frame = pd.read_csv(new)
    answers = {"file": client.predict(model, new), "json": client.predict(model, frame)}
    [warning] = scoring["report"]["warnings"]
    assert "blank cells were filled" in warning and "never saw" in warning
    assert all(answer["warnings"] == [warning] for answer in answers.values())

    training = pd.read_csv(path)
    estimator = (KMDRRegressor if task == "regression" else KMDRClassifier)(
        random_state=seed, scaling=scaling, device="cpu"
    )
    estimator.fit(training.iloc[:, :-1], training.iloc[:, -1])
    with pytest.warns(UserWarning, match="blank cells were filled"):
        found = {"python": estimator.predict(frame).tolist()}
    found |= {way: table.prediction.tolist() for way, table in tables.items()}
    return found | {way: answer["predictions"] for way, answer in answers.items()}


def assert_all_agree(found, task):
    expected = found["job"]
    if task == "regression":
        expected = pytest.approx(expected, rel=1e-5, abs=1e-5)
    assert [way for way, predictions in found.items() if predictions != expected] == []


@pytest.mark.parametrize(
    ("task", "scaling"), [("regression", None), ("regression", "rank"), ("classification", "numeric")]
)
def test_a_made_table_is_scored_alike_by_every_way(server, tmp_path, task, scaling):
    frame, target = customers(400)
    frame["target"] = target if task == "regression" else np.where(target > np.median(target), "high", "low")
    frame.to_csv(tmp_path / "customers.csv", index=False)
    found = predictions_by_every_way(server, tmp_path / "customers.csv", task, scaling, tmp_path)
    assert len(found["job"]) == 400 and len(set(found["job"])) > 1
    assert_all_agree(found, task)


@pytest.mark.parametrize("scaling", [None, "numeric"])  # unscaled, some of these models predict one class only
@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_table_is_scored_alike_by_every_way(server, public_data, tmp_path, name, scaling):
    path = public_data / "tables" / f"{name}.csv.gz"
    if not path.exists():
        pytest.skip(f"no {path.name} among the public data sets")
    assert_all_agree(predictions_by_every_way(server, path, PUBLIC[name], scaling, tmp_path), PUBLIC[name])
