"""The web page's lists, comparisons and aliases, and what it says while the server is away."""

import re

import pytest

from kmdr_service.service.jobs.waiting import lack
from tests.support.browsers import button, card, expect, field, fill_in, shown_id
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.page_steps import confirming, overflow, row_of
from tests.support.servers import blobs, npz, ok

pytest_plugins = ["tests.support.servers", "tests.support.browsers"]

LONG = "Averylongnamewithoutspaces" * 9


@pytest.fixture(scope="module")
def many(server):
    """More data sets than a menu shows, the oldest first."""
    return [server.upload(b"x1,x2,pet\n2,0,cat\n-2,0,dog\n", name=f"many {n:02}", tags="many") for n in range(61)]


@pytest.fixture
def busy(server):
    """Starts jobs that do not end."""
    dataset, jobs = server.upload(npz(*blobs(3_000, spread=50))), []

    def start(name):
        params = {"n_subsamples": 60_000, "subsamples_per_task": 200, "C": 1e4}
        jobs.append(server.client.submit(dataset["id"], params=params, name=name, tags="busy")["id"])
        return jobs[-1]

    yield start
    for job in reversed(jobs):
        server.client.cancel(job)


def test_a_list_is_searched_sorted_and_paged(page, server, many):
    names = page.locator("td.name .row a:first-child")
    page.goto(f"{server.url}/#/datasets?tag=many")
    field(page, "Order").select_option("Name, A to Z")
    for first in (0, 20, 40):
        expect(names).to_have_text([f"many {n:02}" for n in range(first, first + 20)])
        page.get_by_role("link", name="Next page").click()
    expect(names).to_have_text(["many 60"])
    assert "many 60" in confirming(page, page.get_by_role("button", name="Delete"))
    expect(names).to_have_count(20)
    fill_in(page, {"Search": "nowhere"})
    expect(page.get_by_text("Nothing matches")).to_be_visible()
    fill_in(page, {"Search": "PET MANY"})
    expect(names.first).to_have_text("many 00")
    page.reload()
    expect(field(page, "Search")).to_have_value("PET MANY")


def test_a_menu_reaches_the_oldest_record(page, server, many, pet_model):
    page.goto(f"{server.url}/#/models/{pet_model}")
    section = card(page, "Score on a data set")
    expect(section).to_contain_text("The menu has the newest 50")
    section.get_by_role("searchbox").fill(many[0]["id"])
    expect(section.get_by_role("option")).to_have_text([re.compile("^many 00")])
    button(page, "Evaluate").click()
    expect(section).to_contain_text("100.0%")


def test_models_are_renamed_and_compared_on_the_same_rows_at_any_width(page, server):
    dataset = server.upload(npz(*blobs(200, spread=2)), name=LONG)
    plan = {"test_fraction": 0.2, "tags": ["twins"]}
    jobs = [server.train(dataset, {"refine": True, "random_state": seed}, **plan) for seed in (1, 2)]
    server.client.update("jobs", jobs[0]["id"], name="Typed over", tags=["twins", "old"])
    server.client.update("models", jobs[0]["model_id"], tags=["twins", "old", "its own"])
    page.goto(f"{server.url}/#/jobs/{jobs[0]['id']}")
    button(page, "Rename").click()
    page.keyboard.type("The first")
    page.keyboard.press("Tab")
    page.keyboard.type("twins, new\n")
    expect(page.get_by_role("heading", level=1)).to_have_text("The first")
    assert server.client.model(jobs[0]["model_id"])["tags"] == ["twins", "its own", "new"]
    page.goto(f"{server.url}/#/models?tag=twins")
    expect(row_of(page, "The first")).to_contain_text("rbf, C = 10")
    targets = row_of(page, "The first").locator("small a").evaluate_all("(links) => links.map((it) => it.hash)")
    assert targets == [f"#/datasets/{dataset['id']}", f"#/jobs/{jobs[0]['id']}"]
    for box in page.get_by_role("checkbox").all():
        box.check()
    page.get_by_role("link", name="Compare 2").click()
    button(page, "Compare").click()
    comparison = shown_id(page, "jobs")
    accuracies = card(page, "Scores on the same rows").locator("td:nth-child(2)")
    expect(accuracies).to_have_text([f"{jobs[1]['report']['test']['accuracy']:.1%}"] * 2)

    server.client.set_alias("a" * 64, jobs[1]["model_id"])
    views = [f"datasets/{dataset['id']}", f"jobs/{comparison}", f"models/{jobs[1]['model_id']}"]
    for view in (*views, "datasets", "jobs", "models", "aliases"):
        page.goto(f"{server.url}/#/{view}")
        page.locator("main:not([inert])").wait_for()
        name = page.locator("h1, td a").filter(has_text=LONG).first
        for width in (320, 768, 1024):
            page.set_viewport_size({"width": width, "height": 800})
            box = name.bounding_box()
            assert overflow(page) == 0 and box["x"] + box["width"] <= width, (view, width)

    server.client.delete("datasets", dataset["id"])
    page.goto(f"{server.url}/#/jobs/{jobs[1]['id']}")
    expect(page.get_by_role("heading", level=1)).to_have_text(LONG)


