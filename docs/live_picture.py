"""Makes live.png: the live page of a service and a learner, on made-up minute bars."""

import asyncio
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from playwright.async_api import async_playwright

import streamlabel as sl
from streamlabel.learn.catalogue import make_learner
from streamlabel.learn.process import LearnerProcess
from streamlabel.live import live_page
from streamlabel.service.embedded import embedded_broker
from streamlabel.service.runner import running
from streamlabel.service.settings import ServiceSettings

#: Each symbol's first price, and how many bars it has. The last is still warming up.
SYMBOLS = {"ALDER": (182, 900), "BIRCH": (41, 900), "CEDAR": (960, 900), "LARCH": (12, 14)}
RULES = sl.Config(profit=3, stop=3, horizon=20, indicators="standard")


def made_up_bars(seed: int = 4) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    now = pd.Timestamp.now("UTC").floor("min")
    frames = []
    for symbol, (price, size) in SYMBOLS.items():
        ticks = price * np.exp(np.cumsum(rng.normal(0, 0.0003, 12 * size))).reshape(size, 12)
        prices = {"open": ticks[:, 0], "high": ticks.max(1), "low": ticks.min(1)}
        frame = pd.DataFrame({**prices, "close": ticks[:, -1]}).round(3)
        time = pd.date_range(end=now, periods=size, freq="min")
        frames.append(frame.assign(symbol=symbol, time=time))
    return pd.concat(frames).sort_values("time", kind="stable")


async def photograph(address: str) -> None:
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = await browser.new_page(viewport={"width": 1280, "height": 800})
        await page.goto(address)
        await page.wait_for_selector("#learners >> text=points", timeout=120_000)
        await page.wait_for_timeout(3000)
        await page.screenshot(path=Path(__file__).with_name("live.png"), full_page=True)


async def main(folder: Path) -> None:
    async with embedded_broker() as url:
        settings = ServiceSettings(broker=url, protocol="3.1.1", state=folder / "state.db")
        async with running(settings, [RULES]) as service, live_page(service) as address:
            await sl.replay(made_up_bars(), settings)
            learner = LearnerProcess(make_learner("logistic"), "logistic", settings, None)
            learning = asyncio.create_task(learner.run())
            await photograph(address)
            learning.cancel()
            await asyncio.wait([learning])


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        asyncio.run(main(Path(name)))
