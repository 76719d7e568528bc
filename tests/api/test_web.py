"""The web page, in a real browser against a real server."""

import re
import tomllib
from pathlib import Path

import numpy as np
import pytest

from kmdr_service.api.app import WEB_FOLDER
from kmdr_service.examples.gallery import GALLERY
from kmdr_service.formats.models.files import read_model
from tests.support.browsers import button, card, drop, expect, field, fill_in, shown_id
from tests.support.page_steps import QUICK, confirming, download, pet_file, predict, run_curl, train, turn_auto_off
from tests.support.processes import ROOT, wait_until
from tests.support.servers import blobs, csv, npz

pytest_plugins = ["tests.support.servers", "tests.support.browsers"]

MARKUP = "<img src=x onerror=alert(1)>"
PLOT = "svg[role=img]"


@pytest.fixture(scope="module")
def noise(server):
    """Random labels, on which a large C keeps the solver busy."""
    random = np.random.default_rng(0)
    return server.upload(npz(random.normal(size=(20_000, 8)), random.integers(2, size=20_000)), filename="noise.npz")


@pytest.fixture
def start_long_job(server, noise):
    jobs = []

    def start(**params):
        jobs.append(server.client.submit(noise["id"], params={"C": 1000, "subsamples_per_task": 1} | params)["id"])
        return jobs[-1]

    yield start
    for job in jobs:
        server.client.cancel(job)


def test_a_dropped_file_leads_to_a_prediction(page, server):
    page.goto(server.url)
    drop(page, "pets.csv", pet_file())
    understood = card(page, "What was understood")
    for text in ("600", "pet, with 2 different values", "cat", "dog"):
        expect(understood.get_by_text(text, exact=True)).to_be_visible()

    job = train(page, server, QUICK | {"C": 4})
    assert (job["params"]["C"], job["params"]["n_subsamples"], job["test_fraction"]) == (4, 8, 0.2)
    report = job["report"]
    expect(card(page, "Accuracy against k").locator("circle")).to_have_count(len(report["out_of_bag"]["curve"]))
    cells = [str(rows) for line in report["test"]["confusion_matrix"] for rows in line]
    expect(card(page, "Confusion matrix").locator("td")).to_have_text(cells)
    expect(card(page, "ROC curve").locator(PLOT)).to_be_visible()

    assert predict(page, {"x1": 2, "x2": 0}) == "cat"
    assert predict(page, {"x1": -2, "x2": 0.5}) == "dog"
    assert run_curl(page) == server.client.predict(job["model_id"], [[-2, 0.5]])
    assert read_model(download(page, "KMDR")).classes.tolist() == ["cat", "dog"]

    fill_in(page, {"x1": "two"})
    button(page, "Predict").click()
    expect(page.get_by_role("alert")).to_contain_text("two")

    page.get_by_role("link", name="Change and train again").click()
    expect(page.get_by_label("C", exact=True)).to_have_value("4")


def test_the_boundary_lies_under_the_rows_of_its_classes(page, server):
    X, y = blobs(300, classes=3, spread=0.3)
    for labels in (y, y == 1):  # neither is symmetric, so a flipped picture would show
        job = server.train(server.upload(npz(X, labels)))
        page.goto(f"{server.url}/#/models/{job['model_id']}")
        expect(page.get_by_text(job["model_id"]).first).to_be_visible()
        agreement = page.locator("svg image").evaluate("""async (region) => {
            const picture = Object.assign(new Image(), { src: region.href.baseVal });
            await picture.decode();
            const [svg, box] = [region.ownerSVGElement, region.getBBox()];
            const canvas = new OffscreenCanvas(svg.clientWidth, svg.clientHeight).getContext("2d");
            canvas.drawImage(picture, box.x, box.y, box.width, box.height);
            return [...svg.querySelectorAll("circle")].map((dot) => {
                const under = canvas.getImageData(dot.cx.baseVal.value, dot.cy.baseVal.value, 1, 1).data;
                return dot.getAttribute("fill").match(/\\d+/g).every((value, i) => Math.abs(value - under[i]) < 12);
            });
        }""")
        assert len(agreement) == 300 and np.mean(agreement) > 0.98


