"""How to reach the broker."""

import ssl
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple, Self
from urllib.parse import unquote, urlsplit

from pydantic import Field, SecretStr, field_validator, model_validator

from streamlabel.config import Settings
from streamlabel.errors import ConfigError

DEFAULT_BROKER = "mqtt://localhost:1883"
DEFAULT_INSTANCE = "main"
_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class BrokerAddress(NamedTuple):
    """The parts of a broker's URL that are safe to show."""

    scheme: str
    host: str
    port: int

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


def _address(url: str) -> BrokerAddress:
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
    return BrokerAddress(parts.scheme, parts.hostname, port or _PORTS[parts.scheme])


class BrokerSettings(Settings):
    """How the service and its clients reach the broker. Pass it wherever a URL is taken.

    Args:
        broker: An mqtt://, mqtts://, ws:// or wss:// URL.
        instance: The one service to deal with; by default, all on the broker.
        username: The login.
        password: Its password, or name a `password_file` that holds it.
        ca_file: Certificates to trust for TLS, instead of the system's.
        cert_file: A client certificate for TLS, with `key_file` if its key is separate.
        protocol: The MQTT version. "auto" tries 5, then 3.1.1.
        packet_bytes: The largest message to publish.
    """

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
        default=120_000, ge=4000, le=2**24, description="the largest message that we publish"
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

    def __repr_args__(self) -> Iterator[tuple[str, object]]:
        """The address without its login, and whatever else was set."""
        yield "broker", str(self.address)
        for name in type(self).model_fields:
            if name in self.model_fields_set - {"broker"}:
                yield name, getattr(self, name)

    @property
    def address(self) -> BrokerAddress:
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


def as_broker(broker: str | BrokerSettings, instance: str | None = None) -> BrokerSettings:
    """The settings for a URL, or these settings; for another `instance` if one is named."""
    if not isinstance(broker, BrokerSettings):
        return BrokerSettings(broker=broker, instance=instance)
    if instance is None:
        return broker
    given = {name: getattr(broker, name) for name in BrokerSettings.model_fields}
    given["instance"] = instance
    return BrokerSettings(**given)
