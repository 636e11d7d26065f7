"""A brute-force labeler, which follows one window at a time through all of its bars.

It shares no code with the product, and takes volatility from pandas.
"""

import math
from itertools import pairwise

import numpy as np
import pandas as pd

from tests import reference_clock

PRICES = ["open", "high", "low", "close"]
QUOTES = [f"{quote}_{name}" for quote in ("bid", "ask") for name in PRICES]
OPTIONAL = ["split", "dividend", "roll", "volatility", "profit_price", "stop_price"]
OPTIONAL += ["profit", "stop", "cost", "final", "seq", *reference_clock.HOLES]


def change(kind, before, after):
    if kind == "difference":
        return after - before
    return after / before - 1 if kind == "simple" else np.log(after / before)


def level(kind, entry, width):
    if kind == "difference":
        return entry + width
    return entry * (1 + width) if kind == "simple" else entry * math.exp(width)


def restated(basis, bar, before, config):
    """The basis after a bar's split, dividend and roll. `before` is on the first basis."""
    scale, offset = basis
    split = 1 if math.isnan(bar["split"]) else bar["split"]
    cash = np.nansum([bar["dividend"], -bar["roll"]])
    if config.returns == "difference":
        return scale * split, offset + cash * scale * split
    return before / (before / scale / split - cash) if cash else scale * split, 0.0


def on_first_basis(bars, config):
    """Every price as `price * scale + offset`, which undoes splits, dividends and rolls.

    `bases` has the stamp and basis of each bar, then of those after it that do not count.
    """
    bases, basis, before = [], (1.0, 0.0), None
    for bar in bars.to_dict("records"):
        basis = basis if before is None else restated(basis, bar, before, config)
        before = bar["close"] * basis[0] + basis[1]
        bases.append([(bar["stamp"], *basis)])
        for outside in bar["outside"]:
            basis = restated(basis, outside, before, config)
            bases[-1].append((outside["stamp"], *basis))
    _, scales, offsets = zip(*(own[0] for own in bases), strict=True)
    bars = bars.assign(scale=scales, offset=offsets, bases=bases)
    for name in [*PRICES, *QUOTES, "profit_price", "stop_price"]:
        bars[name] = bars[name] * bars["scale"] + bars["offset"]
    return bars


def completed(bars):
    """With a full range, and the close before. `first` is the open, or the likeliest one."""
    bars = bars.assign(previous=bars["close"].shift())
    for of in ("", "bid_", "ask_"):
        prices = bars[[of + name for name in PRICES]]
        opening, close = bars[f"{of}open"], bars[f"{of}close"]
        high, low = prices.max(axis=1), prices.min(axis=1)
        before = close.shift().where(bars["is_quoted"] == 1, bars["previous"])
        first = opening.fillna(before.fillna(close).clip(low, high))
        bars = bars.assign(**{f"{of}high": high, f"{of}low": low, f"{of}first": first})
    return bars


def with_both_sides(bars, config):
    """Every bar with a bid and an ask, and with their means for its own prices."""
    is_quoted = bars["bid_close"].notna() & bars["ask_close"].notna()
    given = bars[QUOTES].where(is_quoted)
    bars = bars.assign(is_quoted=is_quoted)
    for name in PRICES:
        bars[name] = ((given[f"bid_{name}"] + given[f"ask_{name}"]) / 2).fillna(bars[name])
    for of in ("bid_", "ask_"):
        close = given[f"{of}close"].fillna(bars["close"])
        for name in PRICES:
            moved = bars[name] * (close / bars["close"])
            if config.returns == "difference":
                moved = bars[name] + (close - bars["close"])
            bars[of + name] = given[of + name].fillna(moved.where(is_quoted, bars[name]))
    return bars


def periods_of(bars, config):
    """The bars on which volatility and events run, each under the index of its last fine bar."""
    if config.every is None:
        return bars[bars["final"] != 1]
    rows = []
    for _, own in bars.groupby("period"):
        if own["ends_period"].iloc[-1]:
            since = own[own["has_break"].cumsum() == own["has_break"].sum()]
            first = since.iloc[0][["open", "previous", "has_break"]].to_dict()
            row = own.iloc[-1].to_dict() | first
            rows.append(row | {"high": since["high"].max(), "low": since["low"].min()})
    periods = pd.DataFrame(rows, columns=bars.columns).astype(bars.dtypes)
    return periods.set_index("number", drop=False)


