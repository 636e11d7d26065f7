import pytest

import streamlabel as sl
from benchmarks.inputs import real, walk
from benchmarks.plain import PlainLabeler


def assert_same_records(market, **rules):
    """Bar by bar, to the bit. Returns the labels."""
    ours, plain, labels = sl.Labeler(**rules), PlainLabeler(**rules), []
    for number, time in enumerate(market.time.tolist()):
        for row, symbol in enumerate(market.symbols):
            bar = {name: float(rows[row, number]) for name, rows in market.fields.items()}
            found = plain.update(symbol, time, **bar)
            assert found == ours.update(symbol, time, **bar)
            labels += found
    return labels


@pytest.mark.parametrize(
    "rules", [{}, {"profit": 3, "stop": 1, "span": 5}, {"profit": 9, "stop": 9, "horizon": 100}]
)
@pytest.mark.parametrize("shape", [{}, {"ranges": True, "fat_tails": True}])
def test_the_records_are_ours(rules, shape):
    labels = assert_same_records(walk(2, 1500, **shape), **rules)
    assert {label.outcome for label in labels} == {"profit", "stop", "timeout"}


def test_a_flat_market_opens_no_window():
    market = walk(1, 2000)
    market.close[0, 500:1500] = market.close[0, 500]
    assert 1000 < len(assert_same_records(market)) < 1500


def test_real_bars_with_gaps_and_ties(market_data):
    labels = assert_same_records(
        real(market_data / "aapl_daily.csv", ranges=True), stop=0.5, profit=1
    )
    assert any(label.gapped for label in labels)
    assert any(label.ambiguous for label in labels)
