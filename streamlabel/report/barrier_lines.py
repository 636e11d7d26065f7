"""Barriers in matplotlib: one window's box, a line for each event, or bands for every bar."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streamlabel import sessions
from streamlabel.config import Config
from streamlabel.engine.columns import Column
from streamlabel.report import canvas
from streamlabel.report.canvas import COLOURS
from streamlabel.report.labelled_prices import LabelledPrices, take
from streamlabel.schema import OUTCOMES

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _barrier_kind(side: int, sign: int) -> str:
    """Of the upper barrier if `sign` is 1, and of the lower if it is -1."""
    return "profit" if side == sign else "stop"


def reopenings(stamps: Column, config: Config) -> Column:
    """The places of the stamps that are the first since the market was shut."""
    if not config.session:
        return np.empty(0, np.int64)
    opens = sessions.parts(config.session)[:, 0]
    stretches = np.searchsorted(opens, stamps, "right" if config.stamped == "open" else "left")
    places = np.flatnonzero(np.diff(stretches)) + 1
    if 2 * len(places) >= len(stamps):  # with one point a session, no line would be left
        return places[:0]
    return places


def draw_bands(ax: "Axes", labelled: LabelledPrices, own: dict[str, Column]) -> None:
    entered = labelled.clock.local(own["start"])
    breaks = reopenings(own["start"], labelled.config)
    one_side = len(np.unique(own["side"])) == 1
    # Between the closes of two periods no window opens.
    step: Any = "post" if labelled.config.every else None
    for level, sign, pick in (("upper", 1, np.fmax), ("lower", -1, np.fmin)):
        if not np.isfinite(own[level]).any():
            continue
        colour = COLOURS[_barrier_kind(own["side"][0], sign) if one_side else "timeout"]
        x, y, entry = canvas.broken(breaks, entered, own[level], own["entry"])
        x, y, entry = canvas.thinned(x, (y, pick), (entry, pick))
        shape = "steps-post" if step else "default"
        ax.plot(x, y, lw=1, color=colour, drawstyle=shape, label=f"{level} barrier")
        ax.fill_between(x, entry, y, color=colour, alpha=0.12, lw=0, step=step)


def draw_lines(ax: "Axes", labelled: LabelledPrices, own: dict[str, Column]) -> None:
    """One for each barrier. A line from one event to the next would show some that never stood."""
    for kind, sign in (("profit", 1), ("stop", -1)):
        levels = np.where(own["side"] == sign, own["upper"], own["lower"])
        stands = np.isfinite(levels)
        if not stands.any():
            continue
        steps = levels[stands], own["start"][stands], own["end"][stands]
        if kind == "stop" and labelled.config.trail:
            steps = _trailing_steps(labelled, take(own, stands))
        style: Any = {"color": COLOURS[kind], "lw": 2.5, "capstyle": "round"}
        levels, begin, end = steps
        local = labelled.clock.local
        ax.hlines(levels, local(begin), local(end), label=f"{kind} barrier", **style)


def _trailing_steps(
    labelled: LabelledPrices, own: dict[str, Column]
) -> tuple[Column, Column, Column]:
    """For each bar of these windows: its stop, the stamp before it, and its own."""
    levels = []
    rows = []
    for place in range(len(own["first"])):
        box = {name: values[place] for name, values in own.items()}
        levels.append(trailing_stop(labelled, box, 0)[1][: box["last"] - box["first"]])
        rows.append(np.arange(box["first"], box["last"]))
    before = np.concatenate(rows)
    time = labelled.prices.time
    return np.concatenate(levels), time[before], time[before + 1]


def trailing_stop(
    labelled: LabelledPrices, box: dict[str, Any], entered: float
) -> tuple[Column, Column]:
    """Steps through the stop that each bar was tested against, as in the pages' price.js.

    It kept its distance from the best price so far, and the label tells where it last stood.
    """
    prices = labelled.prices.tested(box["side"])
    is_long = box["side"] > 0
    extremes = prices.high if is_long else prices.low
    if labelled.config.touch == "close":
        extremes = prices.close
    held = box["last"] - box["first"]
    seen = np.append(box["entry"], extremes[box["first"] + 1 :][:held])
    best = (np.maximum if is_long else np.minimum).accumulate(seen)
    last_level = box["lower" if is_long else "upper"]

    def levels_after(movers: int) -> Column:
        if labelled.config.returns == "difference":
            return np.asarray(last_level + best[: movers + 1] - best[movers])
        return np.asarray(last_level * best[: movers + 1] / best[movers])

    def misfit(movers: int) -> float:
        return float(
            abs(box["side"] * (box["entry"] - levels_after(movers)[0]) - box["stop_distance"])
        )

    movers = held
    outcome = OUTCOMES[box["outcome"]]
    if outcome != "timeout":
        # The last bar met the stop where it stood, or moved it and then closed beyond it.
        is_beyond = (
            outcome == "stop" and box["side"] * (prices.close[box["last"]] - last_level) <= 0
        )
        movers = min(held - 1, held, key=misfit) if is_beyond else held - 1
    moved_at = np.minimum(np.arange(1, movers + 1) + 0.5, held)
    return np.array([entered, *moved_at, held]), np.append(levels_after(movers), last_level)


def draw_box(
    ax: "Axes",
    box: dict[str, Any],
    span: tuple[float, int],
    trail: tuple[Column, Column] | None,
    has_deadline: bool,
) -> None:
    entered, right = span
    ax.plot(span, [box["entry"]] * 2, ":", color=COLOURS["price"], lw=0.8)
    for level, sign in (("upper", 1), ("lower", -1)):
        if not np.isfinite(box[level]):
            continue
        kind = _barrier_kind(box["side"], sign)
        colour = COLOURS[kind]
        if kind == "stop" and trail is not None:
            ax.step(*trail, where="post", color=colour, lw=2, label="trailing stop")
            continue
        edge = [box[level]] * 2
        ax.fill_between(span, box["entry"], edge, color=colour, alpha=0.1, lw=0, zorder=0)
        ax.plot(span, edge, color=colour, lw=2, label=f"{kind} barrier")
    if has_deadline:
        ends = np.array([box["lower"], box["upper"]])
        if trail is not None:
            ends[0 if box["side"] > 0 else 1] = trail[1][0]
        ends = np.where(np.isfinite(ends), ends, ax.get_ylim())
        ax.plot([right] * 2, ends, "--", color=COLOURS["timeout"], lw=2, label="vertical barrier")
    ax.plot(entered, box["entry"], "o", color=COLOURS["entry"], mec="white", ms=8, label="entry")
    colour = COLOURS[OUTCOMES[box["outcome"]]]
    held = box["last"] - box["first"]
    ax.plot(held, box["exit"], "D", color=colour, mec="black", ms=8, label="exit")
