"""The web page from a dropped table to a scored file, and what can go wrong on the way."""

import dataclasses
import os

import numpy as np
import pandas as pd

from kmdr_service.formats.models.files import read_model, save_model
from kmdr_service.solver.certificate import StopReason
from tests.support.browsers import button, card, drop, expect, field, shown_id
from tests.support.made_tables import as_csv, graded_customers
from tests.support.page_steps import QUICK, choose, download, pet_file, predict, run_curl, train
from tests.support.processes import wait_until
from tests.support.servers import blobs, csv

pytest_plugins = ["tests.support.servers", "tests.support.browsers"]


def test_one_button_leads_from_a_table_to_a_threshold_and_a_scored_file(page, server):
    frame = graded_customers(300).assign(visits=np.arange(300) % 7)  # so the last column is not the label
    page.goto(server.url)
    drop(page, "the path.csv", as_csv(frame))
    field(page, "Label").select_option("grade")
    field(page, "Kind of member").select_option("Category")
    field(page, "Kind of visits").select_option("Left out")
    job = train(page, server, {})
    [dataset] = server.client.records("datasets", q="the path.csv")  # the first reading is gone
    assert dataset["options"] == {"label": "grade", "categorical": ["member"], "drop": ["visits"]}
    assert (job["task"], job["params"]["auto"], job["dataset_id"]) == ("classification", True, dataset["id"])

    threshold = card(page, "Threshold")
    threshold.get_by_role("slider").press("PageUp")
    expect(threshold).to_contain_text("Predict low from a probability of 60%")
    shown = threshold.inner_text()
    button(page, "Save a copy with this threshold").click()
    copy = server.client.model(shown_id(page, "models"))
    scores = copy["report"]["auto"]["scores"]
    (_, mistaken), (missed, found) = scores["confusion_matrix"]
    assert copy["threshold"] == 0.6 and f"Finds {found} of {found + missed}, with {mistaken} false" in shown
    assert all(f"{scores[name]:.1%}" in shown for name in ("precision", "recall", "accuracy"))

    new = graded_customers(20, seed=1).drop(columns="grade")
    expect(page.get_by_role("heading", level=1)).to_have_text("the path.csv at 0.6")
    drop(page, "new.csv", new.to_csv(index=False, sep=";", decimal=",").encode())
    expect(card(page, "Score a file")).to_contain_text("3 blank cells were filled")
    expect(card(page, "Score a file").locator("td:first-child")).to_have_text(list(new.ticket[:5]))
    table = pd.read_csv(download(page, "Download the table"))
    assert list(table.ticket) == list(new.ticket)
    assert list(table.prediction) == server.client.predict(copy["id"], new)["predictions"]

    predict(page, {"age": "41,5", "income": "1.200,50 €", "joined": "14.03.2021"})
    typed = server.client.predict(copy["id"], [[41.5, 1200.5, *frame.loc[0, ["member", "town"]], "2021-03-14"]])
    assert run_curl(page)["scores"] == typed["scores"]


def test_a_file_too_large_for_a_request_is_scored_by_a_job(page, server, pet_model):
    page.goto(f"{server.url}/#/models/{pet_model}")
    choose(page, "many.csv", b"id,x1,x2\n" + b"".join(b"r%d,2,0\n" % row for row in range(20_001)))
    shown_id(page, "jobs")
    assert pd.read_csv(download(page, "CSV")).iloc[-1].tolist() == ["r20000", "cat"]


def test_an_edited_file_is_read_again_and_a_second_file_starts_afresh(page, server, tmp_path):
    file, good = tmp_path / "edited.csv", pet_file()
    file.write_bytes(good + b"1,2,\n")
    page.goto(server.url)
    choose(page, "first.csv", good + b"1,2,\n")
    field(page, "Kind of x1").select_option("Left out")
    page.locator("input[type=file]").set_input_files(file)
    expect(card(page, "How to read the file")).to_contain_text("edited.csv")
    expect(field(page, "Kind of x1")).to_have_value("")

    field(page, "Kind of x2").select_option("Identifier")
    file.write_bytes(good)
    os.utime(file, (0, file.stat().st_mtime + 10))
    with page.expect_file_chooser() as chooser:
        button(page, "Read again").click()
    expect(page.get_by_text("edited.csv has changed")).to_be_visible()
    chooser.value.set_files(file)
    dataset = server.client.dataset(shown_id(page, "datasets"))
    assert (dataset["rows"], dataset["options"]) == (600, {"id": ["x2"]})

    page.reload()  # which loses the file; it is asked for once, however often it is then refused
    field(page, "Kind of x1").select_option("Date")
    with page.expect_file_chooser() as chooser:
        button(page, "Read again").click()
    chooser.value.set_files(file)
    expect(page.get_by_role("alert")).to_contain_text("is not a date")
    field(page, "Kind of x1").select_option("Number")
    button(page, "Read again").click()
    expect(page.locator(".heading p")).not_to_contain_text(dataset["id"])
    assert server.client.dataset(dataset["id"])["state"] == "ready"  # this tab cannot know who else uses it


