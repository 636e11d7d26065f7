from contextlib import ExitStack
from itertools import count

import pytest

from tests.brokers import TUNED, Mosquitto, Nats, embedded_broker
from tests.service.offline import Offline


@pytest.fixture
def mosquitto(tmp_path):
    """With the default limits."""
    with Mosquitto(tmp_path / "broker") as broker:
        yield broker


@pytest.fixture
def tuned(tmp_path):
    with Mosquitto(tmp_path / "broker", *TUNED) as broker:
        yield broker


@pytest.fixture(params=["embedded", "mosquitto", "nats"])
async def any_url(request, tmp_path):
    if request.param == "embedded":
        async with embedded_broker() as url:
            yield url
    else:
        with {"mosquitto": Mosquitto, "nats": Nats}[request.param](tmp_path / "broker") as broker:
            yield broker.url


@pytest.fixture
def offline(tmp_path):
    """Opens a service without a broker, each time on a new state file."""
    numbers = count()
    with ExitStack() as stack:
        yield lambda *configs, **settings: stack.enter_context(
            Offline(tmp_path / f"{next(numbers)}.db", *configs, **settings)
        )
