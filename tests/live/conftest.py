import pytest

from tests.brokers import TUNED, Mosquitto
from tests.live.served import ServedPage


@pytest.fixture
def served(tmp_path):
    """A service with its page, to be started with some rules."""
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        page = ServedPage(broker.url, tmp_path)
        yield page
        page.close()
