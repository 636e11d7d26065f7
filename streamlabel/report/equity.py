"""What the signals would have earned, as the page shows it."""

from typing import Any

import numpy as np

from streamlabel.portfolio.frames import trace_marks, trade_bets
from streamlabel.report.labelled_prices import LabelledPrices
from streamlabel.tables.clock import read_times

#: A longer history is cut into so many stretches, and each keeps its extremes.
_STRETCHES = 1_000


def equity_figures(labelled: LabelledPrices) -> dict[str, Any] | None:
    """Those of `backtest` with its defaults, on all windows, with or without a label."""
    bets = labelled.bets
    if bets is None or labelled.bars is None:
        return None
    config = labelled.config
    marks = trace_marks(labelled.bars, config)
    sizes = np.ones(len(bets.codes))
    result = trade_bets(bets, marks, labelled.clock.frame, sizes, 1.0, config.cost)
    equity = result.equity.to_numpy()
    drawdowns = result.drawdowns.to_numpy()

    kept = {0, len(equity) - 1}
    for rows in np.array_split(np.arange(len(equity)), min(len(equity), _STRETCHES)):
        kept.update(rows[[equity[rows].argmin(), equity[rows].argmax(), drawdowns[rows].argmax()]])
    shown = sorted(kept)
    counts, clock = read_times(result.returns.index[shown].to_series())
    return {
        "time": labelled.clock.page_times(clock.to_nanoseconds(counts)).tolist(),
        "equity": equity[shown].tolist(),
        "drawdowns": drawdowns[shown].tolist(),
        "sharpe": result.sharpe,
        "tValue": result.t_value,
        "verdict": result.verdict,
    }
