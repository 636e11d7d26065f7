import pytest

from streamlabel.feeds import alpaca
from tests.feeds.vendors import AlpacaServer


@pytest.fixture(autouse=True)
def alpaca_account(monkeypatch):
    """Keys that only the loopback server knows, and no pause between requests to it."""
    monkeypatch.setenv("APCA_API_KEY_ID", AlpacaServer.KEY)
    monkeypatch.setenv("APCA_API_SECRET_KEY", AlpacaServer.SECRET)
    monkeypatch.setattr(alpaca, "REQUESTS_PER_MINUTE", 10**9)
