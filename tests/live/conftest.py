import pytest

from tests.brokers import TUNED, Mosquitto
from tests.live.served import ServedPage
from tests.pages import Report


@pytest.fixture
def served(tmp_path):
    """A service with its page, to be started with some rules."""
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        page = ServedPage(broker.url, tmp_path)
        yield page
        page.close()


@pytest.fixture
def open_page(browser):
    """The test fails if a page raises an error, or asks for anything from elsewhere."""
    contexts, errors, strays = [], [], []

    def note(line):
        if "Failed to load resource" not in line.text:
            errors.append(line.text)

    def open_page(url, width=1280, height=1100, **device):
        context = browser.new_context(viewport={"width": width, "height": height}, **device)
        contexts.append(context)
        origin = url[: url.index("/", len("http://"))]
        context.on("weberror", lambda failure: errors.append(str(failure.error)))
        context.on("console", note)
        context.on("request", lambda sent: sent.url.startswith(origin) or strays.append(sent.url))
        page = Report(context.new_page())
        page.page.goto(url)
        page.until(lambda: errors or page.page.locator("body.ready").count())
        assert not errors
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors
    assert not strays


@pytest.fixture
def open_live(served, open_page):
    return lambda *size, **device: open_page(served.url, *size, **device)
