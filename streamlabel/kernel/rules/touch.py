"""Which prices reach a barrier."""

from streamlabel.kernel.runtime.jit import inlined

#: A price this near to a barrier, relatively, touches it: 100 * 1.1 is a hair above 110.
TOLERANCE = 1e-12


@inlined
def touches(top: float, bottom: float, upper: float, lower: float) -> bool:
    """Whether a range of prices reaches a barrier. One that is off is NaN, and out of reach."""
    return (top >= least_touching(upper)) | (bottom <= most_touching(lower))


@inlined
def least_touching(upper: float) -> float:
    return upper - abs(upper) * TOLERANCE


@inlined
def most_touching(lower: float) -> float:
    return lower + abs(lower) * TOLERANCE
