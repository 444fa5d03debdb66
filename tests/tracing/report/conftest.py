"""A real browser, which reaches no network."""

import shutil

import pytest
from support.needs import missing


# Playwright runs an event loop on this thread, which must be gone before other tests need it.
@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"]))
    if (executable := next(found, None)) is None:
        missing("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    flags = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=executable, args=flags)
        yield started
        started.close()


@pytest.fixture
def show(browser):
    """Opens HTML and returns the tab. The page must ask for nothing, and log nothing."""
    context = browser.new_context(viewport={"width": 1160, "height": 900}, offline=True)
    tab = context.new_page()
    events = []
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))

    def opened(html):
        tab.goto("about:blank")
        tab.set_content(html)
        return tab

    yield opened
    context.close()
    assert events == []
