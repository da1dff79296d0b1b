"""What a connector's own worker half owes, beyond the right KV."""

from pagedcheck.spec.config import LEASE_SECONDS, PD_CONNECTORS
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.ledger import RequestRecord


class Succeeds(Invariant):
    """A load fails only if something has gone wrong under it.

    A failed load is recomputed, so without this a connector that moves nothing would look sound.
    """

    name, _only_with = "transfer.succeeds", ("config.has_real_workers",)
    silent = (
        "The episode has had a fault, or time has passed before the load stalled, in which a lease"
        " may run out. Or the request has failed or been aborted on the prefill node, or the store"
        " was wiped after it arrived."
    )

    def on_failed_load(self, request: RequestRecord) -> None:
        if request.finished or request.source_is_lost:
            return
        if request.load_is_stalled:
            self.fail(
                f"The load of {request.name!r} stands still until it times out, though its KV is"
                " ready on the prefill node and no transfer has failed or been late.",
                "timed out",
                culprit="connector",
            )
        if not self._episode.is_disturbed:
            what = f"The load of {request.name!r} is reported as failed"
            logged = self._episode.first_error
            self.fail(
                f"{what}, though no transfer has failed or been late."
                f"{logged and f' The connector has logged: {logged}'}",
                culprit="connector",
            )


class LeaseEnds(Invariant):
    """A prefill node frees the blocks of a request once their lease has run out."""

    name = "progress.lease-ends"
    silent = "The node is paused, or a copy that it started is still in flight."

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        connector = layout.config.connector
        return connector is not None and connector.real_workers and connector.kind in PD_CONNECTORS

    def on_time_passed(self, is_copying: bool) -> None:
        if is_copying or self.ledger.holds != "nothing":
            return
        for request in self.ledger.requests.values():
            if request.sending and request.unwanted_seconds > LEASE_SECONDS:
                self.fail(
                    f"Request {request.name!r} still holds its blocks. For"
                    f" {request.unwanted_seconds} s the decode node has had no such request to"
                    f" renew their lease for, and that lasts {LEASE_SECONDS} s.",
                    blocks=self.ledger.needed_blocks(request),
                    culprit="connector",
                )
