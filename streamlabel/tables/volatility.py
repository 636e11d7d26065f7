"""`volatility`: the estimate that the labels use, for every bar."""

from collections.abc import Mapping
from typing import Any, Unpack

import numpy as np
import pandas as pd

from streamlabel.config import Config, Rules, resolve
from streamlabel.engine.batch import bar_values
from streamlabel.tables import results
from streamlabel.tables.hours import check_bars
from streamlabel.tables.shapes import read_table


def volatility(
    bars: Any,
    config: Config | None = None,
    *,
    fields: Mapping[str, Any] | None = None,
    adjust: bool = True,
    **settings: Unpack[Rules],
) -> Any:
    """Each bar's volatility, with that bar in it, as a label that starts there would have it.

    The result is a column that lines up with the rows of `bars` or, if those have the symbols side
    by side, a table with a column for each. It is NaN during the warm-up, and on a row that does
    not count: a repeat, one without a close, or one outside the session.

    Args:
        bars, config, fields, adjust, settings: as for `label`.

    Example:
        >>> import pandas as pd, streamlabel as sl
        >>> sl.volatility(pd.Series([100, 103, 100, 101]), span=2).round(4).tolist()
        [nan, nan, 0.0418, 0.0245]
    """
    config = resolve(config, settings)
    table = read_table(bars, fields=fields, adjust=adjust, whole=True).without_terms()
    check_bars(table, config)
    found = table.run(config, lambda own: bar_values(own, config, prices=False))
    values = np.full(len(table.time), np.nan)
    values[found.rows] = found.fields["volatility"]
    is_wide = table.codes is None and len(table.symbols) > 1
    columns = {"volatility": values}
    if is_wide:
        columns = dict(zip(table.symbols, values.reshape(len(table.symbols), -1), strict=True))
    result = results.in_library(table.library, columns)
    if isinstance(result, pd.DataFrame):
        result.index = bars.index
    return result if is_wide else result["volatility"]
