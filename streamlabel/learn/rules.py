"""Keeps a learner to the rules of the table that it was run on."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import msgspec

from streamlabel.client.status import statuses
from streamlabel.config import Config
from streamlabel.errors import ConfigError
from streamlabel.wire.broker import BrokerSettings
from streamlabel.wire.entries import Entry

#: These add columns, or say how bars come. They do not change what a label means.
_INCIDENTAL = {
    *("name", "weights", "excursions", "indicators", "late_signal"),
    *("stamped", "interval", "max_idle", "misprint"),
}


def refuse_other_rules(own: str | None, other: str | None, target: str, where: str) -> None:
    """Each is JSON of the settings that are not the defaults, or None if they are not known."""
    if own is None or other is None:
        return
    defaults = Config().model_dump(mode="json")
    ours, theirs = (defaults | msgspec.json.decode(rules) for rules in (own, other))
    ignored = _INCIDENTAL if target == "meta" else {*_INCIDENTAL, "cost"}
    changes = [
        f"{setting} = {theirs[setting]!r}, not {ours[setting]!r}"
        for setting in defaults
        if setting not in ignored and ours[setting] != theirs[setting]
    ]
    if changes:
        raise ConfigError(
            f"this learner was run on labels of other rules than those of {where}, which has "
            f"{'; '.join(changes)}. Use the same rules or, to take the model on to these, "
            "forget_log() or --forget-log"
        )


async def under_rules(
    records: AsyncGenerator[Entry, None],
    broker: str | BrokerSettings,
    rules: str,
    name: str | None,
    target: str,
) -> AsyncGenerator[Entry, None]:
    """The records, once each log's service has shown that it labels by these rules."""
    checked: set[str] = set()
    async with aclosing(records):
        async for record in records:
            if name is None and getattr(record, "features", None) is not None:
                name = record.name
            if record.log not in checked and record.name == name:
                checked.add(record.log)
                for status in await statuses(broker):
                    if status.windows.log == record.log:
                        where = f"the service {status.instance!r}"
                        refuse_other_rules(rules, status.rules.get(name or ""), target, where)
            yield record
