import pytest

from tests.brokers import TUNED, Mosquitto, Nats, embedded_broker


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
