"""A read-only page on a running service, for a browser on the same machine."""

from streamlabel.live.server import live_page

__all__ = ["live_page"]
