"""Stop a run on Ctrl-C, SIGTERM or SIGHUP by an exception, which clears its unfinished files and its workers away."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

STOPS = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP")]
REPEAT_SECONDS = 0.1


@contextmanager
def stoppable() -> Iterator[None]:
    """After one of these signals, the block ends in KeyboardInterrupt, unless it was about to finish.

    Python raises it wherever the run happens to be, and a library may swallow it there, or turn it into another error.
    So it is raised again until the block has ended, but never into the handling of an exception, which cleans up.
    """
    received: list[signal.Signals] = []
    ended, report = threading.Event(), sys.unraisablehook

    def stop(number: int, _: object) -> None:
        received.append(signal.Signals(number))
        sys.unraisablehook = lambda _: None  # a finalizer that is cut short would print its trace
        if not ended.is_set() and sys.exception() is None:
            raise KeyboardInterrupt

    def repeat() -> None:
        while not ended.wait(REPEAT_SECONDS):
            if received:
                _thread.interrupt_main(received[0])

    # What nohup or a shell ignores stays ignored.
    before = {each: handler for each in STOPS if (handler := signal.getsignal(each)) != signal.SIG_IGN}
    (repeater := threading.Thread(target=repeat, daemon=True)).start()
    try:
        for each in before:
            signal.signal(each, stop)
        yield
    except Exception as error:
        if received:
            raise KeyboardInterrupt from error
        raise
    finally:
        ended.set()
        repeater.join()
        sys.unraisablehook = report
        for each, handler in before.items():
            signal.signal(each, handler)
