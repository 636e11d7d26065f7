"""Real prices to try streamlabel on."""

from pathlib import Path

import numpy as np
import pandas as pd

from streamlabel.errors import MissingExtraError


def sample_bars() -> pd.DataFrame:
    """Google's daily prices from 2004 to 2008, which come with matplotlib as sample data."""
    try:
        from matplotlib import get_data_path
    except ImportError:
        raise MissingExtraError("the sample of prices", "demo") from None
    with np.load(Path(get_data_path(), "sample_data", "goog.npz")) as archive:
        prices = archive["price_data"]
    time = pd.to_datetime(prices["date"], utc=True).as_unit("ns")
    fields = {name: prices[name].astype(float) for name in ("open", "high", "low", "close")}
    return pd.DataFrame({"symbol": "GOOG", "time": time, **fields})
