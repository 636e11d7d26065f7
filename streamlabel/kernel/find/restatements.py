"""Splits, dividends and rolls that some open windows have yet to be restated by.

Without a horizon, ever more windows may stay open, and restating them all at each roll would take
quadratic time. So the rolls are listed in `State.restatements`, and a window or a node of the tree
takes those that it has missed when it is next read. It takes them one by one, so its bits are as if
it had missed none. Rounding keeps prices in order, so a node's nearest barrier stays the nearest.
"""

import math

from streamlabel.kernel.find.slots import node_count, slot_at, window_at
from streamlabel.kernel.layout import CORE_WORDS, DIFFERENCE, Node, Restatement, RulesRecord, State
from streamlabel.kernel.runtime import queues
from streamlabel.kernel.runtime.jit import inlined, routine
from streamlabel.kernel.runtime.memory import ints_at, record_at
from streamlabel.kernel.runtime.records import Cells

_BYTES = Restatement.dtype.itemsize


@inlined
def _at(state: State, index: int) -> Restatement:
    return record_at(queues.item(state.restatements, index, _BYTES), Restatement)


@inlined
def taken_by_nodes(state: State) -> Cells[int]:
    """How many each node of the trees has taken. It is kept up only while some are listed."""
    return ints_at(state.node_restatements, node_count(state))


@routine
def add(state: State, factor: float, shift: float) -> None:
    if not state.restatements.length:
        for slot in range(state.used):
            slot_at(state, slot).restated = 0
        for index in range(node_count(state)):
            taken_by_nodes(state)[index] = 0
    restatement = record_at(queues.push(state.restatements, _BYTES), Restatement)
    restatement.factor = factor
    restatement.shift = shift


@routine
def restate_node(state: State, node: Node, place: int, count: int) -> None:
    """By those that it has missed of the first `count`."""
    taken = taken_by_nodes(state)
    if node.upper < math.inf or node.lower > -math.inf:
        for missed in range(taken[place], count):
            restatement = _at(state, missed)
            node.upper = node.upper * restatement.factor - restatement.shift
            node.lower = node.lower * restatement.factor - restatement.shift
    taken[place] = count


@routine
def restate_window(rules: RulesRecord, state: State, slot: int) -> None:
    window = window_at(state, slot)
    for missed in range(slot_at(state, slot).restated, state.restatements.length):
        factor = _at(state, missed).factor
        shift = _at(state, missed).shift
        scale = factor if rules.returns == DIFFERENCE else 1.0
        window.entry = window.entry * factor - shift
        window.upper = window.upper * factor - shift
        window.lower = window.lower * factor - shift
        # A model may take the volatility as a feature, so it must not show a later split.
        # The widths that it is multiplied by are scaled in its place.
        window.profit *= scale
        window.stop *= scale
        window.cost *= scale
        if rules.window_words > CORE_WORDS:
            window.profit_price = window.profit_price * factor - shift
            window.stop_price = window.stop_price * factor - shift
            window.highest = window.highest * factor - shift
            window.lowest = window.lowest * factor - shift
            window.trail *= scale
    slot_at(state, slot).restated = state.restatements.length
