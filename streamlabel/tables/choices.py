"""Where a frame has the columns that the caller named."""

from collections.abc import Collection, Mapping
from typing import Any

from streamlabel import names
from streamlabel.errors import ConfigError, InputError
from streamlabel.names import Chosen, listed
from streamlabel.tables import resolver
from streamlabel.tables.frames import Frame
from streamlabel.tables.stamps import Times, find_times


def read_choices(fields: Mapping[str, Any] | None) -> dict[str, str | None]:
    try:
        return names.read_choices(fields)
    except ValueError as error:
        raise ConfigError(f"fields: {error}") from None


def locate_fields(
    frame: Frame, fields: Mapping[str, Any] | None, settled: Mapping[str, str | None] | None = None
) -> Chosen:
    """`settled` are the choices with which `read_bars` made the frame. `fields` override them."""
    if not (fields or settled):
        return {}
    kept = {key: name for key, name in (settled or {}).items() if name in (None, *frame.names)}
    return resolver.locate_choices(frame, kept | read_choices(fields))


def locate_features(frame: Frame, features: Collection[Any]) -> dict[Any, int]:
    for name in features:
        if frame.labels.count(name) != 1:
            found = listed(frame.labels)
            raise InputError(f"the feature {name!r:.80} must be one column; found {found}")
    return {name: frame.labels.index(name) for name in features}


def choose_times(frame: Frame, index: Any, chosen: Chosen, features: Collection[int]) -> Times:
    if chosen.get("clock") is not None:
        raise InputError("join the date and the time of day into one time column")
    place = chosen.get("time")
    if place is None:
        return find_times(frame, index, features, may_be_untimed="time" in chosen)
    return Times(frame.column(place), place)
