"""The web page with tables of ids, categories, dates and blanks."""

import re

import numpy as np
import pandas as pd
import pytest

from kmdr_service.formats.options import ColumnOptions
from tests.support.browsers import button, card, drop, expect, field, shown_id
from tests.support.made_tables import as_csv, graded_customers
from tests.support.page_steps import download, predict, run_curl, train, turn_auto_off
from tests.support.servers import blobs, csv, refusal

pytest_plugins = ["tests.support.servers", "tests.support.browsers"]


def line_of(region, name):
    return region.get_by_role("row").filter(has=region.page.get_by_role("cell", name=name, exact=True)).locator("td")


def test_a_table_trains_as_it_is_and_takes_a_row_with_blanks(page, server):
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(server.url)
    drop(page, "customers.csv", as_csv(graded_customers(300)))
    understood = card(page, "Columns")
    expect(line_of(understood, "age")).to_have_text(["age", re.compile("^Number"), "43", "18 to 79"])
    expect(line_of(understood, "town")).to_contain_text(["Category (found)", "5 values: Graz, Lima"])
    expect(line_of(understood, "joined")).to_contain_text(["Date (found)", re.compile(r"2020-01-\d\d to 2022-06-\d\d")])
    expect(line_of(understood, "ticket")).to_contain_text(["Identifier (found)"])

    turn_auto_off(page)
    scaling = page.get_by_label("Scaling", exact=True)
    expect(scaling).to_have_value("numeric")
    scaling.select_option("rank")
    job = train(page, server)
    assert job["params"]["scaling"] == "rank"
    for column in job["report"]["columns"]:
        expect(line_of(card(page, "Columns"), column["name"])).to_have_text([str(it) for it in column.values()])
    assert page.evaluate("document.documentElement.scrollWidth") == 360

    page.get_by_label("town", exact=True).select_option("Oslo")
    shown = predict(page, {"age": "", "income": "$90,000.00", "member": 1, "joined": "14 Mar 2021"})
    expected = server.client.predict(job["model_id"], [[None, 90_000, 1, "Oslo", "2021-03-14"]])
    assert run_curl(page) == expected and [shown] == expected["predictions"]
    expect(card(page, "Try a row")).to_contain_text("1 blank cell was filled")
    page.get_by_label("town", exact=True).select_option("")
    predict(page, {"age": 30, "joined": ""})
    assert run_curl(page) == server.client.predict(job["model_id"], [[30, 90_000, 1, None, None]])


def test_a_wide_tables_row_is_one_line_with_nulls_and_text(page, server):
    rows = graded_customers(100).assign(age=lambda frame: frame.age.where(frame.index > 50))
    wide = pd.DataFrame({f"x{number}": np.arange(100) % (number + 3) for number in range(200)})
    rows = pd.concat([rows.drop(columns="grade"), wide, rows.grade], axis=1)
    model = server.train(server.upload(as_csv(rows)))["model_id"]
    page.goto(f"{server.url}/#/models/{model}")
    expect(page.get_by_label("Values", exact=True)).to_have_value(re.compile('^null, .*"20'))
    predict(page, {})
    assert run_curl(page)["scores"] == pytest.approx(server.client.predict(model, rows[:1])["scores"], abs=1e-5)


def test_the_boundary_leaves_out_rows_with_a_blank(page, server):
    X, y = blobs(100)
    X[:10, 0] = np.nan
    page.goto(f"{server.url}/#/models/{server.train(server.upload(csv('a,b,y', *X.T, y)))['model_id']}")
    expect(card(page, "Decision boundary").locator("circle")).to_have_count(90)


def test_a_refusal_is_shown_whole_and_its_options_settle_it(page, server):
    rows = [[f"{row}.5", f"0{row % 9 + 1}/03/2021", row % 2] for row in range(40)]
    rows[3][0] = "12o.5"
    content = as_csv(pd.DataFrame(rows, columns=["size", "day", "y"]))
    detail = refusal(server.http.post("/v1/datasets", content=content), 422)
    page.goto(server.url)
    drop(page, "things.csv", content)
    shown = page.get_by_role("alert").inner_text()
    assert len(shown.splitlines()) == len(detail.splitlines()) and "set the column's kind to Number" in shown
    assert "`day_first`" in detail and "Day first" in shown and not re.search("[`_]", shown)
    offered = page.locator("label, select[aria-label='Kind of day'] option:not([value=''])").all_text_contents()
    assert len(offered) == len({*ColumnOptions.model_fields} - {"no_label"}) and all(it[0].isupper() for it in offered)
    field(page, "Kind of size").select_option("Number")
    field(page, "Day first").select_option("No")
    button(page, "Read again").click()
    assert server.client.dataset(shown_id(page, "datasets"))["options"] == {"numeric": ["size"], "day_first": False}


def test_a_prediction_job_is_started_listed_and_downloaded(page, server, customer_model):
    dataset = server.upload(as_csv(graded_customers(70, seed=3)), filename="new.csv")
    page.goto(f"{server.url}/#/models/{customer_model}")
    page.get_by_label("Data set", exact=True).select_option(dataset["id"])
    button(page, "Predict its rows").click()
    job = shown_id(page, "jobs")
    expect(card(page, "Predictions")).to_contain_text("ticket, prediction, probability_high")
    expect(page.get_by_text("10 blank cells were filled")).to_be_visible()
    assert download(page, "CSV").read_bytes() == server.http.get(f"/v1/jobs/{job}/result").content
    assert len(pd.read_parquet(download(page, "Parquet"))) == 70

    page.get_by_role("link", name="Jobs").click()
    expect(page.get_by_role("row").filter(has_text=job)).to_have_text(re.compile("new.csv.*Prediction.*Succeeded"))