@pytest.mark.parametrize(
    ("name", "plots", "tables"),
    [
        ("rings", ["Decision boundary", "Accuracy against k", "ROC curve"], ["Confusion matrix"]),
        ("checkerboard", ["Decision boundary", "Duality gap against time", "ROC curve"], ["Confusion matrix"]),
        ("spirals", ["Decision boundary", "Accuracy against k"], ["Search", "Confusion matrix", "By class"]),
        ("waves", ["Predicted surface", "RMSE against k", "Residuals"], []),
        ("clouds", ["Decision boundary", "Share flagged against k"], []),
    ],
)
def test_an_example_trains_well_and_fits_a_phone(page, server, name, plots, tables):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(server.url)
    page.get_by_role("button", name=GALLERY[name].title).click()
    job = train(page, server, {})
    assert job["task"] == GALLERY[name].plan.task
    test = job["report"]["test"]
    assert abs(test["flagged"] - 0.05) < 0.04 if name == "clouds" else test.get("accuracy", test.get("r2")) > 0.93
    for title in plots:
        expect(card(page, title).locator(PLOT)).to_be_visible()
    for title in tables:
        expect(card(page, title).get_by_role("table")).to_be_visible()
    if search := job["report"].get("search"):
        expect(card(page, "Search").locator("td")).to_have_text([f"{it['score']:.1%}" for it in search["results"]])
        expect(page.locator("td.best")).to_have_text(f"{search['best']['score']:.1%}")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_job_is_watched_live_and_cancelled(page, server, start_long_job):
    job = start_long_job(n_subsamples=20_000, subsample_size=256)
    page.route("**/events", lambda route: route.abort())
    page.goto(f"{server.url}/#/jobs/{job}")
    expect(page.get_by_text("connection to the server is lost")).to_be_visible()
    page.unroute("**/events")
    expect(card(page, "Accuracy against k").locator("circle").nth(1)).to_be_visible()
    expect(page.get_by_text("Solving sub-samples")).to_be_visible()
    expect(page.get_by_text("connection to the server is lost")).to_be_hidden()
    assert "noise.npz" in confirming(page, button(page, "Cancel the job"))
    expect(page.get_by_text("This job was cancelled")).to_be_visible()
    assert server.client.job(job)["state"] == "cancelled"


def test_a_refinement_shows_its_gap_live_and_is_cancelled_from_the_list(page, server, start_long_job):
    job = start_long_job(refine=True, C=1e6)
    page.goto(f"{server.url}/#/jobs/{job}")
    expect(card(page, "Duality gap against time").locator(PLOT)).to_be_visible()
    page.get_by_role("link", name="Jobs").click()
    confirming(page, button(page, f"Cancel noise.npz, {job}"))
    expect(page.get_by_role("row").filter(has_text=job)).to_contain_text("Cancelled")
    assert server.client.job(job)["state"] == "cancelled"


def test_the_dashboard_names_the_tasks_of_a_running_job(page, server, start_long_job):
    job = start_long_job(n_subsamples=200, subsample_size=8_192, C=1e5)
    page.goto(f"{server.url}/#/jobs/{job}")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name="Dask dashboard").click()
    dashboard = opened.value
    dashboard.locator("canvas").first.wait_for()
    # Bokeh paints on a canvas, so the names are read from the data of its progress bars.
    read_names = """() => [...Bokeh.documents[0].all_models]
        .flatMap((model) => (model.data?.["show-name"] ? [...model.data["show-name"]] : []))"""
    wait_until(lambda: {"sample", "solve", "mean"} <= set(dashboard.evaluate(read_names)), 60)
    assert server.client.job(job)["state"] == "running"


def test_a_bad_parameter_is_named_and_focused(page, server, pets):
    page.goto(f"{server.url}/#/datasets/{pets['id']}")
    expect(page.get_by_label("Auto", exact=True)).to_be_checked()
    turn_auto_off(page)
    fill_in(page, {"C": "-1"})
    button(page, "Start training").click()
    expect(page.get_by_role("alert")).to_contain_text(re.compile("^C: "))
    expect(page.get_by_label("C", exact=True)).to_be_focused()


