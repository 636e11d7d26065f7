"""What a user can say about a file. Light enough to import for `--help`."""

import codecs
import os
from collections.abc import Iterable, Mapping, Sequence
from datetime import tzinfo
from typing import Any, Literal, TypedDict

from pydantic import Field, field_validator

from streamlabel.bars.spec import BarSpec
from streamlabel.config import Settings
from streamlabel.names import plain, read_choices
from streamlabel.sessions import check_session
from streamlabel.times import parse_zone


class ReadKeywords(TypedDict, total=False):
    """The options of `read_bars` as keywords, so that an editor can complete them."""

    symbol: str | None
    fields: Mapping[str, str | int | None] | None
    timezone: str | tzinfo | None
    dayfirst: bool | None
    date_format: str | None
    decimal: Literal[".", ","] | None
    encoding: str | None
    sheet: str | None
    adjust: bool
    actions: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
    bars: str | None
    session: str | None
    returns: str
    features: Iterable[str] | None


class ReadOptions(Settings):
    """The options of `read_bars`. The same names serve as flags, but `fields` is `--map`."""

    symbol: str | None = Field(
        default=None, min_length=1, description="the symbol of a file that has no symbol column"
    )
    fields: dict[str, str | None] = Field(
        default={},
        description="the column, by name or number, that holds a field: close=Ultimo; "
        "split= says that none does",
    )
    timezone: str | None = Field(
        default=None, description="the zone of stamps that have none, such as America/New_York"
    )
    dayfirst: bool | None = Field(
        default=None, description="whether 01/02/2024 is in February, where the file does not show"
    )
    date_format: str | None = Field(
        default=None, description="a strptime format for unusual dates, such as %y%m%d"
    )
    decimal: Literal[".", ","] | None = Field(
        default=None, description="the decimal mark, where the file does not show"
    )
    encoding: str | None = Field(
        default=None, description="the encoding of text, if it is not recognised"
    )
    sheet: str | None = Field(default=None, description="the sheet of a workbook that has several")
    adjust: bool = Field(default=True, description="use adjusted prices if there are any (default)")
    actions: tuple[str, ...] = Field(
        default=(), description="a file of splits and dividends, for raw prices"
    )
    bars: str | None = Field(
        default=None,
        description="build bars from trades: time:1min, tick:500, volume:1000, dollar:1e6, or "
        "tick_imbalance:50 and the like",
    )
    session: str | None = Field(
        default=None, description="the session whose trades make one daily bar, such as XNYS"
    )
    returns: Literal["simple", "log", "difference"] = Field(
        default="simple", description="under difference, a trade or a quote at 0 counts"
    )
    features: tuple[str, ...] = Field(
        default=(),
        description="other columns to carry along, separated by commas; "
        "for label and run also module:function, which makes them from a symbol's bars",
    )

    @field_validator("fields", mode="before")
    @classmethod
    def _check_fields(cls, given: Any) -> dict[str, str | None]:
        return read_choices(given)

    @field_validator("actions", mode="before")
    @classmethod
    def _list_paths(cls, given: Any) -> Any:
        paths = given if isinstance(given, list | tuple) else [given]
        if not all(isinstance(path, str | os.PathLike | None) for path in paths):
            raise ValueError("must be a path or a list of paths")
        return [os.fspath(path) for path in paths if path is not None]

    @field_validator("features", mode="before")
    @classmethod
    def _list_features(cls, given: Any) -> Any:
        if isinstance(given, str):
            return (given,)
        return () if given is None else given

    @field_validator("features")
    @classmethod
    def _check_features(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if plain(name) in ("symbol", "time"):
                raise ValueError(f"every bar has its {name!r} already")
        return tuple(dict.fromkeys(names))

    @field_validator("timezone", mode="before")
    @classmethod
    def _check_zone(cls, zone: Any) -> str | None:
        if zone is None:
            return None
        parse_zone(str(zone))
        return str(zone)

    @field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"{name!r} is not a text encoding") from None
        return name and codecs.lookup(name).name

    @field_validator("session")
    @classmethod
    def _check_session(cls, session: str | None) -> str | None:
        return session and check_session(session)

    @field_validator("bars")
    @classmethod
    def _check_bars(cls, spec: str | None) -> str | None:
        if spec is not None:
            BarSpec.parse(spec)
        return spec
