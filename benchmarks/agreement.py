"""The check that two sides gave the same answer, which comes before any timing."""

import numpy as np

from benchmarks.inputs import Array

#: Columns of equal length. `at` is each row's place in the input, counted symbol by symbol.
Answer = dict[str, Array]


class DisagreementError(Exception):
    pass


def check(ours: Answer, theirs: Answer) -> int:
    """Return the number of rows, if both sides have the same ones and agree on all peer columns."""
    if not len(ours["at"]) or len(theirs) < 2:
        raise DisagreementError("there is nothing to compare")
    if not np.array_equal(ours["at"], theirs["at"]):
        raise DisagreementError(
            f"we have {len(ours['at']):,} rows and the peer {len(theirs['at']):,}, or in another "
            f"order; only one has those at {np.setxor1d(ours['at'], theirs['at'])[:5].tolist()}"
        )
    for name, expected in theirs.items():
        found = ours[name]
        if found.dtype.kind == "f":  # the sides round their volatility differently
            same = np.isclose(found, expected, rtol=1e-7, atol=1e-11, equal_nan=True)
        else:
            same = found == expected
        if not same.all():
            row = same.argmin()
            raise DisagreementError(
                f"{name} differs in {np.count_nonzero(~same):,} of {len(same):,} rows; at "
                f"{ours['at'][row]} we have {found[row]} and the peer {expected[row]}"
            )
    return len(ours["at"])
