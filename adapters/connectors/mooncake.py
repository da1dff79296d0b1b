"""Mooncake's P/D connector. The proxy gives both sides one transfer id, and passes nothing on."""

from typing import Any

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.spec.protocols.engine import Leg
from pagedcheck.spec.protocols.transfers import Offer, Pull, Transfer

NEEDED_BY = ("pd",)


class Mooncake(Translator):
    name = "MooncakeConnector"

    def request_params(self, request: str, leg: Leg, ticket: Any) -> dict[str, Any]:
        if leg == "prefill":
            return {"do_remote_decode": True, "transfer_id": request}
        return {
            "do_remote_prefill": True,
            "transfer_id": request,
            "remote_engine_id": "prefill",
            "remote_bootstrap_addr": "never contacted",
        }

    def transfers(self, metadata: Any) -> list[Transfer]:
        transfers: list[Transfer] = [
            Pull(request, meta.local_block_ids)
            for requests in metadata.reqs_to_recv.values()
            for request, meta in requests.items()
        ]
        # A request is first announced with no blocks, and again with them when it ends.
        sends = metadata.reqs_to_send.items()
        return transfers + [Offer(request, blocks) for request, (_, blocks) in sends if any(blocks)]
