"""How the service runs. No setting here changes what a label is."""

import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Self
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from streamlabel.bars.spec import BarSpec, check_trade_features
from streamlabel.config import Config, Duration, Settings
from streamlabel.errors import ConfigError
from streamlabel.service.sources import InputSettings
from streamlabel.sessions import check_session
from streamlabel.times import DAY
from streamlabel.wire import topics
from streamlabel.wire.broker import DEFAULT_INSTANCE, BrokerSettings


class IntakeSettings(Settings):
    """The settings that decide which input counts. The state file keeps them, for recovery."""

    prefix: str = Field(
        default="",
        pattern=r"^([A-Za-z0-9_-]+/)*$",
        description="goes before bars/ and the other input topics, such as crypto/",
    )
    symbols: tuple[str, ...] = Field(
        default=(), description="take only these symbols, such as AAPL,MSFT"
    )
    inputs: tuple[InputSettings, ...] = ()
    trade_bars: str | None = Field(
        default=None, description="build bars from trades, such as time:1min or dollar:1e6"
    )
    trade_session: str | None = Field(
        default=None, description="makes each time:1D bar of one session (default: the rules')"
    )
    trade_timezone: str | None = Field(
        default=None, description="the zone whose midnights divide bars of whole days"
    )
    trade_features: tuple[str, ...] = Field(
        default=(), description="those of buy_volume,trades,vwap that built bars carry as features"
    )
    log_bars: bool = Field(
        default=False, description="give learners the bars, for learn --features module:function"
    )
    max_symbols: int = Field(default=200_000, ge=1, description="further symbols are refused")
    max_open_windows: int = Field(
        default=10_000_000, ge=1, description="beyond it, for each name, bars open no window"
    )
    max_waiting_signals: int = Field(
        default=1_000_000, ge=1, description="so many may wait for their bars, for each name"
    )
    max_message_bytes: int = Field(
        default=2**24, ge=100, le=2**28, description="larger messages are refused"
    )
    max_ahead: Duration = Field(
        default=timedelta(days=1),
        description="stamps further ahead of the clock are refused (default: 1D)",
    )
    max_jump: Duration = Field(
        default=timedelta(days=30),
        description="after a longer and unusual leap, a bar waits for the next (default: 30D)",
    )
    reorder: int = Field(
        default=3, ge=0, le=100, description="so many later bars wait for one that is missing"
    )
    settle: Duration | None = Field(
        default=None, description="each bar waits so long for corrections, by the wall clock"
    )

    @field_validator("trade_bars")
    @classmethod
    def _check_bar_spec(cls, text: str | None) -> str | None:
        if text is not None:
            BarSpec.parse(text)
        return text

    @field_validator("trade_session")
    @classmethod
    def _check_session(cls, session: str | None) -> str | None:
        return None if session is None else check_session(session)

    @field_validator("trade_timezone")
    @classmethod
    def _check_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in available_timezones():
            raise ValueError(f"{name[:60]!r} is no time zone such as 'America/New_York'")
        return name

    @field_validator("trade_features")
    @classmethod
    def _check_trade_features(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        check_trade_features(names)
        return names

    @field_validator("symbols", "trade_features", mode="before")
    @classmethod
    def _split_commas(cls, given: object) -> object:
        listed = [given] if isinstance(given, str) else given
        if not isinstance(listed, list | tuple):
            return given
        return [name for text in listed for name in re.split(r"\s*,\s*", str(text)) if name]

    def under(self, configs: Sequence[Config]) -> Self:
        """With the rules' session for daily bars of trades, unless that is set."""
        spec = BarSpec.parse(self.trade_bars) if self.trade_bars else None
        if self.trade_session or spec is None or (spec.kind, spec.size) != ("time", DAY):
            return self
        session, *others = {config.session for config in configs}
        if others:
            raise ConfigError("trade_session: the rules differ in session; name one for the bars")
        return self.model_copy(update={"trade_session": session})


class ServiceSettings(IntakeSettings, BrokerSettings):
    """The settings of a service, as in the `[service]` table of its TOML file."""

    state: Path | None = Field(
        default=None, description="the state file (default: streamlabel-<instance>.db)"
    )
    labels_topic: str = Field(
        default="labels/{name}/{symbol}", description="without {symbol}, bursts are packed"
    )
    retention_mb: float = Field(
        default=1024, gt=0, description="the log keeps the newest labels up to this size"
    )
    bar_retention_mb: float = Field(
        default=1024, gt=0, description="the newest bars that counted are kept up to this size"
    )
    publish_bars: bool = Field(default=True, description="publish the bars that counted")
    stale_after: Duration | None = Field(
        default=None, description="report unhealthy after so long in a session without a bar"
    )
    retire: tuple[str, ...] = Field(
        default=(), description="censor the windows of this name, which no longer runs"
    )
    redelivery_wait: float = Field(
        default=35,
        ge=0,
        description="seconds to wait for resent bars after reconnecting to a broker without MQTT 5",
    )
    metrics_port: int | None = Field(
        default=None, ge=1, le=65535, description="serve /metrics and /health on this port"
    )
    metrics_host: str = Field(default="127.0.0.1", description="the address to serve them on")
    web_port: int | None = Field(
        default=None, ge=1, le=65535, description="serve the live page on this port of 127.0.0.1"
    )

    @model_validator(mode="after")
    def _check_labels_topic(self) -> Self:
        topics.check_template(self.labels_topic, self.prefix)
        return self

    @model_validator(mode="after")
    def _check_input_topics(self) -> Self:
        """A broker may deliver a message once for each filter that matches it."""
        taken = topics.input_filters(self.prefix, (), any_text=True)
        taken += [f"{topics.ROOT}/#", topics.labels(self.labels_topic, None, None)]
        for source in self.inputs:
            for other in taken:
                if topics.overlap(source.filter, other):
                    raise ValueError(f"inputs: the topic {source.topic} overlaps {other}")
            taken.append(source.filter)
        return self

    @property
    def instance_name(self) -> str:
        return self.instance or DEFAULT_INSTANCE

    @property
    def state_file(self) -> Path:
        return (self.state or Path(f"streamlabel-{self.instance_name}.db")).expanduser()

    @property
    def intake(self) -> IntakeSettings:
        return IntakeSettings(**{name: getattr(self, name) for name in IntakeSettings.model_fields})
