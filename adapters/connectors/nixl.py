"""NIXL, pull and push. Its scheduler half opens no socket until it is given handshake metadata."""

import copy
from typing import Any

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Leg
from pagedcheck.spec.protocols.transfers import HostCopy, Offer, Pull, Tables, Transfer

NEEDED_BY = ("pd",)


class NixlPull(Translator):
    name = "NixlConnector"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.offered: dict[str, Tables] = {}

    @classmethod
    def options(cls, layout: Layout) -> dict[str, Any]:
        assert layout.config.connector is not None
        # Its worker half refuses these as it starts, and that half is modelled.
        if layout.node.pipeline_stages > 1 and (layout.recurrent or layout.role != "kv_producer"):
            raise Unsupported("NIXL takes a pipeline only on a producer without Mamba layers")
        staged = layout.config.connector.host_buffer and layout.name == "prefill"
        return {"kv_buffer_device": "cpu" if staged else "cuda"}

    def request_params(self, request: str, leg: Leg, ticket: Any) -> dict[str, Any]:
        if leg == "prefill":
            return {"do_remote_decode": True, "do_remote_prefill": False}
        return copy.deepcopy(ticket) or {}

    def finished(self, request: str, params: Any) -> None:
        if params:
            self.offered[request] = params["remote_block_ids"]

    def offers(self, metadata: Any) -> list[Offer]:
        return [Offer(request, self.offered.pop(request)) for request in metadata.reqs_to_send]

    def transfers(self, metadata: Any) -> list[Transfer]:
        return [
            *(Pull(name, meta.local_block_ids) for name, meta in metadata.reqs_to_recv.items()),
            *(HostCopy(name, meta.local_block_ids) for name, meta in metadata.reqs_to_save.items()),
            *self.offers(metadata),
        ]


class NixlPush(NixlPull):
    """The prefill node writes instead of being read, but the same two lists are paired."""

    name = "NixlPushConnector"

    def request_params(self, request: str, leg: Leg, ticket: Any) -> dict[str, Any]:
        """The router gives both sides one id, by which they find each other."""
        return {**super().request_params(request, leg, ticket), "transfer_id": request}

    def offers(self, metadata: Any) -> list[Offer]:
        # Newer releases list the transfer id beside the tables.
        return [
            Offer(request, entry[0] if isinstance(entry[-1], str) else entry)
            for request, entry in metadata.push_finished_blocks.items()
        ]
