"""Every topic name."""

import re
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from itertools import zip_longest
from typing import NamedTuple
from urllib.parse import quote, unquote

INPUTS = ("bars", "trades", "signals", "close", "clock")
#: Stands where the symbol would, in the topics of a publisher that numbers its messages.
NUMBERED = "$n"
#: Starts the name of a sender whose bars only warm their symbols, and give no labels.
WARMING = "warm-"
ROOT = "streamlabel"
_NUMBERED_TAIL = re.compile(r"\$n/([\w-]{1,64})/([0-9]{1,15})/([0-9]{1,15})", re.ASCII)


class Numbering(NamedTuple):
    """A message's place in its sender's stream."""

    sender: str
    number: int
    #: The lowest number that the sender can still send again.
    oldest: int


class Route(NamedTuple):
    kind: str
    symbol: str
    numbering: Numbering | None
    #: Which of the `[[inputs]]` tables describes the message, if it is not in our own format.
    source: int | None = None


def escape(text: str) -> str:
    """Text as one topic level. Dots are escaped too, since NATS reserves them."""
    return quote(text, safe="").replace(".", "%2E")


def route(topic: str, prefix: str) -> Route | None:
    """What an input topic carries, or None if it is no input topic."""
    kind, _, tail = topic.removeprefix(prefix).partition("/")
    if kind not in INPUTS or not topic.startswith(prefix):
        return None
    if tail[:1] == "$" and (match := _NUMBERED_TAIL.fullmatch(tail)):
        return Route(kind, "", Numbering(match[1], int(match[2]), int(match[3])))
    return Route(kind, unquote(tail), None)


def numbered(prefix: str, kind: str, place: Numbering) -> str:
    return f"{prefix}{kind}/{NUMBERED}/{place.sender}/{place.number}/{place.oldest}"


def input_filters(prefix: str, symbols: Collection[str], any_text: bool) -> list[str]:
    """For listed symbols: the bare topic, and each symbol in both spellings.

    NATS, which does not take `any_text`, refuses a filter with some characters that MQTT allows.
    """
    if not symbols:
        return [f"{prefix}{kind}/#" for kind in INPUTS]
    unfit = set("+#" if any_text else "+#. *>")
    plain = [symbol for symbol in symbols if not unfit & set(symbol) and symbol.isprintable()]
    names = dict.fromkeys([*map(escape, symbols), *plain])
    tails = ["", *(f"/{name}" for name in names)]
    return [f"{prefix}{kind}{tail}" for kind in INPUTS for tail in tails]


def numbered_filters(prefix: str) -> list[str]:
    return [f"{prefix}{kind}/{NUMBERED}/#" for kind in INPUTS]


def overlap(one: str, other: str) -> bool:
    """Whether some topic matches both MQTT filters. A topic is a filter that matches itself."""
    for ours, theirs in zip_longest(one.split("/"), other.split("/")):
        if "#" in (ours, theirs):
            return True
        if None in (ours, theirs) or (ours != theirs and "+" not in (ours, theirs)):
            return False
    return True


def check_template(template: str, prefix: str) -> None:
    levels = template.split("/")
    if not all(re.fullmatch(r"[\w-]+|\{name\}|\{symbol\}", level) for level in levels):
        raise ValueError("labels_topic: each level must be a word, {name} or {symbol}")
    if "{" in levels[0] or levels[0] == ROOT or route(template, prefix):
        raise ValueError("labels_topic: must start with a word that no other topic starts with")


def labels(template: str, name: str | None, symbol: str | None) -> str:
    """The topic of these labels. None stands for any, and gives a filter."""
    return template.format(
        name="+" if name is None else escape(name), symbol="+" if symbol is None else escape(symbol)
    )


def labels_by(template: str) -> Callable[[str, str], str]:
    """`labels` for one template, and quick for a name and symbol that it has seen."""
    return lru_cache(maxsize=2**16)(partial(labels, template))


def client_id(instance: str) -> str:
    """The name under which a broker keeps a service's session."""
    return f"streamlabel-{instance}"


def status(instance: str | None) -> str:
    return f"{ROOT}/{instance or '+'}/status"


def claim(instance: str) -> str:
    return f"{ROOT}/{instance}/claim"


def windows(instance: str) -> str:
    return f"{ROOT}/{instance}/windows"


def counted_bars(instance: str) -> str:
    return f"{ROOT}/{instance}/bars"


def censored(instance: str) -> str:
    return f"{ROOT}/{instance}/censored"


def refused(instance: str) -> str:
    return f"{ROOT}/{instance}/refused"


def request(instance: str) -> str:
    return f"{ROOT}/{instance}/request"


def reply(instance: str | None, client: str) -> str:
    return f"{ROOT}/{instance or '+'}/reply/{client}"


def predictions(model: str, symbol: str) -> str:
    return f"predictions/{model}/{escape(symbol)}"


def learner(model: str | None) -> str:
    """Where a learner's status is retained. None stands for any, and gives a filter."""
    return f"learners/{model or '+'}"


def control(topic: str) -> tuple[str, str]:
    """The instance and purpose of one of the topics above; empty for any other topic."""
    levels = topic.split("/", 3)
    return (levels[1], levels[2]) if len(levels) > 2 and levels[0] == ROOT else ("", "")
