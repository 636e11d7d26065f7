"""The names of the indicators, as a setting gives them and as features carry them."""

from typing import Any, NamedTuple

#: Each kind, with the least number of bars that it takes. 0 takes no number.
KINDS = {"ret": 1, "rsi": 2, "ema": 2, "vol": 2, "range": 1, "volume": 2, "time_of_day": 0}
MAX_INDICATORS = 32
MAX_LENGTH = 10_000
STANDARD = (
    *("ret:1", "ret:5", "ret:20", "rsi:14", "ema:20"),
    *("vol:20", "range:20", "volume:20", "time_of_day"),
)


class Indicator(NamedTuple):
    kind: str
    length: int

    @classmethod
    def parse(cls, text: str) -> "Indicator":
        """Raises ValueError."""
        kind, _, length = text.partition(":")
        if kind not in KINDS:
            known = ", ".join(f"{name}:N" if least else name for name, least in KINDS.items())
            raise ValueError(f"there is no {text!r:.40}; choose from standard, {known}")
        if not KINDS[kind] and length:
            raise ValueError(f"{kind} takes no number")
        if KINDS[kind] and not (length.isdecimal() and KINDS[kind] <= int(length) <= MAX_LENGTH):
            raise ValueError(f"write {kind}:N, with N bars from {KINDS[kind]} to {MAX_LENGTH:,}")
        return cls(kind, int(length or 0))

    def __str__(self) -> str:
        return f"{self.kind}:{self.length}" if self.length else self.kind

    @property
    def feature(self) -> str:
        return str(self).replace(":", "_")


def parse_indicators(given: Any) -> tuple[str, ...]:
    """From a list, or from text with commas. Raises ValueError."""
    listed = [given] if isinstance(given, str) else given or ()
    if not isinstance(listed, list | tuple):
        raise ValueError('must be "standard", or a list such as ["ret:5", "rsi:14"]')
    names = [name.strip() for text in listed for name in str(text).split(",") if name.strip()]
    expanded = [one for name in names for one in (STANDARD if name == "standard" else [name])]
    result = tuple(dict.fromkeys(str(Indicator.parse(name)) for name in expanded))
    if len(result) > MAX_INDICATORS:
        raise ValueError(f"there may be at most {MAX_INDICATORS}")
    return result
