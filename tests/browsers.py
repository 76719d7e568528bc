"""Chromium for the web page's tests. Loaded as a plugin. PYTEST_DONT_REWRITE"""

import os
import shutil
from urllib.parse import urlsplit

import pytest

PATIENCE_MS = 120_000  # a first job may compile the solver
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
_DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    for (const type of ["dragover", "drop"]) {
        document.querySelector(".drop").dispatchEvent(new DragEvent(type, { dataTransfer, bubbles: true }));
    }
}"""


def expect(locator):
    from playwright import sync_api

    sync_api.expect.set_options(timeout=PATIENCE_MS)
    return sync_api.expect(locator)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def drop(page, name, content):
    page.get_by_text("Drop a data file here").wait_for()
    page.evaluate(_DROP, [name, content.decode()])


def fill_in(page, values):
    for label, value in values.items():
        page.get_by_label(label, exact=True).fill(str(value))


def shown_id(page, section):
    """The id in the page's address, once that names a record of this section."""
    page.wait_for_url(f"**/#/{section}/*")
    return page.url.rpartition("/")[2].partition("?")[0]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=[_LOOPBACK_ONLY, "--disable-gpu", "--disable-software-rasterizer"]
        )


@pytest.fixture
def page(browser):
    """A fresh tab. The test fails if its script throws, breaks its own content policy or calls another host."""
    faults = []

    def check_host(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            faults.append(request.url)

    def check_message(message):
        # The browser also logs each refusal by the API, which some tests ask for.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    with browser.new_context(viewport={"width": 1200, "height": 800}) as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", check_message)
        page.on("request", check_host)
        yield page
    assert not faults, faults
