"""How to reach the broker, and how the service runs. No setting here changes what a label is."""

import re
import ssl
from datetime import timedelta
from pathlib import Path
from typing import Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from streamlabel.config import Duration, Settings
from streamlabel.errors import ConfigError
from streamlabel.files.options import BarSpec
from streamlabel.wire import topics

DEFAULT_BROKER = "mqtt://localhost:1883"
DEFAULT_INSTANCE = "main"
_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class Address(NamedTuple):
    """The parts of a broker's URL that are safe to show."""

    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def _address(url: str) -> Address:
    # No error here quotes the URL, since it may hold a password.
    try:
        parts = urlsplit(url)
        port = parts.port
    except ValueError:
        parts = None
    if parts is None or "@" in parts.path + parts.query + parts.fragment:
        raise ValueError("is not a valid URL; percent-encode any / ? # or [ in a password")
    if parts.scheme not in _PORTS or not parts.hostname:
        raise ValueError("must be a URL such as mqtt://host:1883, or mqtts://, ws:// or wss://")
    return Address(parts.scheme, parts.hostname, port or _PORTS[parts.scheme])


class BrokerSettings(Settings):
    """How the service and its clients reach the broker."""

    broker: str = Field(
        default=DEFAULT_BROKER, repr=False, description="an mqtt://, mqtts://, ws:// or wss:// URL"
    )
    instance: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z0-9_-]{1,40}$",
        description="a service's name, where several share the broker",
    )
    username: str | None = Field(default=None, description="the broker login")
    password: SecretStr | None = None
    password_file: Path | None = Field(
        default=None, description="a file that holds the password; or set STREAMLABEL_PASSWORD"
    )
    ca_file: Path | None = Field(
        default=None, description="certificates to trust for TLS, instead of the system's"
    )
    cert_file: Path | None = Field(default=None, description="a client certificate for TLS")
    key_file: Path | None = Field(default=None, description="its key, if in a separate file")
    protocol: Literal["auto", "5", "3.1.1"] = Field(
        default="auto", description="the MQTT version; auto tries 5, then 3.1.1"
    )
    packet_bytes: int = Field(
        default=120_000, ge=50_000, le=2**24, description="the largest message that we publish"
    )

    @field_validator("broker")
    @classmethod
    def _check_url(cls, url: str) -> str:
        _address(url)
        return url

    @field_validator("protocol", mode="before")
    @classmethod
    def _allow_number(cls, version: object) -> str:
        return str(version)

    @model_validator(mode="after")
    def _refuse_unused_secrets(self) -> Self:
        if (self.ca_file or self.cert_file) and not self.uses_tls:
            raise ValueError("ca_file and cert_file need an mqtts:// or wss:// broker")
        if self.key_file and not self.cert_file:
            raise ValueError("key_file: needs cert_file")
        if (self.password or self.password_file) and not self.login:
            raise ValueError("a password needs a username")
        return self

    @property
    def address(self) -> Address:
        return _address(self.broker)

    @property
    def uses_tls(self) -> bool:
        return self.address.scheme in ("mqtts", "wss")

    @property
    def login(self) -> str | None:
        return self.username or unquote(urlsplit(self.broker).username or "") or None

    def tls_context(self) -> ssl.SSLContext | None:
        if not self.uses_tls:
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file, password="")
        except OSError as error:
            files = ", ".join(str(f) for f in (self.ca_file, self.cert_file, self.key_file) if f)
            raise ConfigError(f"cannot load the TLS files {files}: {error}") from None
        return context

    def read_password(self) -> str | None:
        if self.password_file:
            try:
                return self.password_file.read_text(encoding="utf-8-sig").rstrip("\r\n")
            except UnicodeDecodeError:
                raise ConfigError(f"password_file: save {self.password_file} as UTF-8") from None
        if self.password:
            return self.password.get_secret_value()
        return unquote(urlsplit(self.broker).password or "") or None


def as_broker(broker: str | BrokerSettings) -> BrokerSettings:
    return broker if isinstance(broker, BrokerSettings) else BrokerSettings(broker=broker)


class IntakeSettings(Settings):
    """The settings that decide which input counts. The state file keeps them, for recovery."""

    prefix: str = Field(
        default="",
        pattern=r"^([A-Za-z0-9_-]+/)*$",
        description="goes before bars/, trades/, signals/ and close/, such as crypto/",
    )
    symbols: tuple[str, ...] = Field(
        default=(), description="take only these symbols, such as AAPL,MSFT"
    )
    trade_bars: str | None = Field(
        default=None, description="build bars from trades, such as time:1min or dollar:1e6"
    )
    max_symbols: int = Field(default=200_000, ge=1, description="further symbols are refused")
    max_open_windows: int = Field(
        default=10_000_000, ge=1, description="beyond it, for each name, bars open no window"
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

    @field_validator("trade_bars")
    @classmethod
    def _check_bar_spec(cls, text: str | None) -> str | None:
        if text is not None:
            BarSpec.parse(text)
        return text

    @field_validator("symbols", mode="before")
    @classmethod
    def _split_commas(cls, given: object) -> object:
        listed = [given] if isinstance(given, str) else given
        if not isinstance(listed, list | tuple):
            return given
        return [name for text in listed for name in re.split(r"\s*,\s*", str(text)) if name]


class ServiceSettings(IntakeSettings, BrokerSettings):
    """The `[service]` table."""

    state: Path | None = Field(
        default=None, description="the state file (default: streamlabel-<instance>.db)"
    )
    labels_topic: str = Field(
        default="labels/{name}/{symbol}", description="without {symbol}, bursts are packed"
    )
    retention_mb: float = Field(
        default=1024, gt=0, description="the log keeps the newest labels up to this size"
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

    @model_validator(mode="after")
    def _check_labels_topic(self) -> Self:
        topics.check_template(self.labels_topic, self.prefix)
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
