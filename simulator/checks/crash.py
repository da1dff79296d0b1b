"""Turns an exception of the code under test into a violation."""

import keyword
import re

from pagedcheck.simulator.observer import Observer
from pagedcheck.spec.protocols.engine import EngineCrash


def report_crash(observer: Observer, crash: EngineCrash) -> None:
    error = type(crash.error).__name__
    detail = f" ({str(crash.error)[:200]})" if str(crash.error) else ""
    where = f" It comes from `{crash.statement}` at {crash.place}." if crash.place else ""
    observer.report(
        "crash.no-exception",
        f"{error} in {crash.call}: {_shape(crash.statement)}".rstrip(": "),
        f"The scheduler's {crash.call} raises {error}{detail}, which stops the engine.{where}",
        culprit="connector" if crash.in_connector else "scheduler",
    )


def _shape(statement: str) -> str:
    """A statement without its names and strings: it tells two assertions apart, and survives a
    rename or a move.
    """
    bare = re.sub(r"""f?(["']).*?(\1|$)|#.*""", "", statement)
    return re.sub(
        r"[A-Za-z_][\w.]*", lambda m: m[0] if keyword.iskeyword(m[0]) else "_", bare
    ).strip()