def test_a_refresh_moves_neither_the_row_under_the_pointer_nor_the_focus(page, server, busy):
    busy("first"), busy("second")
    aimed = busy("third")
    page.goto(f"{server.url}/#/jobs?tag=busy")
    expect(row_of(page, aimed)).to_contain_text("Waiting")
    link = row_of(page, aimed).get_by_role("link", name="busy")
    link.focus()
    button(page, f"Cancel third, {aimed}").hover()
    newer = busy("fourth")
    server.client.update("jobs", aimed, name="renamed")
    expect(row_of(page, aimed)).to_contain_text("renamed")
    expect(link).to_be_focused()
    page.once("dialog", lambda dialog: dialog.accept() if "renamed" in dialog.message else dialog.dismiss())
    page.mouse.down()
    page.mouse.up()
    expect(row_of(page, aimed)).to_contain_text("Cancelled")
    expect(row_of(page, newer)).to_contain_text("Waiting")


def test_a_running_job_without_a_worker_is_waiting(page, server, pets, pet_model):
    job = server.client.job(server.client.model(pet_model)["job_id"])
    message = lack({"state": "running", "workers": [], "error": None})
    waiting = job | {"state": "running", "message": message, "report": None, "finished_at": None}
    page.route("**/v1/jobs?*", lambda route: route.fulfill(json={"items": [waiting], "next": None}))
    page.goto(f"{server.url}/#/jobs")
    expect(row_of(page, job["id"]).locator(".badge")).to_have_text("Waiting")


def test_an_alias_is_set_followed_and_taken_back(page, server):
    old, new = (
        ok(server.http.post(f"/v1/models?name={it}", content=NARROW_LIBSVM_MODEL), 201) for it in ("old", "new")
    )
    page.goto(f"{server.url}/#/models/{old['id']}")
    page.get_by_role("link", name="Give it an alias").click()
    fill_in(page, {"Alias": "shop"})
    button(page, "Set the alias").click()
    model = row_of(page, "shop").locator("td:nth-child(2) a")
    expect(model).to_have_text("old")
    server.client.set_alias("shop", new["id"])
    expect(model).to_have_text("new")
    assert "old" in confirming(page, button(page, "Go back: shop"))
    expect(model).to_have_text("old")
    assert server.client.model("shop")["id"] == old["id"]


def test_a_frozen_server_is_told_and_its_notices_go_once_it_is_back(page, server, pet_model):
    page.goto(f"{server.url}/#/models/{pet_model}")
    expect(button(page, "ONNX")).to_be_visible()
    page.route("**/predict", lambda route: route.abort())
    with server.frozen():
        button(page, "Predict").click()
        expect(page.get_by_text("The server cannot be reached")).to_be_visible()
        expect(page.get_by_text("this page is out of date")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
