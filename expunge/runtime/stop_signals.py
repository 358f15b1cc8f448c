"""Waiting for the signal that stops a party."""

import os
import signal
from functools import partial

_NUMBERS = (signal.SIGTERM, signal.SIGINT)


class StopSignals:
    """Catches SIGTERM and SIGINT from now on. Only the main thread can make one.

    Linux may give a signal to any thread, and that wakes no other from a lock. So it is read from a pipe,
    to which Python writes its number in whichever thread takes it.
    """

    def __init__(self) -> None:
        self._pipe, written = os.pipe()
        os.set_blocking(written, False)
        signal.set_wakeup_fd(written)
        for number in _NUMBERS:
            signal.signal(number, lambda *_: None)
        # A user's estimator may fork and then end the fork, even before that has let go of the pipe.
        os.register_at_fork(
            before=partial(signal.pthread_sigmask, signal.SIG_BLOCK, _NUMBERS),
            after_in_parent=partial(signal.pthread_sigmask, signal.SIG_UNBLOCK, _NUMBERS),
            after_in_child=_restore_defaults,
        )

    def wait(self) -> None:
        """Return once either signal has come."""
        while os.read(self._pipe, 1)[0] not in _NUMBERS:
            pass


def _restore_defaults() -> None:
    signal.set_wakeup_fd(-1)
    for number in _NUMBERS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _NUMBERS)