def moves_from(bars):
    return bars["previous"].where(~bars["has_break"], bars["open"])


def estimate(bars, config):
    close, before = bars["close"], moves_from(bars)
    units = bars["scale"] if config.returns == "difference" else 1
    if isinstance(config.volatility, float):
        return pd.Series(config.volatility, bars.index) * units
    if config.volatility == "given":
        return bars["volatility"] * units
    if config.volatility == "atr":
        ranges = np.maximum(bars["high"], before) - np.minimum(bars["low"], before)
        average = ranges.dropna().rolling(int(config.span)).apply(np.mean, raw=True)
        average = average.reindex(bars.index).ffill()
        return average if config.returns == "difference" else average / close
    if config.volatility == "afml":
        older = bars["time"].searchsorted(bars["time"] - pd.Timedelta("24h")) - 1
        before = pd.Series(close.to_numpy()[older], bars.index).where(older >= 0)
    decay = {"span": config.span} if config.halflife is None else {"halflife": config.halflife}
    returns = change(config.returns, before, close).dropna()
    return returns.ewm(**decay, min_periods=config.warmup).std().reindex(bars.index).ffill()


def entries(bars, config, sigma):
    ready = sigma > config.min_volatility
    bets = bars["side"] != 0
    if config.events == "every_bar":
        return bars.index[ready & bets]
    if config.events == "signal":
        return bars.index[bets]
    steps = change(config.returns, moves_from(bars), bars["close"])
    rise, fall, found = 0, 0, []
    for i in bars.index[ready & steps.notna()]:
        rise, fall = max(0, rise + steps[i]), min(0, fall + steps[i])
        if fall < -config.cusum * sigma[i]:
            fall = 0
            found.append(i)
        elif rise > config.cusum * sigma[i]:
            rise = 0
            found.append(i)
    return [i for i in found if bets[i]]


def touch(config, side, upper, lower, first, high, low, close):
    """(went up, exit, ambiguous, gapped), or None."""
    top, bottom = upper - abs(upper) * 1e-12, lower + abs(lower) * 1e-12
    if first >= top or first <= bottom:
        return first >= top, first, False, True
    if high >= top and low <= bottom:
        up = (config.tie == "profit") == (side == 1)
        if config.tie == "path" and close != first:
            up = close < first
        return up, upper if up else lower, True, False
    if high >= top:
        return True, upper, False, False
    return (False, lower, False, False) if low <= bottom else None


def timeout_score(ret, profit, stop, sigma):
    multiple = (profit or stop) if ret > 0 else (stop or profit)
    return float(np.clip(ret / (multiple * sigma), -1, 1) if multiple else np.sign(ret))


