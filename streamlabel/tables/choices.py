"""Where a frame has the columns that the caller named, and which of the others are read."""

from collections.abc import Collection, Mapping
from typing import Any

from streamlabel import names
from streamlabel.errors import ConfigError, InputError
from streamlabel.names import (
    ADJUSTED,
    Chosen,
    Places,
    listed,
)
from streamlabel.schema import BAR_COLUMNS
from streamlabel.tables import resolver
from streamlabel.tables.frames import Frame
from streamlabel.tables.stamps import (
    Times,
    find_times,
)

_READ = frozenset((*BAR_COLUMNS, *ADJUSTED, "symbol", "features"))


def read_choices(fields: Mapping[str, Any] | None) -> dict[str, str | None]:
    try:
        return names.read_choices(fields)
    except ValueError as error:
        raise ConfigError(f"fields: {error}") from None


def locate_fields(frame: Frame, fields: Mapping[str, Any] | None) -> Chosen:
    return {} if fields is None else resolver.locate_choices(frame, read_choices(fields))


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
        return find_times(frame, index, features)
    return Times(frame.column(place), place)


def choose_fields(frame: Frame, found: Places, adjust: bool, chosen: Chosen) -> Places:
    """The columns to read, as `names.choose` has them."""
    found = dict(found)
    if "size" in found and "size" not in chosen and not frame.of_numbers([found["size"]]):
        del found["size"]
    places = names.choose(found, adjust, chosen)
    return {name: place for name, place in places.items() if name in _READ}
