import ast

import numpy as np
import pandas as pd

import streamlabel as sl
from streamlabel.client.publisher import Publisher
from streamlabel.service.inputs import Bar, Trade
from tests.service.helpers import FIXED, assert_right, expected_labels, service, whole_log
from tests.test_project import blocks


async def test_the_examples_run(mosquitto, tmp_path, capsys):
    reading, publishing = blocks("docs/service.md", "python")
    reading = reading.replace('"earliest"', '"earliest", follow=False')
    async with service(mosquitto.url, tmp_path):
        async with Publisher(mosquitto.url) as publisher:
            await publisher.send([Bar(symbol="AAPL", time="2024-01-01T21:00:00Z", close=200.0)])
        for example in (publishing, reading):
            code = example.replace("mqtt://localhost:1883", mosquitto.url)
            await eval(compile(code, "example", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), {})
    assert "AAPL stop" in capsys.readouterr().out


async def test_published_trades_give_the_labels_of_their_bars(mosquitto, tmp_path):
    rng = np.random.default_rng(0)
    trades = pd.DataFrame(
        {
            "symbol": "ES",
            "time": pd.date_range("2024-01-02", periods=2000, freq="s", tz="UTC"),
            "price": 100 * np.exp(rng.normal(0, 0.004, 2000).cumsum()),
            "size": rng.integers(1, 20, 2000).astype(float),
        }
    )
    async with service(mosquitto.url, tmp_path, trade_bars="dollar:2e4"):
        async with Publisher(mosquitto.url) as publisher:
            await publisher.send_trades([Trade(**row) for row in trades.to_dict("records")])
        labels = await whole_log(mosquitto.url)
    assert_right(labels, expected_labels(sl.build_bars(trades, "dollar:2e4"), FIXED))