def test_a_stopped_upload_is_not_stored(page, server, tmp_path):
    days = pd.date_range("1800-01-01", periods=4_000).strftime("%d %b %Y")  # which are slow to read
    (tmp_path / "stopped.csv").write_bytes(csv("day,y", days, np.arange(len(days)) % 2))
    page.goto(server.url)
    page.locator("input[type=file]").set_input_files(tmp_path / "stopped.csv")
    wait_until(lambda: len(list((server.data_dir / "incoming").iterdir())) == 2)  # the upload, and its chunks
    with server.frozen():
        button(page, "Stop").click()
    wait_until(lambda: not list((server.data_dir / "incoming").iterdir()))
    assert list(server.client.records("datasets", q="stopped.csv")) == []
    expect(page.locator("main progress, .notice")).to_have_count(0)


def test_ages_are_predicted_with_their_decimals_and_weights_and_the_form_is_remembered(page, server):
    X = blobs(300)[0]
    ages = (50 + 12 * X[:, 0]).astype(int)
    dataset = server.upload(csv("big,w,age", 1234.25 + ages, 1 + np.arange(300) % 3, ages), weight="w")
    page.goto(f"{server.url}/#/datasets/{dataset['id']}")
    expect(card(page, "Columns")).to_contain_text(f"to {1234.25 + ages.max():,}")
    job = train(page, server, QUICK | {"C": "2,5"})
    assert (job["task"], job["params"]["C"], job["params"]["random_state"]) == ("regression", 2.5, 0)
    expect(page.get_by_text("RMSE, weighted, test")).to_be_visible()
    expect(card(page, "Scores")).to_contain_text("for the test, weighted")
    page.go_back()
    expect(field(page, "C")).to_have_value("2,5")
    page.reload()
    expect(field(page, "Rows in each, m")).to_have_value("64")


def test_a_refinement_that_ran_out_of_time_is_not_called_exact(page, server, pets, tmp_path):
    model = read_model(server.client.download(server.train(pets, {"refine": True})["model_id"], tmp_path / "late.kmdr"))
    report = model.report | {"converged": False, "stop_reason": StopReason.TIME.value}
    save_model(dataclasses.replace(model, report=report), tmp_path / "late.kmdr")
    late = server.client.upload_model(tmp_path / "late.kmdr")["id"]
    page.goto(f"{server.url}/#/models/{late}")
    expect(page.locator(".stats").first).to_contain_text("Refinement, out of time")
    expect(card(page, "Training")).to_contain_text("Time limit ran out")
    page.get_by_role("link", name="Models", exact=True).click()
    expect(page.get_by_role("row").filter(has_text=late)).to_contain_text("refinement, out of time")


def test_an_export_that_cannot_hold_the_model_is_not_offered_and_an_import_keeps_its_warning(page, server, pet_model):
    page.goto(f"{server.url}/#/models/{pet_model}")
    expect(card(page, "Download")).to_contain_text("cannot hold the label 'cat'")
    expect(card(page, "Download").get_by_role("button")).to_have_text(["KMDR", "ONNX", "Report"])
    regression = "svm_type epsilon_svr\nkernel_type linear\nnr_class 2\ntotal_sv 1\nrho -0.25\nprobA 1\nSV\n1 1:1\n"
    page.goto(f"{server.url}/#/models")
    button(page, "Import a model file").wait_for()
    choose(page, "svr.model", regression.encode())
    expect(page.get_by_text("probability model is left out")).to_be_visible()
    expect(button(page, "LIBSVM")).to_be_visible()
    assert predict(page, {"Feature 1": 12_345}) == "12,345.25"
