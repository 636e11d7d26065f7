import numpy as np
import pytest

import streamlabel as sl
from streamlabel.spark import label
from tests.markets import assert_identical, by_start, random_bars


@pytest.mark.slow
def test_a_frame_of_only_quotes_with_costs(spark):
    bars = random_bars(1)
    for name in ("open", "high", "low", "close"):
        price = bars.pop(name)
        bars[f"bid_{name}"], bars[f"ask_{name}"] = price * 0.998, price * 1.002
    bars.loc[::17, "ask_close"] = np.nan
    bars["cost"] = np.where(bars.index % 3, 0.001, np.nan)
    rules = {"events": "signal", "trail": True}
    expected = sl.label(bars, **rules)[["bars", "entry", "exit", "ret", "meta", "net"]]
    assert len(expected) > 200
    assert_identical(by_start(label(spark.createDataFrame(bars), **rules).toPandas()), expected)
