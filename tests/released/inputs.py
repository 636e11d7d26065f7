"""Seeded bars and settings that are the same on every machine and with every NumPy."""

import random
from datetime import UTC, datetime, timedelta

FIRST = datetime(2024, 1, 1, tzinfo=UTC)


def stamp(minutes):
    return (FIRST + timedelta(minutes=minutes)).isoformat()


def pick(rng, *options):
    """Of Python's random functions only `random` is promised never to change."""
    return options[int(rng.random() * len(options))]


def cents(rng, most):
    return int(rng.random() * most)


def bars(seed, size, symbols="ABC", steps=(1,)):
    """Tidy bars in order of time. `steps` are the minutes that may lie between two."""
    rng = random.Random(seed)
    rows = []
    for symbol in symbols:
        close = 10_000
        minutes = 0
        for _ in range(size):
            gap = pick(rng, 20, 20, 20, 300)
            first = max(500, close + cents(rng, gap) - cents(rng, gap))
            close = max(500, first + cents(rng, 200) - cents(rng, 200))
            rows.append(
                {
                    "symbol": symbol,
                    "time": stamp(minutes),
                    "open": first / 100,
                    "high": (max(first, close) + cents(rng, 60)) / 100,
                    "low": (min(first, close) - cents(rng, 60)) / 100,
                    "close": close / 100,
                    "volume": float(cents(rng, 1000)),
                }
            )
            minutes += pick(rng, *steps)
    return sorted(rows, key=lambda row: row["time"])


def features_of(bar):
    return {"body": bar["close"] - bar["open"], "size": bar["volume"]}


def off_the_tick(rows, seed):
    """No price then lies within rounding of a barrier, which counts as a touch since 0.2.0."""
    rng = random.Random(seed)
    for row in rows:
        factor = 1 + rng.random() / 10_000
        row.update({price: row[price] * factor for price in ("open", "high", "low", "close")})
    return rows


def with_sides(rows, seed):
    rng = random.Random(seed)
    return [{**row, "side": pick(rng, 1, -1, 0)} for row in rows]


def settings(seed):
    """Horizons in bars, and returns that need no logarithm, whose last bit varies by machine."""
    rng = random.Random(seed)
    returns = pick(rng, "simple", "difference")
    fixed = {"simple": 0.011, "difference": 1.1}[returns]
    chosen = {
        "returns": returns,
        "volatility": pick(rng, "ewm", "ewm", "afml", "atr", fixed),
        "profit": pick(rng, 0, 0.5, 2, 3, 9),
        "stop": pick(rng, 0, 0.5, 1, 2, 9),
        "horizon": pick(rng, 0, 1, 2, 10, 17, 70, 300),
        "span": pick(rng, 2, 7, 20),
        "min_periods": pick(rng, None, 3, 30),
        "touch": pick(rng, "high_low", "high_low", "close"),
        "tie": pick(rng, "stop", "profit"),
        "events": pick(rng, "every_bar", "every_bar", "cusum", "signal"),
        "cusum": pick(rng, 1, 2),
        "cost": pick(rng, 0, 0.004),
        "weights": pick(rng, True, False),
        **pick(rng, {}, {"timeout": "sign"}, {"threshold": 0.005}),
    }
    if chosen["volatility"] != "atr" and rng.random() < 0.25:
        del chosen["span"]
        chosen["halflife"] = 4
    if not (chosen["profit"] or chosen["stop"]):
        chosen["horizon"] = chosen["horizon"] or 5
        chosen["timeout"] = "sign"
    return chosen
