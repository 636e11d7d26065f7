"""Loads the compiled kernel."""

import signal


def load_kernel() -> None:
    """Before the event loop starts, since compiling would stall it for longer than MQTT waits."""
    # The compiler's callbacks would swallow a KeyboardInterrupt, and there is nothing to clean up.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        from streamlabel.kernel.build import compile_all

        compile_all()
    finally:
        signal.signal(signal.SIGINT, handler)
