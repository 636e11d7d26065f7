"""A service under any rules, with untidy bars: its chart, and the report on its state file."""

import asyncio

import numpy as np
import pytest

from streamlabel.live import content
from streamlabel.live.budget import Budget
from streamlabel.live.watching import Watcher
from streamlabel.report.content import page_content
from streamlabel.report.state import read_state
from streamlabel.schema import OUTCOMES
from tests.markets import untidy_case
from tests.service.offline import Offline, records


def as_sent(bars):
    after_gap = bars.get("after_gap", 0) == 1
    rows = records(bars.assign(side=bars.side.fillna(0).astype(int), after_gap=after_gap))
    return [{key: value for key, value in row.items() if value == value} for row in rows]


def assert_on_their_bars(labels, time, first, last, deadline):
    assert time[first].tolist() == [label.start for label in labels]
    assert time[last].tolist() == [label.end for label in labels]
    assert (last - first).tolist() == [label.bars for label in labels]
    assert ((deadline >= last) | (deadline <= first)).all()


@pytest.mark.parametrize("seed", range(16))
async def test_each_label_stands_on_its_bars(tmp_path, seed):
    config, bars = untidy_case(seed)
    config = config.replace(max_idle=None)  # which would censor windows for a time
    sent = as_sent(bars.drop(columns="final", errors="ignore"))
    next(bar for bar in sent[::-1] if bar["symbol"] == "B")["final"] = True
    with Offline(tmp_path / "s.db", config) as service:
        service.send("bars", sent[:200])
        service.restart(checkpoint=True)
        service.send("bars", sent[200:-60])
        watcher = Watcher(service.journal, Budget())
        watcher.recent("A")
        service.send("bars", sent[-60:-20])
        for bar in sent[-20:]:
            service.send("bars", bar)
        while watcher.is_reading("A"):
            await asyncio.sleep(0.01)
        recent = watcher.recent("A")
        chart = content.chart(recent, service.table.labelers.engines[config.name])
        await watcher.close()
        labels = sorted(service.labels, key=lambda label: (label.symbol, label.start, label.nth))

    box = {name: np.array(values) for name, values in chart["box"].items()}
    done = box["outcome"] < len(OUTCOMES)
    first, length, horizon = (box[name][done].astype(int) for name in ("bar", "length", "horizon"))
    since = recent.bars[config.name][0].time
    own = [label for label in labels if label.symbol == "A" and label.start >= since]
    time = np.array(chart["candle"]["time"]) * 10**6
    assert_on_their_bars(own, time, first, first + length, first + horizon)

    if labels:
        labelled = read_state(tmp_path / "s.db", None, [], None)
        rows = (labelled.labels[name] for name in ("first", "last", "deadline"))
        assert_on_their_bars(labels, labelled.prices.time, *rows)
        figures, _ = page_content(labelled, "title", None)
        assert sum(symbol["labels"] for symbol in figures["symbols"]) == len(labels)
