"""A `Labeler` under any order of calls on untidy bars, against the brute-force reference.

STREAMLABEL_TEST_MINUTES=10 runs it for that long, on new seeds.
"""

import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

import streamlabel as sl
from tests import reference
from tests.markets import (
    ALL_COLUMNS,
    as_frame,
    assert_close,
    by_start,
    confirmed,
    feed,
    untidy_case,
)

SYMBOLS = ["A", "B", "C", "D"]
FAULTS = [{"close": np.inf}, {"high": 1, "low": 2}, {"split": -1}, {"cost": -1}]
FAULTS += [{"bid_close": 99, "ask_close": 101, "ask_high": 100, "ask_low": 102}]


class Calls(RuleBasedStateMachine):
    labeler = None

    @initialize(case=st.integers(0, 10**6))
    def start(self, case):
        self.config, self.bars = untidy_case(case, 70, SYMBOLS)
        self.labeler = sl.Labeler(self.config)
        self.sent = 0
        self.labels = []

    def next_bars(self, count):
        bars = self.bars[self.sent : self.sent + count]
        self.sent += len(bars)
        return bars

    @rule(count=st.integers(1, 30))
    def one_by_one(self, count):
        self.labels.append(as_frame(feed(self.labeler, self.next_bars(count))))

    @rule(count=st.sampled_from([0, 1, 2, 3, 7, 40, 150]), padded=st.booleans())
    def chunk(self, count, padded):
        bars = self.next_bars(count)
        if padded:  # rows without a price, as a symbol that has no bar gives them
            blank = pd.DataFrame({"symbol": [*SYMBOLS, "AA"], "time": self.bars["time"].max()})
            bars = confirmed(pd.concat([bars, blank], ignore_index=True))
        self.labels.append(self.labeler.update_many(bars, columns=ALL_COLUMNS))

    @rule()
    def repeat_the_last_bars(self):
        last = self.bars[: self.sent].groupby("symbol").tail(1)
        assert feed(self.labeler, last) == []
        assert self.labeler.update_many(last).empty

    @rule(fault=st.sampled_from(FAULTS))
    def bad_bar(self, fault):
        before = self.labeler.snapshot()
        with pytest.raises(sl.BarError):
            self.labeler.update("B", "2022-06-01", **{"close": 100, "open": 100} | fault)
        assert self.labeler.snapshot() == before

    @rule(symbol=st.sampled_from([None, *SYMBOLS]), early=st.sampled_from(["1us", "20min", "3h"]))
    def clock(self, symbol, early):
        coming = self.bars[self.sent :]
        if symbol is not None:
            coming = coming[coming["symbol"] == symbol]
        # A feed knows of no hole until the bar after it, and a symbol's data ends without one.
        is_whole = not {"seq", "after_gap"} & set(self.bars)
        if is_whole and set(coming["symbol"]) >= ({symbol} if symbol else set(SYMBOLS)):
            until = coming["time"].min() - pd.Timedelta(early)
            self.labels.append(as_frame(self.labeler.advance(until, symbol)))

    @rule(in_a_chunk=st.booleans())
    def misprint_that_is_corrected(self, in_a_chunk):
        """The next bar comes first at a millionfold price, of which no trace may stay."""
        bar = self.bars[self.sent : self.sent + 1]
        earlier = self.bars[: self.sent]
        last = earlier[earlier["symbol"].isin(bar["symbol"])].tail(1)
        if last.empty or self.labeler.suspect(bar["symbol"].item()):
            return
        step = bar["time"].item() - last["time"].item()
        is_idle = self.config.max_idle and step > self.config.max_idle
        is_final = "final" in bar and 1 in (bar["final"].item(), last["final"].item())
        if is_idle or is_final or self.config.returns == "difference" or not self.config.misprint:
            return
        closes = bar.columns.intersection(["close", "bid_close", "ask_close"])
        wrong = bar.assign(**{name: bar[name] * 1e6 for name in closes})
        assert (
            len(self.labeler.update_many(wrong) if in_a_chunk else feed(self.labeler, wrong)) == 0
        )
        self.restart()
        self.one_by_one(1) if in_a_chunk else self.chunk(2, padded=False)

    @rule()
    def restart(self):
        self.labeler = sl.Labeler.restore(self.labeler.snapshot())
        assert self.labeler.open_count == len(self.labeler.windows())

    def teardown(self):
        if self.labeler is None:
            return
        self.chunk(len(self.bars), padded=False)
        parts = [part.astype({"symbol": str, "outcome": str}) for part in self.labels if len(part)]
        expected = reference.label(self.bars, self.config)
        assert sum(map(len, parts)) == len(expected)
        if parts:
            assert_close(by_start(pd.concat(parts)), by_start(expected))


@pytest.mark.slow
def test_any_order_of_calls():
    until = time.monotonic() + 60 * float(os.environ.get("STREAMLABEL_TEST_MINUTES", 0))
    quick = settings(
        max_examples=15,
        stateful_step_count=25,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    round_number = 0
    while round_number == 0 or time.monotonic() < until:
        run_state_machine_as_test(seed(round_number)(lambda: Calls()), settings=quick)
        round_number += 1


@pytest.mark.slow
def test_the_same_with_bounds_checks():
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::test_any_order_of_calls"]
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
