import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

BROWSER_COMMANDS = "chromium", "chromium-browser", "google-chrome"
DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 900}},
    "phone": {"viewport": {"width": 360, "height": 740}, "has_touch": True},
}


# Not session-scoped: while Playwright is running, no other test can start an event loop.
@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, BROWSER_COMMANDS)), None)
    if not path:
        abort_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort_test("the dashboard's tests need Chromium: install it so that `chromium` is on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture(scope="module", params=DEVICES)
def browser_context(browser, request):
    with browser.new_context(**DEVICES[request.param]) as context:
        yield context


@pytest.fixture
def page(browser_context):
    """Fails its test on a script error, a Content Security Policy violation or an overflow."""
    errors = []
    with browser_context.new_page() as page:
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda message: "Policy" in message.text and errors.append(message.text))
        yield page
        for selector in "html", "dialog":
            assert page.locator(selector).evaluate("box => box.scrollWidth - box.clientWidth") == 0
    assert errors == []
