import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import streamlabel as sl
from tests.report.pages import Report


# Not for the whole session: while Playwright is open, no other event loop can run in this thread.
@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("STREAMLABEL_TEST_CHROMIUM") or shutil.which("chromium")
    if not program:
        pytest.skip("install chromium, or name it in STREAMLABEL_TEST_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_page(browser):
    """Opens a report. The test fails if it logs an error or asks for anything but itself."""
    contexts, complaints, requests, opened = [], [], [], []

    def open_path(path, width=1280, **device):
        viewport = {"width": width, "height": 1000}
        context = browser.new_context(viewport=viewport, offline=True, **device)
        contexts.append(context)
        context.set_default_timeout(120_000)
        context.on("console", lambda line: complaints.append(line.text))
        context.on("weberror", lambda failure: complaints.append(str(failure.error)))
        context.on("request", lambda request: requests.append(request.url))
        page = context.new_page()
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        while not page.locator("body.ready").count():
            assert not complaints
            page.wait_for_timeout(50)
        return Report(page)

    yield open_path
    for context in contexts:
        context.close()
    assert not complaints
    assert requests == opened


@pytest.fixture
def open_report(open_page, tmp_path):
    return lambda bars, **options: open_page(sl.write_report(bars, tmp_path / "r.html", **options))
