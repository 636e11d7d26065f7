"""How long to wait before trying again."""


class Backoff:
    """A wait that doubles with each failure in a row, from `first` up to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self.failures = 0

    @property
    def delay(self) -> float:
        """The wait that the next failure earns."""
        return min(self._first * 2.0 ** min(self.failures, 64), self._longest)

    def fail(self) -> float:
        """Count a failure, and return how long to wait."""
        delay = self.delay
        self.failures += 1
        return delay

    def reset(self) -> None:
        self.failures = 0
