"""The whole system in one process: a broker, the service, a replay and a subscriber."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from streamlabel.client.replay import replay
from streamlabel.client.subscriber import subscribe
from streamlabel.config import Config
from streamlabel.errors import MissingExtraError
from streamlabel.service.embedded import embedded_broker
from streamlabel.service.runner import Service, running
from streamlabel.service.settings import ServiceSettings
from streamlabel.wire.entries import LoggedLabel
from streamlabel.wire.protocol import Progress


@dataclass
class Result:
    #: What the service made of the bars.
    bars: Progress
    open_windows: int


def sample_bars() -> pd.DataFrame:
    """Google's daily prices from 2004 to 2008, which come with matplotlib as sample data."""
    try:
        from matplotlib import get_data_path
    except ImportError:
        raise MissingExtraError("the sample of prices", "demo") from None
    with np.load(Path(get_data_path(), "sample_data", "goog.npz")) as archive:
        prices = archive["price_data"]
    time = pd.to_datetime(prices["date"], utc=True).as_unit("ns")
    fields = {name: prices[name].astype(float) for name in ("open", "high", "low", "close")}
    return pd.DataFrame({"symbol": "GOOG", "time": time, **fields})


async def stream(
    bars: pd.DataFrame,
    configs: Sequence[Config],
    on_label: Callable[[LoggedLabel], object],
    *,
    on_ready: Callable[[str], object] = lambda url: None,
    speed: float | None = None,
) -> Result:
    """Send the bars through, and return once the subscriber has had every label."""
    with TemporaryDirectory(prefix="streamlabel-demo-") as folder:
        async with embedded_broker() as url:
            settings = ServiceSettings(broker=url, protocol="3.1.1", state=Path(folder, "state.db"))
            async with running(settings, configs) as service:
                on_ready(url)
                progress = await _replay_and_listen(bars, service, on_label, speed)
                return Result(progress, service.status().open_windows)


async def _replay_and_listen(
    bars: pd.DataFrame,
    service: Service,
    on_label: Callable[[LoggedLabel], object],
    speed: float | None,
) -> Progress:
    received, arrival = 0, asyncio.Event()

    async def listen() -> None:
        nonlocal received
        async with aclosing(subscribe(service.settings, offset=0)) as labels:
            async for label in labels:
                on_label(label)
                received = label.offset + 1
                arrival.set()

    async def send() -> Progress:
        progress = await replay(bars, service.settings, speed=speed)
        while received < service.status().labels.end:
            arrival.clear()
            await arrival.wait()
        return progress

    listening, sending = asyncio.create_task(listen()), asyncio.create_task(send())
    try:
        await asyncio.wait([listening, sending], return_when=asyncio.FIRST_COMPLETED)
        if listening.done():
            listening.result()  # it never ends but by an error
        return sending.result()
    finally:
        listening.cancel()
        sending.cancel()
        await asyncio.gather(listening, sending, return_exceptions=True)
