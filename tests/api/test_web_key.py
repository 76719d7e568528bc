"""The web page and Swagger UI on a server that has a key."""

import re

import pytest

from tests.support.browsers import button, expect
from tests.support.made_models import NARROW_LIBSVM_MODEL
from tests.support.page_steps import download, pet_file, run_curl
from tests.support.servers import ok, server_in

pytest_plugins = ["tests.support.servers", "tests.support.browsers"]

KEY = "a-long-enough-key-for-the-page"


@pytest.fixture(scope="module")
def server_with_key(tmp_path_factory):
    with server_in(tmp_path_factory.mktemp("with-key"), api_key=KEY) as server:
        yield server


def test_the_key_is_asked_for_and_the_keyboard_is_enough(page, server_with_key, tmp_path):
    def tab_to(locator, key="Enter"):
        locator.wait_for()
        for _ in range(40):
            page.keyboard.press("Tab")
            if locator.evaluate("(element) => element === document.activeElement"):
                return page.keyboard.press(key)
        pytest.fail(f"Tab does not reach {locator}")

    def type_key(key):
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type(key + "\n")

    server, key = server_with_key, KEY
    (tmp_path / "pets.csv").write_bytes(pet_file())
    page.goto(f"{server.url}/#/jobs")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.press("Escape")
    tab_to(button(page, "Enter the key"))
    type_key("wrong ☃")
    expect(page.get_by_text("That key is wrong")).to_be_visible()
    type_key(key)
    with page.expect_file_chooser() as chooser:
        tab_to(page.get_by_role("link", name="Drop a file"))
        tab_to(button(page, "Choose a file"))
    chooser.value.set_files(tmp_path / "pets.csv")
    tab_to(page.get_by_label("Auto", exact=True), "Space")
    tab_to(button(page, "Start training"))
    tab_to(button(page, "Predict"))
    assert [page.locator(".answer strong").inner_text()] == run_curl(page, KMDR_API_KEY=key)["predictions"]
    assert key not in page.content() + page.url
    assert download(page, "ONNX").stat().st_size

    page.get_by_role("link", name="Workers").click()
    [worker] = server.client.cluster()["workers"]
    expect(page.get_by_role("row").last).to_have_text(re.compile(f"Ready.*{worker['address']}"))
    page.evaluate("sessionStorage.clear()")  # the next refresh then asks
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.press("Escape")
    expect(page.get_by_text("This is out of date")).to_be_visible()
    button(page, "Enter the key").click()
    with page.expect_response(lambda response: response.url.endswith("/cluster") and response.ok):
        type_key(key)
    expect(page.locator(".notice")).to_have_count(0)
    button(page, "Forget the key").click()
    expect(page.get_by_label("API key")).to_be_focused()


@pytest.mark.parametrize("prefix", ["", "/behind/a/proxy"])
def test_swagger_ui_tries_a_call_with_the_key_and_stays_at_home(page, server_with_key, prefix):
    server, asked = server_with_key, []
    model = ok(server.http.post("/v1/models", content=NARROW_LIBSVM_MODEL), 201)["id"]

    def proxy(route):
        asked.append(url := route.request.url)
        if not url.startswith(f"{server.url}{prefix}/"):
            return route.abort()
        route.fulfill(response=route.fetch(url=url.replace(prefix, "", 1)))

    def execute():
        with page.expect_response(re.compile("/predict")) as answer:
            button(page, "Execute").click()
        return answer.value

    page.route("**", proxy)
    page.goto(f"{server.url}{prefix}/docs")
    paths = ok(server.http.get("/openapi.json"))["paths"]
    expect(page.locator(".opblock")).to_have_count(sum(map(len, paths.values())))
    page.locator('[data-path="/v1/models/{model_id}/predict"]').click()
    button(page, "Try it out").click()
    page.get_by_placeholder("model_id").fill(model)
    page.locator("textarea").fill('{"rows": [[1]]}')
    assert execute().status == 401

    button(page, "Authorize").click()
    page.locator(".modal-ux input").fill(KEY)
    button(page, "Apply credentials").click()
    page.locator(".close-modal").click()
    assert execute().json() == server.client.predict(model, [[1]])
    expect(page.locator(".live-responses-table")).to_contain_text('"predictions"')
    assert [url for url in asked if not url.startswith(f"{server.url}{prefix}/")] == []
