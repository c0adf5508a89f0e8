"""The status page, in headless Chromium."""

import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import api, rest

MARKUP = "<img src=x onerror=alert(1)><b>&amp;"

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
expect.set_options(timeout=60_000)


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


def test_it_draws_the_cluster_and_shows_text_as_text(processes, tiny, page):
    server = processes.expect(tiny, 2)
    origin = f"http://{server.http_address}/"
    urls, errors = [], []
    page.on("request", lambda request: urls.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.goto(origin)
    expect(page.locator("#state")).to_have_text("waiting")
    for name in (MARKUP, "second"):
        processes.join(server.address, name)
    expect(page.locator("#state")).to_have_text("serving")
    expect(page.locator(".worker .name")).to_have_text([w.name for w in server.status().workers])
    expect(page.locator("#layers div").last).to_contain_text("–6")

    load = server.stream(api.request("a", 30000))
    expect(page.locator("#running")).to_have_text("1")
    expect(page.locator(".worker .busy").first).not_to_have_text("0%")
    load.cancel()

    def script_the_reply(route):
        body = route.request.post_data_json
        assert body["messages"] == rest.user(MARKUP)
        route.continue_(post_data=json.dumps(body | rest.script(MARKUP + "\n🧵")))

    page.route("**/v1/chat/completions", script_the_reply)
    page.get_by_label("Prompt").fill(MARKUP)
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#outcome")).to_contain_text(f"{len(MARKUP) + 6} tokens")
    assert page.locator("#reply").text_content() == MARKUP + "\n🧵"
    assert page.locator("img, b").count() == 0

    page.locator("#raw").check()
    page.get_by_label("Prompt").fill("z " * 20000)
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#outcome")).to_contain_text("but the context holds")

    server.process.kill()
    expect(page.locator("#state")).to_have_text("unreachable")
    assert errors == []
    assert all(url.startswith(origin) for url in urls)
