"""What a user does on the web page, for its tests."""

import json
import subprocess
from pathlib import Path

import numpy as np

from tests.support.browsers import button, card, expect, fill_in, shown_id
from tests.support.processes import clean_environment
from tests.support.servers import blobs, csv

QUICK = {"Sub-samples, k": 8, "Rows in each, m": 64}


def pet_file():
    X, y = blobs(600)
    return csv("x1,x2,pet", *X.T.round(3), np.array(["cat", "dog"])[y])


def choose(page, name, content, within=None):
    """Gives a file to the first file chooser of the page, or of the card `within`."""
    file = {"name": name, "mimeType": "text/csv", "buffer": content}
    (within or page).locator("input[type=file]").first.set_input_files(file)


def row_of(page, text):
    return page.get_by_role("row").filter(has_text=text)


def confirming(page, control):
    """Clicks, says yes, and returns the question."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept()))
    control.click()
    return asked[0]


def overflow(page):
    return page.evaluate("document.documentElement.scrollWidth - innerWidth")


def turn_auto_off(page):
    page.get_by_label("Auto", exact=True).uncheck()


def train(page, server, values=QUICK):
    """From a data set's view to the record of the finished job."""
    if values:
        turn_auto_off(page)
    fill_in(page, values)
    button(page, "Start training").click()
    job = server.client.wait(shown_id(page, "jobs"))
    assert job["state"] == "succeeded", job["error"]
    expect(page.get_by_text("Succeeded")).to_be_visible()
    return job


def predict(page, values):
    fill_in(card(page, "Try a row"), values)
    button(page, "Predict").click()
    return page.locator(".answer strong").inner_text()


def run_curl(page, **variables):
    command = card(page, "The same with curl").locator("pre").inner_text()
    answer = subprocess.run(command, shell=True, capture_output=True, check=True, env=clean_environment(**variables))
    return json.loads(answer.stdout)


def download(page, title):
    with page.expect_download() as started:
        button(page, title).click()
    return Path(started.value.path())
