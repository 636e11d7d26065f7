"""The labeler that a careful user writes in plain Python, as the yardstick for `Labeler.update`.

It returns the same records under the default rules, for any widths and any horizon in bars. Each
bar scans the open windows once. It validates nothing, and has no snapshots, sides or splits.
"""

from math import sqrt
from typing import Any

from streamlabel.schema import Label


class _Symbol:
    __slots__ = ("bars", "close", "mean", "spread", "squares", "weight", "windows")

    def __init__(self, close: float) -> None:
        self.bars, self.close = 0, close
        self.mean = self.spread = self.weight = self.squares = 0.0
        self.windows: dict[int, tuple[float, float, tuple[int, int, float, float]]] = {}


class PlainLabeler:
    def __init__(
        self, profit: float = 2, stop: float = 2, horizon: int = 10, span: int = 20
    ) -> None:
        self._rules = float(profit), float(stop), horizon, span, 1 - 2 / (span + 1)
        self._symbols: dict[str, _Symbol] = {}

    def update(
        self,
        symbol: str,
        time: int,
        close: float,
        open: Any = None,
        high: Any = None,
        low: Any = None,
    ) -> list[Label]:
        """Take a close alone or all four prices. One long function, since calls cost time."""
        state = self._symbols.get(symbol)
        if state is None:
            self._symbols[symbol] = _Symbol(close)
            return []
        if open is None:
            open = high = low = close
        profit, stop, horizon, span, decay = self._rules
        windows = state.windows
        number = state.bars = state.bars + 1

        ended = []
        for upper, lower, terms in windows.values():
            if high >= upper or low <= lower:
                ended.append(terms[0])
        oldest = number - horizon
        if oldest in windows and oldest not in ended:
            ended.insert(0, oldest)

        labels = []
        outcome: Any
        for key in ended:
            upper, lower, (_, start, entry, volatility) = windows.pop(key)
            gapped = ambiguous = False
            if open >= upper:
                outcome, label, score, price, gapped = "profit", 1, 1.0, open, True
            elif open <= lower:
                outcome, label, score, price, gapped = "stop", -1, -1.0, open, True
            elif low <= lower:
                outcome, label, score, price, ambiguous = "stop", -1, -1.0, lower, high >= upper
            elif high >= upper:
                outcome, label, score, price = "profit", 1, 1.0, upper
            else:
                outcome, label, price = "timeout", 0, close
                score = (close / entry - 1.0) / ((profit if close > entry else stop) * volatility)
            ret = price / entry - 1.0
            labels.append(
                Label(
                    symbol, start, time, number - key, outcome, label, score, ret, 1, entry, price,
                    upper, lower, volatility, ambiguous, 1 if ret > 0.0 else 0, gapped,
                    0, None, None, time,
                )
            )  # fmt: skip

        weight = state.weight = decay * state.weight + 1.0
        squares = state.squares = decay * decay * state.squares + 1.0
        newest, distance = 1.0 / weight, close / state.close - 1.0 - state.mean
        state.mean += newest * distance
        spread = state.spread = (1.0 - newest) * (state.spread + newest * distance * distance)
        state.close = close
        if number >= span:
            weight *= weight
            volatility = sqrt(spread * (weight / (weight - squares)))
            if volatility > 1e-9:
                windows[number] = (
                    close * (1.0 + profit * volatility),
                    close * (1.0 - stop * volatility),
                    (number, time, close, volatility),
                )
        return labels