def test_markup_in_names_stays_text(page, server):
    def shows_only_text(locator):
        expect(locator).to_contain_text(MARKUP)
        assert page.locator("main img").count() == 0

    label, value = f"{MARKUP} it's $(false)", f"{MARKUP} '; false #"
    X, y = blobs(200)
    header = f"{MARKUP}1,constructor,{MARKUP}2"
    page.goto(server.url)
    drop(page, f"{MARKUP}.csv", csv(header, X[:, 0], np.array([value, f"{MARKUP}3"])[y], np.array([label, "other"])[y]))
    shows_only_text(card(page, "What was understood"))
    page.get_by_text("How to read the file").click()
    field(page, "Strict").check()
    button(page, "Read again").click()
    shows_only_text(page.get_by_role("alert"))
    field(page, "Strict").uncheck()
    field(page, "Kind of constructor").select_option("Category")
    button(page, "Read again").click()
    expect(field(page, "Strict")).to_be_hidden()
    shows_only_text(card(page, "Columns"))
    expect(page.get_by_role("heading", level=1)).to_have_text(f"{MARKUP}.csv")

    job = train(page, server, QUICK | {"Name": MARKUP, "Tags": f'{MARKUP}, "a, b"'})
    assert (job["name"], job["tags"]) == (MARKUP, [MARKUP, "a, b"])
    for title in ("Confusion matrix", "Try a row", "Columns"):
        shows_only_text(card(page, title))
    page.get_by_label("constructor", exact=True).select_option(value)
    assert predict(page, {f"{MARKUP}1": 2}) == label
    assert run_curl(page) == server.client.predict(job["model_id"], [[2, value]])
    for section, record in (("Data", job["dataset_id"]), ("Jobs", job["id"]), ("Models", job["model_id"])):
        page.get_by_role("link", name=section, exact=True).click()
        shows_only_text(page.get_by_role("row").filter(has_text=record))
    page.get_by_role("link", name=MARKUP, exact=True).last.click()
    shows_only_text(page.get_by_role("link", name="Remove the filter"))
    expect(page.locator("tbody tr")).to_have_count(1)

    plane = server.train(server.upload(csv(header, *X.T, np.array([label, "other"])[y])))
    page.goto(f"{server.url}/#/models/{plane['model_id']}")
    for part in (PLOT, ".legend"):
        shows_only_text(card(page, "Decision boundary").locator(part))


def test_a_wide_model_takes_a_row_as_one_line_and_keeps_long_labels(page, server):
    X = np.random.default_rng(0).normal(size=(200, 30))
    labels = 2**60 + np.arange(200) % 2  # the same number as doubles
    X[labels % 2 == 1] += 3
    page.goto(f"{server.url}/#/models/{server.train(server.upload(npz(X, labels)))['model_id']}")
    assert predict(page, {"Values": " ".join(["3"] * 30)}) == str(2**60 + 1)


def test_a_model_is_imported_evaluated_and_deleted(page, server, pets, pet_model, tmp_path):
    server.client.download(pet_model, tmp_path / "pets.kmdr")
    page.goto(f"{server.url}/#/models")
    page.locator("input[type=file]").set_input_files(tmp_path / "pets.kmdr")
    model = shown_id(page, "models")
    test = server.upload(pet_file())
    page.reload()
    page.get_by_label("Data set", exact=True).select_option(test["id"])
    button(page, "Evaluate").click()
    expect(card(page, "Score on a data set")).to_contain_text(f"{server.client.evaluate(model, test['id'])['auc']:.4f}")
    expect(card(page, "Confusion matrix")).to_contain_text("600 rows")

    page.get_by_role("link", name="Models").click()
    assert "pets.kmdr" in confirming(page, button(page, f"Delete pets.kmdr, {model}"))
    expect(button(page, f"Delete pets.kmdr, {model}")).to_be_hidden()
    page.go_back()
    expect(page.get_by_role("alert")).to_have_text(f"There is no model '{model}'; it may have been deleted")


def test_the_package_takes_in_every_file_of_the_page():
    patterns = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["package-data"]["*"]
    packaged = {file for pattern in patterns for file in WEB_FOLDER.parent.glob(pattern)}
    assert WEB_FOLDER / "index.html" in packaged >= set(filter(Path.is_file, WEB_FOLDER.rglob("*")))
