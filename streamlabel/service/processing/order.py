"""Where a bar or trade stands against its symbol's last: after it, a repeat, or out of order."""

from streamlabel.errors import StaleBarError
from streamlabel.schema import Bar
from streamlabel.service.processing.repeats import CountedBars
from streamlabel.service.processing.symbol_state import Phase, SymbolState
from streamlabel.service.processing.verdicts import Verdict
from streamlabel.wire.items import Trade
from streamlabel.wire.stamps import stamp_text

_OLDER = "it is older than the symbol's last"


def follows(item: Bar | Trade, state: SymbolState) -> bool:
    if isinstance(item, Bar):
        return state.precedes(item)
    if state.has_had(item) or int(item.time) <= state.complete:
        return False
    if item.time == state.trade_time:
        # Trades may share a stamp, but one without a seq cannot bring a closed symbol back.
        return item.seq is not None or state.has_windows
    return int(item.time) > state.trade_time


def judge_stale(
    item: Bar | Trade, state: SymbolState, sender: str, counted: CountedBars
) -> Verdict:
    """Tell a repeat, or a sender that goes back to resume, from input that is out of order."""
    resumes = sender not in ("", state.sender)
    cause = _OLDER
    if isinstance(item, Trade):
        if resumes or state.has_had(item) or item.time == state.trade_time:
            return Verdict.DUPLICATE
        if int(item.time) > state.trade_time:
            cause = "the clock had already said that no trade with this stamp was still to come"
    elif state.is_in_place_of_last(item):
        if state.has_values_of_last(item):
            return Verdict.DUPLICATE
        cause = (
            "it has the stamp of the symbol's last bar but differs from it "
            '(mark a forming candle "closed": false; bars that share a stamp need a rising seq)'
        )
    elif state.may_have_had(item) and (resumes or item in counted):
        return Verdict.DUPLICATE
    if cause == _OLDER and state.phase is Phase.CLOSED:
        cause = "it is older than the last before the symbol was closed"
    raise StaleBarError(describe(item.symbol, int(item.time), "refused", cause))


def describe(symbol: str, time: int, fate: str, cause: str) -> str:
    return f"the input for {symbol!r} at {stamp_text(time)} is {fate}: {cause}"
