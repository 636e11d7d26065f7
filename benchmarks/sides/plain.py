"""The plain-Python labeler as a contestant."""

from benchmarks.inputs import Market
from benchmarks.plain import PlainLabeler
from benchmarks.sides.job import Job, streaming


def update(market: Market, horizon: int = 10, width: float = 2) -> Job:
    return streaming(market, lambda: PlainLabeler(width, width, horizon))