class Trade:
    """The window that opens on bar `i`. After `follow`, `j` is the last bar that it saw."""

    def __init__(self, bars, i, sigma, config):
        bar = bars[i]
        self.bars, self.i, self.j, self.sigma, self.config = bars, i, i, sigma, config
        self.side = -1 if bar.side == -1 else 1
        pays, self.gets = ("ask", "bid")[:: self.side]
        self.entry = getattr(bar, f"{pays}_close")
        if config.entry == "next_open":
            self.entry = getattr(bars[i + 1], f"{pays}_open") if i + 1 < len(bars) else math.nan
        self.best = self.worst = self.entry
        self.profit, self.target = self.barrier(bar.profit, config.profit, bar.profit_price, 1)
        self.stop, self.limit = self.barrier(bar.stop, config.stop, bar.stop_price, -1)

        horizon = config.horizon if pd.isna(bar.horizon) else bar.horizon
        self.count, self.deadline = horizon or math.inf, math.inf
        if not isinstance(horizon, int | float):
            self.count, self.deadline = math.inf, bar.stamp + pd.Timedelta(horizon).value
        if config.session and config.overnight == "exit":
            self.deadline = min(self.deadline, bar.session_close)
        self.hit = self.known = None

    def barrier(self, own, usual, price, way):
        if not math.isnan(price):
            return abs(change(self.config.returns, self.entry, price)) / self.sigma, price
        width = usual if math.isnan(own) else own
        move = way * self.side * width * self.sigma
        return width, level(self.config.returns, self.entry, move) if width else math.nan

    @property
    def barriers(self):
        return (self.target, self.limit)[:: self.side]

    def price(self, bar, name):
        """One at which it can leave."""
        return getattr(bar, f"{self.gets}_{name}")

    def see(self, *prices):
        self.best = max(self.best, *prices, key=lambda price: self.side * price)
        self.worst = min(self.worst, *prices, key=lambda price: self.side * price)

    def follow(self):
        """Returns why it has no label, or None."""
        config, bars = self.config, self.bars
        if not self.sigma > config.min_volatility:
            return "warmup"
        upper, lower = self.barriers
        is_crossed = upper <= self.entry or lower >= self.entry
        if is_crossed and config.entry == "close":
            return "crossed"
        while True:
            bar = bars[self.j]
            is_strict = config.deadline == "strict"
            if not is_strict and self.deadline <= bar.stamp:
                return "empty" if bar.completes_period else bar.fault
            if bar.ends_session or (is_strict and self.deadline <= bar.sure):
                self.known = self.deadline if is_strict else bar.session_close
                return "empty" if self.j == self.i else None
            if bar.fault:
                return bar.fault
            if self.j + 1 == len(bars):
                return "open"
            if is_crossed:
                return "crossed"
            self.j += 1
            if self.ends_on(bars[self.j]):
                return None

    def ends_on(self, bar):
        config = self.config
        first, high, low, close = (self.price(bar, name) for name in ("first", *PRICES[1:]))
        if config.touch == "close":
            first = high = low = close
        self.hit = touch(config, self.side, *self.barriers, first, high, low, close)
        if self.hit:
            self.see(first, self.hit[1])
            return True
        self.see(first, high if self.side == 1 else low)
        if config.trail and self.best != self.entry:
            moved = level(config.returns, self.best, -self.side * self.stop * self.sigma)
            self.limit = max(self.limit, moved, key=lambda price: self.side * price)
            if self.side * (close - self.limit) <= abs(self.limit) * 1e-12:
                self.hit = self.side == -1, self.limit, False, False
                self.see(self.limit)
                return True
        self.see(high, low)
        is_last = bar.period - self.bars[self.i].period >= self.count and bar.completes_period
        is_late = config.deadline == "next_bar" and bar.stamp >= self.deadline
        return is_last or is_late or bar.final == 1

    def row(self, reason):
        config, side, last = self.config, self.side, self.bars[self.j]
        row = {"start": self.bars[self.i].time, "side": side, "reason": reason}
        if reason:
            return row | {"outcome": "open" if reason == "open" else "censored"}
        up, price, ambiguous, gapped = self.hit or (None, self.price(last, "close"), False, False)
        ret, mae, mfe = (
            side * change(config.returns, self.entry, to) for to in (price, self.worst, self.best)
        )
        score = timeout_score(ret, self.profit, self.stop, self.sigma)
        if not self.hit:
            outcome = "timeout"
            signed = config.timeout == "sign" and abs(ret) > config.threshold
            label = int(np.sign(ret)) if signed else 0
        elif up == (side == 1):
            outcome, label, score = "profit", 1, 1.0
        elif config.trail:
            outcome, label = "stop", int(np.sign(ret))
        else:
            outcome, label, score = "stop", -1, -1.0
        known = pd.Timestamp(max(self.known or 0, last.stamp), tz=last.time.tz)
        row |= {"end": last.time, "bars": self.j - self.i, "outcome": outcome}
        row["known"] = max(known, pd.Timestamp(last.waited_until, tz=known.tz))
        row |= {"label": label, "score": score, "ambiguous": ambiguous, "gapped": gapped}

        # Back onto the basis at which prices stood when the label was known.
        until = last.stamp if last.ends_session else known.value
        *_, (_, self.scale, offset) = (own for own in last.bases if own[0] <= until)
        upper, lower = self.barriers
        prices = {"entry": self.entry, "exit": price, "upper": upper, "lower": lower}
        row |= {name: (value - offset) / self.scale for name, value in prices.items()}
        units = self.scale if config.returns == "difference" else 1
        moves = {"ret": ret, "mae": mae, "mfe": mfe}
        row |= {name: value / units for name, value in moves.items()}
        units_at_entry = self.bars[self.i].scale if config.returns == "difference" else 1
        row["volatility"] = self.sigma / units_at_entry
        own = self.bars[self.i].cost * units_at_entry / units
        cost = config.cost if math.isnan(own) else own
        return row | {"meta": int(row["ret"] > cost), "net": row["ret"] - cost}


