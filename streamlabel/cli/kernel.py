"""Loads the compiled kernel, and says so if it has to be compiled first."""

import signal
import sys

_NOTICE = "First run: compiling the kernel, which takes some seconds. It is kept."


def load_kernel() -> None:
    """Before the event loop starts, since compiling would stall it for longer than MQTT waits."""
    from numba.core import event

    class Notice(event.Listener):  # type: ignore[misc]
        said = False

        def on_start(self, _: object) -> None:
            if not self.said:
                self.said = True
                print(_NOTICE, file=sys.stderr)

        def on_end(self, _: object) -> None:
            pass

    # The compiler's callbacks would swallow a KeyboardInterrupt, and there is nothing to clean up.
    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with event.install_listener("numba:compile", Notice()):
            from streamlabel.engine.streaming import Engine

            engine = Engine()
            engine.update("warm-up", 0, 1.0)
            Engine.restore(engine.snapshot())
    finally:
        signal.signal(signal.SIGINT, handler)
