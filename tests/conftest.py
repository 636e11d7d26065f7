import logging
import os
import shutil
from pathlib import Path

import pytest

#: A test's later seeds are slow tests, so that `make test` stays short.
QUICK_SEEDS = 6


@pytest.fixture(scope="session")
def market_data():
    """The folder of real vendor files, which the project may not ship."""
    folder = os.environ.get("STREAMLABEL_TEST_DATA")
    if not folder:
        pytest.skip("set STREAMLABEL_TEST_DATA to the folder of real market data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def own_secrets(tmp_path_factory):
    """Runs keep their secrets there, and not in the home folder."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def own_log_level():
    """A command that runs in this process sets the level, which the next test must not inherit."""
    yield
    logging.getLogger("streamlabel").setLevel(logging.NOTSET)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        seed = item.callspec.params.get("seed") if hasattr(item, "callspec") else None
        if isinstance(seed, int) and seed >= QUICK_SEEDS:
            item.add_marker("slow")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("STREAMLABEL_TEST_NO_SKIPS"):
        report.outcome = "failed"
    return report


# Not for the whole session: while Playwright is open, no other event loop can run in this thread.
@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("STREAMLABEL_TEST_CHROMIUM") or shutil.which("chromium")
    if not program:
        pytest.skip("install chromium, or name it in STREAMLABEL_TEST_CHROMIUM")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