def weigh(trades, rows, bars, config):
    concurrent = np.zeros(len(bars))
    for trade in trades:
        concurrent[trade.i + 1 : trade.j + 1] += 1
    additive = "difference" if config.returns == "difference" else "log"
    steps = change(additive, bars["previous"], bars["close"]).to_numpy()
    for trade, row in zip(trades, rows, strict=True):
        if row["reason"] is None:
            lived = slice(trade.i + 1, trade.j + 1)
            units = trade.scale if config.returns == "difference" else 1
            row["uniqueness"] = np.mean(1 / concurrent[lived])
            row["attribution"] = abs(np.sum(steps[lived] / concurrent[lived])) / units


SETS = ("", "bid_", "ask_")


def one_of_each(bar, name):
    return np.array([bar[of + name] for of in SETS])


def far_prices(bar, closes, factor):
    """In which of the `SETS`, and which way, a price is over `factor` away from its close."""
    far = set()
    for of, close in list(zip(SETS, closes, strict=True))[: 3 if bar["is_quoted"] else 1]:
        far |= {(of, 1) for name in PRICES if bar[of + name] > close * factor}
        far |= {(of, -1) for name in PRICES if bar[of + name] * factor < close}
    return far


def believed(bars, config):
    """Without a far bar that is replaced or last, and with these further columns.

    is_misprint: it is far from the closes on both sides.
    waited_until: the stamp of the next bar if only that bore it out, or else 0.
    """
    factor = 0 if config.returns == "difference" else config.misprint
    rows = bars.assign(is_misprint=False, waited_until=0).to_dict("records")
    kept, true_close = [], None

    def actions(bar):
        return np.nan_to_num(bar["split"], nan=1), np.nansum([bar["dividend"], -bar["roll"]])

    for bar, after in pairwise([*rows, None]):
        before = kept[-1] if kept else None
        is_idle = before and config.max_idle and bar["time"] - before["time"] > config.max_idle
        split, cash = actions(bar)
        is_first = not before or is_idle or before["final"] == 1
        close = one_of_each(bar, "open") if is_first else true_close / split - cash
        far = far_prices(bar, close, factor) if factor and bar["final"] != 1 else set()
        if far and (not after or (after["time"] == bar["time"] and not after["seq"] > bar["seq"])):
            continue
        if far:
            split, cash = actions(after)
            bar["is_misprint"] = bool(
                far & far_prices(bar, (one_of_each(after, "close") + cash) * split, factor)
            )
            bar["waited_until"] = after["time"].value
        true_close = close if bar["is_misprint"] else one_of_each(bar, "close")
        kept.append(bar)
    return pd.DataFrame(kept)


def spells(bars, config):
    """One symbol's bars that count, without repeats, cut wherever it starts afresh."""
    values = bars.drop(columns="features", errors="ignore")
    before = values.shift()
    bars = bars[~((values == before) | (values.isna() & before.isna())).all(axis=1)]
    numbers = bars.reindex(columns=PRICES + QUOTES + OPTIONAL).astype(float)
    numbers = with_both_sides(numbers, config)
    side = bars["side"].fillna(0) if "side" in bars else 1
    numbers = numbers.assign(time=bars["time"], side=side, horizon=bars.get("horizon"))
    for spell in reference_clock.spells(believed(numbers, config), config):
        yield completed(on_first_basis(spell, config))


def volatility(bars, config):
    """Of one symbol that never starts afresh."""
    [spell] = spells(bars, config)
    return estimate(periods_of(spell, config), config)


def windows(bars, config):
    """A row for every window of a long frame, whose symbols are each in time order."""
    found = []
    for symbol, own in bars.groupby("symbol"):
        for spell in spells(own, config):
            periods = periods_of(spell, config)
            if periods.empty:
                continue
            sigma = estimate(periods, config)
            records = list(spell.itertuples())
            trades = [Trade(records, i, sigma[i], config) for i in entries(periods, config, sigma)]
            rows = [{"symbol": symbol} | trade.row(trade.follow()) for trade in trades]
            weigh(trades, rows, spell, config)
            found += rows
    return found


def label(bars, config):
    """The labels among them, with the columns that these rules compute."""
    labels = pd.DataFrame(row for row in windows(bars, config) if row["reason"] is None)
    unused = ["reason"] if config.excursions else ["reason", "mae", "mfe"]
    return labels.drop(columns=unused, errors="ignore")
