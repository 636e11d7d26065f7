from datetime import timedelta

import numpy as np
import pytest

import streamlabel as sl
from streamlabel.times import epoch_unit, format_stamp, to_nanoseconds


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"proft": 1}, "'proft' .*did you mean 'profit'"),
        ({"profit": -1}, "profit"),
        ({"stop": float("nan")}, "stop"),
        ({"horizon": 1.5}, "horizon"),
        ({"horizon": -1}, "horizon"),
        ({"horizon": "3M"}, "horizon"),
        ({"profit": 0, "stop": 0, "horizon": 0}, "profit, stop and horizon"),
        ({"volatility": "garch"}, "volatility"),
        ({"volatility": 0}, "volatility"),
        ({"span": 5, "halflife": 5}, "span or halflife"),
        ({"span": 1}, "span"),
        ({"volatility": "atr", "halflife": 5}, "ATR"),
        ({"min_periods": 1}, "min_periods"),
        ({"threshold": 0.1, "timeout": "zero"}, "threshold"),
        ({"name": "a/b"}, "name"),
    ],
)
def test_an_impossible_setting_is_named(settings, named):
    with pytest.raises(sl.ConfigError, match=named):
        sl.Config(**settings)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("10", 10),
        (10.0, 10),
        ("1h30min", timedelta(minutes=90)),
        ("7D", timedelta(7)),
        (np.timedelta64(10**9, "ns"), timedelta(seconds=1)),
    ],
)
def test_horizons(given, meant):
    config = sl.Config(horizon=given)
    assert config.horizon == meant
    assert sl.Config(**config.model_dump(mode="json")) == config


def test_a_later_span_or_halflife_replaces_the_other():
    assert sl.Config(span=5).replace(halflife=3) == sl.Config(halflife=3)
    assert sl.Config(halflife=3).replace(span=5) == sl.Config(span=5)
    assert sl.Config(halflife=3).replace(stop=1).differences(sl.Config(halflife=3)) == {
        "stop": (1, 2)
    }


@pytest.mark.parametrize("text", ["2024-05-01T12:00:00Z", "1969-12-31T23:59:59.000000001Z"])
def test_stamps_keep_every_nanosecond(text):
    assert format_stamp(to_nanoseconds(text)) == text


def test_epoch_units():
    assert [epoch_unit(1.7e9 * 1000**k) for k in range(4)] == [10**9, 10**6, 10**3, 1]
    with pytest.raises(sl.InputError, match="no unit"):
        epoch_unit(16799904000000000)


@pytest.mark.parametrize(("given", "timeout"), [("0.0", "zero"), (0, "zero"), ("1e-3", "sign")])
def test_only_a_threshold_above_0_implies_the_sign(given, timeout):
    assert sl.Config(threshold=given).timeout == timeout


def test_an_editor_can_complete_every_setting():
    assert set(sl.config.Rules.__annotations__) == set(sl.Config.model_fields)
