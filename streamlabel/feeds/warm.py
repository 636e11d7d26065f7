"""Where in the vendor's history a symbol that is new to the labeler starts."""

import logging
from collections import defaultdict, deque
from collections.abc import Sequence

from streamlabel.feeds.clock import Clock, Retry
from streamlabel.feeds.source import Source, VendorDownError
from streamlabel.times import DAY

log = logging.getLogger("streamlabel.feeds")

_LONG_WEEKEND = 4 * DAY
_TRIES = 4


async def reach_back(
    source: Source, clock: Clock, symbols: Sequence[str], bars: int, end: int
) -> dict[str, int]:
    """For each symbol, a start that leaves so many bars up to `end`, as far as there are any."""
    reach = bars * source.interval
    if source.dense or not bars:
        return dict.fromkeys(symbols, max(1, end - reach + 1))
    ample = 4 * reach + _LONG_WEEKEND
    starts: dict[str, int] = {}
    while symbols:
        start = max(1, end - reach + 1)
        found = await _latest_stamps(source, clock, symbols, bars, start, end)
        for symbol in symbols:
            if symbol in found:
                starts[symbol] = found[symbol][1]
            else:
                log.warning("%s: its bars cannot be counted, so it starts further back", symbol)
                starts[symbol] = max(1, end - ample + 1)
        symbols = [symbol for symbol, (count, _) in found.items() if count < bars]
        if reach > ample or start == 1:
            for symbol in symbols:
                if starts[symbol] > end:
                    log.warning("%s: the vendor has no recent bars. Is the name right?", symbol)
            break
        reach *= 4
    return starts


async def _latest_stamps(
    source: Source, clock: Clock, symbols: Sequence[str], bars: int, start: int, end: int
) -> dict[str, tuple[int, int]]:
    """The number and first stamp of each symbol's last `bars`, unless its requests keep failing."""
    groups = [symbols[at : at + source.batch] for at in range(0, len(symbols), source.batch)]
    queue = deque((group, Retry()) for group in groups)
    rate_limit = Retry()
    found = {}
    while queue:
        group, retry = queue.popleft()
        await clock.sleep_until(max(retry.until, rate_limit.until))
        try:
            reply = await source.history(group, start, end)
        except VendorDownError as error:
            if error.wait:
                rate_limit.fail(error, clock.now())
            else:
                retry.fail(error, clock.now())
            if retry.backoff.failures < _TRIES:
                queue.append((group, retry))
            continue
        rate_limit.reset()
        stamps = defaultdict(set)
        for candle in reply:
            if start <= candle.time <= end:
                stamps[candle.symbol].add(candle.time)
        for symbol in group:
            latest = sorted(stamps[symbol])[-bars:]
            found[symbol] = len(latest), min(latest, default=end + 1)
    return found
