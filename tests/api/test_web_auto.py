"""The web page with `auto`, a positive class and a threshold."""

from tests.support.browsers import card, expect, field, fill_in
from tests.support.page_steps import QUICK, train, turn_auto_off
from tests.support.servers import blobs, npz

pytest_plugins = ["tests.support.servers", "tests.support.browsers"]


def test_auto_hides_what_it_chooses_and_reports_beside_the_trivial_model(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(server.url)
    page.get_by_role("button", name="Customers").click()
    expect(page.get_by_label("Auto", exact=True)).to_be_checked()
    expect(page.get_by_label("C", exact=True)).to_be_hidden()
    page.get_by_text("More parameters").click()
    fill_in(page, {"Threshold": "f1"})
    job = train(page, server, {})
    assert job["params"].items() >= {"auto": True, "positive_label": "left", "threshold": "f1"}.items()
    assert not {"C", "kernel", "scaling", "refine", "probability"} & job["params"].keys()
    assert (job["search"], job["test_fraction"]) == (None, None)

    report = job["report"]
    accuracies = [f"{scores['accuracy']:.1%}" for scores in (report["auto"]["scores"], report["baseline"])]
    expect(card(page, "Scores").locator("tbody tr").first.locator("td")).to_have_text(["Accuracy", *accuracies])
    expect(card(page, "Which columns matter").locator("td:first-child")).to_have_text(list(report["importances"]))
    for title in ("ROC curve", "Precision-recall curve"):
        expect(card(page, title)).to_contain_text("Positive class: left")
        expect(card(page, title).locator("svg[role=img]")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_role("link", name="Change and train again").click()
    turn_auto_off(page)
    expect(field(page, "Scaling")).to_have_value("numeric")
    expect(field(page, "Test fraction")).to_have_value("0.2")


def test_the_boundary_draws_a_row_whose_label_the_model_lacks(page, server):
    X, y = blobs(100)
    job = server.train(server.upload(npz(X, y)))
    sample = {"rows": X.tolist(), "labels": [7, *y[1:].tolist()]}
    page.route("**/sample", lambda route: route.fulfill(json=sample))
    page.goto(f"{server.url}/#/models/{job['model_id']}")
    expect(card(page, "Decision boundary").locator("circle")).to_have_count(100)


def test_a_refit_shows_what_each_size_scores(page, server, pets):
    page.goto(f"{server.url}/#/datasets/{pets['id']}")
    page.get_by_text("More parameters").click()
    job = train(page, server, QUICK | {"Most support vectors": 8, "Test fraction": ""})
    sizes = job["report"]["refit"]["scores"]
    cells = [text for it in sizes for text in ("Refit", str(it["vectors"]), f"{it['score']:.1%}")]
    expect(card(page, "What more vectors buy").locator("td")).to_have_text(cells)
    expect(page.locator(".stats").first).to_contain_text(f"Accuracy, held out{cells[-1]}MethodRefit")
