"""Chromium for the web page's tests. Loaded as a plugin. PYTEST_DONT_REWRITE"""

import os
import shutil
from urllib.parse import urlsplit

import pytest

PATIENCE_MS = 120_000  # a first job may compile the solver
_FLAGS = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-gpu", "--disable-software-rasterizer"]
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


def field(page, label):
    return page.get_by_label(label, exact=True).filter(visible=True)


def drop(page, name, content):
    page.locator(".drop").wait_for()
    page.evaluate(_DROP, [name, content.decode()])


def fill_in(page, values):
    for label, value in values.items():
        field(page, label).fill(str(value))


def shown_id(page, section):
    """The id in the page's address, once that names a record of this section."""
    page.wait_for_url(f"**/#/{section}/*")
    return page.url.rpartition("/")[2].partition("?")[0]


@pytest.fixture(scope="module")
def tab():
    """One for all tests, because opening another costs seconds."""
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        context = playwright.chromium.launch(executable_path=chromium, args=_FLAGS).new_context()
        context.set_default_timeout(PATIENCE_MS)
        yield context.new_page()


@pytest.fixture
def page(tab):
    """A blank page. The test fails if its script throws, breaks its own content policy or calls another host."""
    faults = []

    def check_host(request):
        if urlsplit(request.url).hostname not in (None, "127.0.0.1"):
            faults.append(request.url)

    def check_message(message):
        # The browser also logs each refusal by the API, which some tests ask for.
        if message.type == "error" and "Failed to load resource" not in message.text:
            faults.append(message.text)

    listeners = {"pageerror": lambda error: faults.append(error), "console": check_message, "request": check_host}
    for listener in listeners.items():
        tab.on(*listener)
    tab.set_viewport_size({"width": 1200, "height": 800})
    yield tab
    for listener in listeners.items():
        tab.remove_listener(*listener)
    tab.unroute_all()
    tab.goto("about:blank")
    for other in set(tab.context.pages) - {tab}:
        other.close()
    assert not faults, faults
