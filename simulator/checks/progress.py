"""Explains an engine that stopped making progress."""

from typing import NoReturn

from pagedcheck.simulator.ledger import Ledger, Tenant
from pagedcheck.spec.protocols.engine import Engine

# The further along a stuck request is, the likelier that it holds up the others.
_STATES = ("running", "loading", "loaded", "preempted", "waiting")


def _state(tenant: Tenant) -> str:
    if tenant.running or tenant.loading:
        return "running" if tenant.running else "loading"
    if tenant.tables:
        return "loaded"
    return "preempted" if tenant.num_admissions else "waiting"


def report_stall(ledger: Ledger, engine: Engine, spinning: bool) -> NoReturn:
    stuck = [tenant for tenant in ledger.tenants.values() if not tenant.finished]
    tenant = min(stuck, key=lambda tenant: _STATES.index(_state(tenant)))
    state, node = _state(tenant), ledger.layout.node
    what = "Steps run, but no request advances" if spinning else "Every step is empty"
    signature = "livelock" if spinning else state if state in _STATES[:2] else "not admitted"
    if any(other.num_failed_loads > 2 for other in stuck):
        signature, what = "retries a load", f"A load fails again and again. {what}"
    ledger.observer.fail(
        "progress.finishes",
        signature,
        f"Request {tenant.name!r} never ends: it stays {state}, with {tenant.settled} of"
        f" {tenant.known} tokens computed. {what}, though nothing else is to arrive or land."
        f" {engine.pool.num_free()} of {node.num_blocks - 1} blocks are free, and the token budget"
        f" is {node.token_budget}.",
    )
