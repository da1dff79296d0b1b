"""Ctrl-C, and SIGTERM as CI sends it, both raise `KeyboardInterrupt` in the command."""

import signal
import sys
from typing import Any


def install() -> None:
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.default_int_handler)
    sys.unraisablehook = _raise_again


def _raise_again(unraisable: Any) -> None:
    """Python drops what a finalizer raises, and Z3's run all the time."""
    if unraisable.exc_type is KeyboardInterrupt:
        signal.setitimer(signal.ITIMER_REAL, 0.01)
    else:
        sys.__unraisablehook__(unraisable)
