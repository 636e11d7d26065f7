"""What can go wrong, by whose fault it is."""


class StreamlabelError(Exception):
    """Base of our errors. The message names the cause and is fit to show as it is."""


class ConfigError(StreamlabelError, ValueError):
    """A setting is unknown or impossible."""


class InputError(StreamlabelError, ValueError):
    """A table, file or message cannot be read."""


class BarError(InputError):
    """A bar was refused. Nothing has changed."""

    #: Position of the bar in the table that was passed, if it came in one.
    row: int | None = None


class StaleBarError(BarError):
    """A bar is older than its symbol's last, or conflicts with it."""


class SignalError(InputError):
    """A signal was refused. Nothing has changed."""


class LookAheadError(SignalError):
    """A signal came after a later bar of its symbol."""


class StateError(StreamlabelError, ValueError):
    """A snapshot or state file is damaged, too new, or was made under other settings."""


class MissingExtraError(StreamlabelError, ImportError):
    """A feature needs an optional library that is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the '{extra}' extra: "
            f"run pip install '.[{extra}]' in a checkout of streamlabel"
        )
