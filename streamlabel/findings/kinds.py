"""What `check` can find, and the words for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from streamlabel.times import format_stamp

#: For each kind: what was found, what it does to the labels, and what deals with it.
KINDS = {
    "misprint": (
        "a price is more than {misprint:g} times away from the closes on both sides",
        "The bar is left out, and the windows that it lies in are censored.",
        "Correct it; if it is real, raise misprint or set it to 0.",
    ),
    "far_last_bar": (
        "a symbol's last bar is more than {misprint:g} times away from the close before",
        "Only a next bar can tell whether it is a misprint, so the windows before it stay open.",
        "If the symbol ends there, mark the bar final.",
    ),
    "far_print": (
        "a lone price lies far from the closes on both sides, among quiet bars",
        "It counts as traded: it touches barriers, and as a close it inflates volatility.",
        "If it is off the market, correct or remove it. misprint = {factor:g} would leave it out, "
        "but also every real bar that lies as far from its neighbours.",
    ),
    "large_move": (
        "the price halves or doubles, or more, from one bar to the next, and stays there",
        "It is labelled as a real gain or loss.",
        "If it is a split, give it by --actions or in a column split, or use adjusted prices.",
    ),
    "raw_prices": (
        "this vendor's prices are raw, and no splits are given",
        "A larger split is censored, but one of 3:2 passes for a fall of a third.",
        "Give them by --actions or in the columns split and dividend, or use adjusted prices.",
    ),
    "adjusted_differences": (
        'the prices are adjusted, and returns = "difference"',
        "Each difference is scaled by later splits and dividends, which nobody knew at the time.",
        "Use returns that are ratios, or raw prices (--no-adjust) with their splits and dividends.",
    ),
    "long_pause": (
        "a symbol comes back after a long pause",
        "The windows that span it are censored.",
        "Fill in the missing bars; if the ticker was reused, mark the bar before final.",
    ),
    "flat_bars": (
        "a run of bars has one price and no volume, as if missing ones were filled in",
        "Its windows time out at 0, and volatility fades, so the next barriers stand too near.",
        "Drop these rows, and set after_gap on the next bar if the market was open.",
    ),
    "outside_range": (
        "an open or close lies outside its bar's range from low to high",
        "The range is widened to hold it, so it can touch a barrier.",
        "Correct it; if the opens are earlier closes, leave them out by --map open=.",
    ),
    "swapped_quotes": (
        "a symbol's bid is above its ask more often than below",
        "Every trade earns the spread instead of paying it.",
        "Swap the names of the bid's and the ask's columns.",
    ),
    "early_end": (
        "a symbol ends well before the others, with no final bar",
        "Its last windows stay open, so the losses of a delisting are missing.",
        "Add a bar with final set, at the price that holders got.",
    ),
    "zero_end": (
        "a symbol ends with a close of 0, which is taken for no price",
        "If that was a total loss, no label shows it.",
        "Mark the bar final.",
    ),
    "widths_are_prices": (
        "own profit or stop widths follow the price",
        "They count volatilities, so those barriers are out of reach.",
        "Name prices profit_price and stop_price.",
    ),
    "no_session": (
        "these intraday bars have nights, and there is no session{quiet}",
        "Windows and volatility span the nights, and bars outside regular hours open windows.",
        'Set session, such as "XNYS", and stamped.',
    ),
    "time_zone": (
        "the stamps {doubt}",
        "The wrong hours count as the session.",
        "Take off any Z or +00:00, and give --timezone {zone}. On a frame's times, call "
        'tz_localize(None) and then tz_localize("{zone}").',
    ),
    "stamped": (
        'the bars fit the session only with stamped = "{other}"',
        "The bar on each session's {other} is left out.",
        'Set stamped = "{other}".',
    ),
    "narrow_widths": (
        "{share:.0%} of the windows end within a tenth of the horizon; the median is {median}",
        "The labels tell of the next few bars, and not of the horizon.",
        "Widen profit and stop, or set every so that volatility is that of longer bars.",
    ),
    "wide_widths": (
        "no window reached a barrier",
        "Every label is a timeout.",
        "Narrow profit and stop. A given volatility is 0.01 for 1%, and not annualised.",
    ),
    "cost": (
        "{share:.0%} of the windows that reach the profit barrier earn no more than the cost",
        "They are labelled +1, yet lose money.",
        "Widen profit, or train on meta or net.",
    ),
}
_NAMED_IN_TEXT = 3


class Finding(NamedTuple):
    kind: str
    #: How many bars, symbols or labels it concerns.
    cases: int
    #: The first cases' symbols, stamps in nanoseconds, and prices.
    symbols: Sequence[Any]
    stamps: Sequence[int]
    prices: Sequence[float]
    found: str
    effect: str
    remedy: str

    def text(self, is_dated: bool = True) -> str:
        show = format_stamp if is_dated else str
        places = [
            f"{symbol!r:.40} at {show(stamp).removesuffix('T00:00:00Z')} ({price:g})"
            for symbol, stamp, price in zip(
                self.symbols[:_NAMED_IN_TEXT], self.stamps, self.prices, strict=False
            )
        ]
        more = f" and {self.cases - len(places):,} more" * (self.cases > len(places))
        where = f": {', '.join(places)}{more}" if places else ""
        return f"{self.kind}: {self.found}{where}. {self.effect} {self.remedy}"
