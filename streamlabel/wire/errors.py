"""What can go wrong between the service, its broker and its clients."""

from streamlabel.errors import StreamlabelError


class BrokerError(StreamlabelError):
    """The broker cannot be reached, or the connection to it has ended."""


class DeniedError(BrokerError):
    """The broker refused our login, a subscription or a publish, or failed our check of it."""


class ServiceError(StreamlabelError):
    """The service does not answer, or is not the only one of its name."""


class StorageError(StreamlabelError):
    """The state file cannot be written just now. It still holds the last commit."""


class OffsetError(StreamlabelError, ValueError):
    """The labels that were asked for have expired, or belong to another log."""


class RestoredError(OffsetError):
    """The service was restored from a backup, which holds `log` only before the offset `end`."""

    log: str
    end: int
