"""Markets with features, and a model that tells what it knew."""

import numpy as np
import pandas as pd

from streamlabel.learn.catalogue import make_learner

FEATURES = ["change", "momentum", "hint"]


def market(seed, bars=300, symbols=3, edge=0.0, common=0.0, missing=0.0):
    """Random walks in time order. With an `edge`, each bar's `hint` moves the next bar.

    `common` is the share of variance that all symbols have in common. Log prices have no drift.
    """
    rng = np.random.default_rng(seed)
    hint = rng.normal(size=(bars, symbols))
    noise = common**0.5 * rng.normal(size=(bars, 1))
    noise = noise + (1 - common) ** 0.5 * rng.normal(size=(bars, symbols))
    change = noise + edge * np.vstack([np.zeros(symbols), hint[:-1]])
    frame = pd.DataFrame(
        {
            "symbol": np.tile([f"S{n}" for n in range(symbols)], bars),
            "time": pd.date_range("2020-01-01", periods=bars, freq="h", tz="UTC").repeat(symbols),
            "close": 100 * np.exp(0.01 * change.cumsum(axis=0)).ravel(),
            "change": change.ravel(),
            "momentum": pd.DataFrame(change).rolling(5).mean().to_numpy().ravel(),
            "hint": hint.ravel(),
        }
    )
    frame = frame[rng.random(len(frame)) >= missing].reset_index(drop=True)
    return frame.assign(row=np.arange(len(frame)))


def share_stamps(bars, seed):
    """Give a fifth of the bars the stamp of their symbol's last, as dollar bars may have."""
    rng = np.random.default_rng(seed)
    keep = rng.random(len(bars)) > 0.2
    # Such bars keep no regular step. Where bars do, a shared stamp is refused.
    places, stamps = pd.factorize(bars.time)
    delays = pd.to_timedelta(rng.integers(0, 50_000, len(stamps)), "ms")
    bars = bars.assign(time=(stamps + delays)[places])
    time = bars.time.where(keep).groupby(bars.symbol).ffill()
    return bars.assign(time=time.fillna(bars.time))


def two_intervals(seed, days=40):
    """One walk as hourly bars "H" and as daily bars "D", both stamped at their open."""
    hourly = market(seed, 24 * days, symbols=1).assign(symbol="H")
    daily = hourly.resample("D", on="time").last().reset_index().assign(symbol="D")
    bars = pd.concat([hourly, daily]).sort_values("time", ignore_index=True)
    return bars.assign(row=bars.index)


def two_markets(seed, days=400, zones=("UTC", "UTC")):
    """One walk, seen at Tokyo's close and at New York's, which is 15 hours later on the same date.

    So New York's bar holds most of Tokyo's next one. Stamps are midnights in these zones.
    """
    walk = 100 * np.exp(0.002 * np.random.default_rng(seed).normal(size=24 * days).cumsum())
    dates = pd.date_range("2020-01-01", periods=days)
    markets = [
        pd.DataFrame(
            {"symbol": symbol, "time": dates.tz_localize(zone).tz_convert("UTC"), "close": closes}
        )
        for symbol, zone, closes in zip(
            ["TOKYO", "NY"], zones, [walk[6::24], walk[21::24]], strict=True
        )
    ]
    bars = pd.concat(markets).sort_values("time", ignore_index=True, kind="stable")
    closed = bars.symbol.map({"TOKYO": 6, "NY": 21}) + 24 * bars.groupby("symbol").cumcount()
    return bars.assign(row=bars.index, hour=closed)


def assert_as_on_table(published, labels, features=None, learner=None):
    """Each label has a prediction, whose every copy is `Learner.run`'s to the bit."""
    learner = learner or make_learner("logistic", features=features)
    expected = learner.run(labels).astype({"symbol": str})
    timing = ["catching_up", "bar_closed", "timely_until"]
    live = pd.DataFrame(published).drop(columns=timing, errors="ignore").drop_duplicates()
    assert live.id.is_unique
    live = live.set_index(["symbol", pd.to_datetime(live.start)])
    live = live.loc[list(zip(expected.symbol, expected.start, strict=True))]
    assert expected.probability.nunique() > 20
    for name in "prediction", "probability":
        np.testing.assert_array_equal(live[name].astype(float), expected[name])
    return learner


class Witness:
    """Has River's methods. Notes the `row` of all it learns, and how many it knew when asked."""

    def __init__(self):
        self.learned, self.lessons, self.known = [], {}, {}

    def learn_one(self, x, y, w=1.0):
        self.learned.append(x["row"])
        self.lessons[x["row"]] = y, w

    def predict_one(self, x):
        self.known[x["row"]] = len(self.learned)
        return self.lessons[self.learned[-1]][0] if self.learned else None

    def knew(self, row):
        return set(self.learned[: self.known[row]])
