import pytest

import streamlabel as sl
from streamlabel import charts
from tests.pages import Report, read_page


@pytest.fixture
def written(tmp_path, monkeypatch):
    """Writes a report, and gives its figures."""
    monkeypatch.setattr(charts, "chart_library", lambda: b"")  # most of a small page's cost
    return lambda bars, *config, **options: read_page(
        sl.write_report(bars, tmp_path / "r.html", *config, **options)
    )


def _opener(browser):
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
    assert set(requests) == set(opened)


open_page = pytest.fixture(_opener, name="open_page")
open_shared = pytest.fixture(_opener, name="open_shared", scope="module")


@pytest.fixture
def open_report(open_page, tmp_path):
    return lambda bars, **options: open_page(sl.write_report(bars, tmp_path / "r.html", **options))
