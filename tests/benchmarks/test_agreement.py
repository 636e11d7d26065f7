import numpy as np
import pytest

from benchmarks.agreement import DisagreementError, check
from benchmarks.inputs import Market
from benchmarks.sides.job import SPAN, windows


def answer(**changes):
    columns = {"at": [3, 4, 7], "label": [1, 0, -1], "ret": [0.02, 0.001, -0.03], **changes}
    return {name: np.array(values) for name, values in columns.items()}


def test_rounding_is_no_disagreement():
    assert check(answer(), answer(ret=[0.02 + 1e-15, 0.001, -0.03])) == 3


def test_only_the_columns_of_the_peer_are_compared():
    assert check(answer(exit=[1.0, 2.0, 3.0]), answer()) == 3


@pytest.mark.parametrize(
    ("theirs", "cause"),
    [
        (answer(label=[1, 1, -1]), "label differs in 1 of 3 rows; at 4 we have 0 and the peer 1"),
        (answer(ret=[0.02, 0.001, -0.030001]), "ret differs"),
        (answer(ret=[0.02, np.nan, -0.03]), "ret differs"),
        (answer(at=[3, 4, 8]), r"only one has those at \[7, 8\]"),
        (answer(at=[4, 3, 7]), "another order"),
        (answer(at=[3, 4], label=[1, 0], ret=[0.02, 0.001]), "we have 3 rows and the peer 2"),
        ({"at": np.array([3, 4, 7])}, "nothing to compare"),
    ],
)
def test_a_difference_is_named(theirs, cause):
    with pytest.raises(DisagreementError, match=cause):
        check(answer(), theirs)


def test_two_empty_answers_do_not_agree():
    empty = answer(at=[], label=[], ret=[])
    with pytest.raises(DisagreementError, match="nothing to compare"):
        check(empty, empty)


@pytest.mark.parametrize("horizon", [3, "3s"])
def test_only_warm_up_flat_and_unfinished_windows_are_left_out(horizon):
    count = SPAN + 6
    market = Market(np.arange(count) * 10**9, {"close": np.ones((1, count))})
    volatility, label = np.full(count, 0.01), np.zeros(count)
    volatility[SPAN + 1], label[SPAN + 4] = 0, -1
    kept = windows(market, horizon, volatility, label=label)
    assert (kept["at"] - SPAN).tolist() == [0, 2, 4]
    assert kept["label"].tolist() == [0, 0, -1]
