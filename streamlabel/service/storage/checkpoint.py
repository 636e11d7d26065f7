"""What the state file says about itself, and whether it may run under the settings at hand."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec import Struct

from streamlabel.config import Config
from streamlabel.errors import StateError
from streamlabel.service.delivery import Memory
from streamlabel.service.settings import IntakeSettings
from streamlabel.service.storage.store import Store

_AFRESH = "or start afresh with another --state"


class CheckpointHeader(Struct):
    """The settings under which the checkpoint and the journal were written, by name."""

    log: str
    rules: list[dict[str, Any]]
    intake: dict[str, Any]
    retired: list[str] = []
    #: New names, which have yet to label the bars that are kept.
    cold: list[str] = []
    #: By stream: each name that its log had before a backup was restored, and where it ended.
    ancestors: dict[str, dict[str, int]] = {}
    #: The offsets between which repairs have logged their labels.
    repairs: list[tuple[int, int]] = []

    @property
    def configs(self) -> list[Config]:
        return [Config.from_stored(rules) for rules in self.rules]

    @property
    def intake_settings(self) -> IntakeSettings:
        known = IntakeSettings.model_fields
        return IntakeSettings(**{name: v for name, v in self.intake.items() if name in known})

    @property
    def instance(self) -> str:
        return self.log.partition(".")[0]


class Checkpoint(Struct):
    header: CheckpointHeader
    memory: Memory
    #: Where each log ended.
    ends: dict[str, int]


def load_checkpoint(store: Store) -> Checkpoint:
    checkpoint = store.get("checkpoint", Checkpoint)
    if checkpoint is None:
        raise store.damaged("it has no settings")
    return checkpoint


def check_settings(
    path: Path, stored: CheckpointHeader, wanted: CheckpointHeader, retire: Collection[str]
) -> list[str]:
    """Refuse what would mix old windows with new rules. Returns the names to retire."""
    if stored.instance != wanted.instance:
        raise StateError(
            f"{path} belongs to the instance {stored.instance!r}: use that name, {_AFRESH}"
        )
    configs = {config.name: config for config in wanted.configs}
    for name in configs:
        if name in stored.retired or name in retire:
            raise StateError(f"the name {name!r} is retired in {path}: use another, {_AFRESH}")
    leaving = []
    for old in stored.configs:
        if old.name not in configs and old.name not in retire:
            raise StateError(
                f"{path} has windows under the name {old.name!r}, which is not configured: "
                f"configure it again, censor them with --retire {old.name}, {_AFRESH}"
            )
        if old.name not in configs:
            leaving.append(old.name)
        elif differences := old.differences(configs[old.name]):
            if differences == {"deadline": ("next_bar", "strict")}:
                raise StateError(
                    f"{path} has windows of {old.name!r} that end on the first bar at or after "
                    'their deadline. To carry on with them, set deadline = "next_bar". For strict '
                    f"deadlines, give the rules their own --name and --retire {old.name}, {_AFRESH}"
                )
            listed = ", ".join(
                f"{name} was {was!r} and is now {now!r}" for name, (was, now) in differences.items()
            )
            raise StateError(
                f"{path} was made under other rules for {old.name!r}: {listed}. Go back to "
                f"those, give the new rules their own --name and --retire {old.name}, {_AFRESH}"
            )
    for setting in ("trade_bars", "trade_session", "trade_timezone"):
        was = stored.intake.get(setting)
        now = wanted.intake[setting]
        if stored.intake["trade_bars"] and was != now:
            raise StateError(
                f"{path} was made with {setting} = {was!r}, not {now!r}: go back to that, {_AFRESH}"
            )
    return leaving
