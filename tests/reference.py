"""A brute-force labeler. It shares no code with the product, and takes volatility from pandas."""

import math

import numpy as np
import pandas as pd


def change(kind, before, after):
    if kind == "difference":
        return after - before
    return after / before - 1 if kind == "simple" else np.log(after / before)


def level(kind, entry, width):
    if kind == "difference":
        return entry + width
    return entry * (1 + width) if kind == "simple" else entry * math.exp(width)


def filled(bars):
    """Open, high, low and close with what is missing filled in."""
    prices = bars.reindex(columns=["open", "high", "low", "close"])
    high, low = prices.max(axis=1), prices.min(axis=1)
    previous = bars["close"].shift().fillna(bars["close"])
    return prices["open"].fillna(previous.clip(low, high)), high, low, bars["close"]


def volatility(bars, config):
    _, high, low, close = filled(bars)
    if isinstance(config.volatility, float):
        return pd.Series(config.volatility, bars.index)
    if config.volatility == "atr":
        previous = close.shift()
        ranges = np.maximum(high - low, np.maximum((high - previous).abs(), (low - previous).abs()))
        average = ranges.rolling(int(config.span)).apply(np.mean, raw=True)
        return average if config.returns == "difference" else average / close
    before = close.shift()
    if config.volatility == "afml":
        older = bars["time"].searchsorted(bars["time"] - pd.Timedelta("24h")) - 1
        before = pd.Series(close.to_numpy()[older], bars.index).where(older >= 0)
    decay = {"span": config.span} if config.halflife is None else {"halflife": config.halflife}
    return change(config.returns, before, close).ewm(**decay, min_periods=config.warmup).std()


def entries(bars, config, sigma):
    ready = (sigma > config.min_volatility).to_numpy()
    if config.events == "every_bar":
        return np.flatnonzero(ready)
    if config.events == "signal":
        return np.flatnonzero(ready & bars["side"].isin([1, -1]))
    steps, rise, fall, found = (
        change(config.returns, bars["close"].shift(), bars["close"]),
        0,
        0,
        [],
    )
    for i in np.flatnonzero(ready & steps.notna()):
        rise, fall = max(0, rise + steps[i]), min(0, fall + steps[i])
        if fall < -config.cusum * sigma[i]:
            fall = 0
            found.append(i)
        elif rise > config.cusum * sigma[i]:
            rise = 0
            found.append(i)
    return found


def touch(config, side, upper, lower, first, high, low):
    """(went up, exit, ambiguous, gapped), or None."""
    if first >= upper or first <= lower:
        return first >= upper, first, False, True
    if high >= upper and low <= lower:
        up = (config.tie == "profit") == (side == 1)
        return up, upper if up else lower, True, False
    if high >= upper:
        return True, upper, False, False
    return (False, lower, False, False) if low <= lower else None


def timeout_score(ret, profit, stop, sigma):
    multiple = (profit or stop) if ret > 0 else (stop or profit)
    return float(np.clip(ret / (multiple * sigma), -1, 1) if multiple else np.sign(ret))


def label_one_symbol(bars, config):
    bars = bars.reset_index(drop=True)
    # All prices are put on the first bar's basis, and a label's back on that of its last bar.
    optional = bars.reindex(columns=["split", "seq"]).astype(float)
    shares = optional["split"].fillna(1).cumprod()
    for name in bars.columns.intersection(["open", "high", "low", "close"]):
        bars[name] = bars[name] * shares
    follows_hole = (optional["seq"].diff() > 1).tolist()
    sigma = volatility(bars, config)
    first, high, low, close = (prices.tolist() for prices in filled(bars))
    if config.touch == "close":
        first = high = low = close
    time, rows, concurrent = bars["time"].tolist(), [], np.zeros(len(bars))
    given = bars.reindex(columns=["side", "profit", "stop", "horizon"]).to_dict("records")
    for i in entries(bars, config, sigma):
        own = {key: value for key, value in given[i].items() if pd.notna(value)}
        side = -1 if own.get("side") == -1 else 1
        own = own if config.events == "signal" else {}
        profit, stop = own.get("profit", config.profit), own.get("stop", config.stop)
        horizon = own.get("horizon", config.horizon)
        above, below = (profit, stop) if side == 1 else (stop, profit)
        upper = level(config.returns, close[i], above * sigma[i]) if above else math.nan
        lower = level(config.returns, close[i], -below * sigma[i]) if below else math.nan
        for j in range(i + 1, len(bars)):
            if follows_hole[j]:
                break
            concurrent[j] += 1
            hit = touch(config, side, upper, lower, first[j], high[j], low[j])
            if isinstance(horizon, int | float):
                expired = j - i == horizon
            else:
                expired = time[j] >= time[i] + pd.Timedelta(horizon)
            if not (hit or expired):
                continue
            up, price, ambiguous, gapped = hit or (None, close[j], False, False)
            ret = side * change(config.returns, close[i], price)
            if hit:
                outcome = "profit" if up == (side == 1) else "stop"
                score = label = 1 if outcome == "profit" else -1
            else:
                outcome, score = "timeout", timeout_score(ret, profit, stop, sigma[i])
                signed = config.timeout == "sign" and abs(ret) > config.threshold
                label = int(np.sign(ret)) if signed else 0
            rows.append(
                {"i": i, "j": j, "start": time[i], "end": time[j], "bars": j - i}
                | {"outcome": outcome, "label": label, "score": score, "ret": ret, "side": side}
                | {"entry": close[i], "exit": price, "upper": upper, "lower": lower}
                | {"volatility": sigma[i], "ambiguous": ambiguous, "gapped": gapped}
                | {"meta": int(ret > config.cost)}
            )
            break
    additive = "difference" if config.returns == "difference" else "log"
    steps = change(additive, bars["close"].shift(), bars["close"]).to_numpy()
    for row in rows:
        for name in ("entry", "exit", "upper", "lower"):
            row[name] /= shares[row["j"]]
        lived = slice(row.pop("i") + 1, row.pop("j") + 1)
        row["uniqueness"] = np.mean(1 / concurrent[lived])
        row["attribution"] = abs(np.sum(steps[lived] / concurrent[lived]))
    return rows


def spells(bars, config):
    """One symbol's bars without repeats, cut wherever it has been idle."""
    values = bars.drop(columns="features", errors="ignore")
    before = values.shift()
    bars = bars[~((values == before) | (values.isna() & before.isna())).all(axis=1)]
    if config.max_idle is None:
        return [bars]
    return [spell for _, spell in bars.groupby((bars["time"].diff() > config.max_idle).cumsum())]


def label(bars, config):
    """Labels of a long frame with lower-case columns, whose symbols are each in time order."""
    return pd.DataFrame(
        {"symbol": symbol} | row
        for symbol, own in bars.groupby("symbol")
        for spell in spells(own, config)
        for row in label_one_symbol(spell, config)
    )
