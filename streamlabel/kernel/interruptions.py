"""What can stand between two bars: a long pause, missing bars, a split or a dividend."""

from streamlabel.kernel.find import open_windows
from streamlabel.kernel.layout import DIFFERENCE, GAP, IDLE, Bars, Rules, State, Work
from streamlabel.kernel.rules import volatility, weights
from streamlabel.kernel.rules.admission import close_after_action
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import release, words_of
from streamlabel.kernel.settle import settle_chain
from streamlabel.schema import MISSING

_STATE_WORDS = State.words()
_AFRESH_FROM = State.word("bars")


@inlined
def _is_idle(rules: Rules, last_time: int, time: int) -> bool:
    return (rules.idle_from != 0) & (time - rules.idle_from >= last_time)


@inlined
def _is_jump(last_seq: int, seq: int) -> bool:
    return (last_seq != MISSING) & (seq != MISSING) & (seq - 1 != last_seq)


@inlined
def _is_action(bars: Bars, i: int) -> bool:
    return (abs(bars.split[i] - 1.0) > 0) | (bars.dividend[i] > 0)


@routine
def bars_until_next(work: Work, count: int) -> int:
    """How many of the first `count` bars come before the next interruption."""
    rules = work.rules
    bars = work.bars
    for i in range(1, count):
        is_idle = _is_idle(rules, bars.time[i - 1], bars.time[i])
        if is_idle | _is_jump(bars.seq[i - 1], bars.seq[i]) | _is_action(bars, i):
            return i
    return count


@inlined
def apply(work: Work, state: State) -> None:
    """Apply what stands between the symbol's latest bar and the tile's first."""
    rules = work.rules
    bars = work.bars
    if _is_idle(rules, state.time, bars.time[0]):
        settle_chain(work, state, open_windows.take_all(state), IDLE)
        _clear(state, _AFRESH_FROM)
        return
    if _is_jump(state.seq, bars.seq[0]):
        settle_chain(work, state, open_windows.take_all(state), GAP)
    if _is_action(bars, 0):
        _restate(rules, state, bars.split[0], bars.dividend[0])


@routine
def _restate(rules: Rules, state: State, split: float, dividend: float) -> None:
    """Put all that is remembered in the terms of the prices after the action."""
    is_difference = rules.returns == DIFFERENCE
    factor = close_after_action(1.0, split, 0.0)
    shift = 0.0
    if dividend > 0 and is_difference:
        shift = dividend
    elif dividend > 0:
        factor = close_after_action(state.close, split, dividend) / state.close
    state.close = state.close * factor - shift
    volatility.rescale(rules, state, factor, shift)
    if is_difference:
        state.rise *= factor
        state.fall *= factor
        weights.rescale(state, factor)
    open_windows.rescale(state, factor, shift, factor if is_difference else 1.0)


@inlined
def forget(state: State) -> None:
    """Free all that a symbol holds, and make it one that has seen nothing."""
    _clear(state, 0)


@routine
def _clear(state: State, first_word: int) -> None:
    release(state.slots)
    release(state.past)
    for field in range(first_word, _STATE_WORDS):
        words_of(state)[field] = 0
