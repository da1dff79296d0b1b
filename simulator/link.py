"""The link between a prefill node and a decode node: the proxy, and the reads of KV (A4).

The connectors' real worker halves need RDMA, so their pairing of blocks is modelled here: each
group's two lists are paired from the end.
"""

from dataclasses import dataclass
from functools import partial

from pagedcheck.simulator.ledger import Launch, Tenant
from pagedcheck.simulator.memory import Block
from pagedcheck.simulator.network import InFlight, Network
from pagedcheck.simulator.node import Node
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.protocols.engine import Output
from pagedcheck.spec.protocols.transfers import Offer, Pull
from pagedcheck.spec.scenario import Arrive


@dataclass
class _Passage:
    arrive: Arrive
    offer: Offer | None = None
    abandoned: bool = False
    """The client went away before the decode node had the request."""
    read: bool = False


class Link:
    def __init__(self, prefill: Node, decode: Node, network: Network) -> None:
        self.prefill, self.decode = prefill, decode
        self.network = network
        self.observer = decode.observer
        self.passages: dict[str, _Passage] = {}
        prefill.on_launch, prefill.on_finish = self._take_offers, self._forward
        decode.on_launch = self._take_pulls

    def arrive(self, arrive: Arrive) -> None:
        self.passages[arrive.request] = _Passage(arrive)
        self.prefill.add(arrive, "prefill")

    def node_serving(self, request: str) -> Node:
        """Where an abort goes. One that reaches the prefill node also stops the proxy."""
        if request in self.passages and request not in self.decode.ledger.tenants:
            self.passages[request].abandoned = True
            return self.prefill
        return self.decode

    def _forward(self, output: Output) -> None:
        passage = self.passages[output.request]

        def land() -> None:
            if not passage.abandoned:
                self.decode.add(passage.arrive, "decode", output.ticket)

        self.network.send(InFlight("main", f"proxy forwards {output.request!r}", land))

    def _take_offers(self, launch: Launch) -> None:
        for offer in launch.step.transfers:
            if isinstance(offer, Offer):
                self.passages[offer.request].offer = offer
                label = f"release of {offer.request!r}"
                land, ready = partial(self._release, launch, offer), partial(self._is_spent, offer)
                self.network.send(InFlight("prefill", label, land, ready))

    def _is_spent(self, offer: Offer) -> bool:
        """Read, declined, or sure to be left alone until its lease runs out."""
        passage = self.passages[offer.request]
        tenant = self.decode.ledger.tenants.get(offer.request)
        gone = tenant is not None and tenant.finished and not tenant.loading
        return passage.read or passage.abandoned or gone

    def _release(self, launch: Launch, offer: Offer) -> None:
        self.prefill.courier.report_later(launch, lambda result: result.sent.append(offer.request))

    def _take_pulls(self, launch: Launch) -> None:
        for pull in launch.step.transfers:
            if not isinstance(pull, Pull):
                continue
            passage = self.passages[pull.request]
            if self.decode.ledger.tenants[pull.request].loading:
                label, land = f"read of {pull.request!r}", partial(self._read, launch, pull)
                self.network.send(InFlight("main", label, land, partial(self._is_offered, pull)))
            else:
                passage.read = True

    def _is_offered(self, pull: Pull) -> bool:
        return self.passages[pull.request].offer is not None

    def _read(self, launch: Launch, pull: Pull) -> None:
        passage = self.passages[pull.request]
        offer, courier = passage.offer, self.decode.courier
        assert offer is not None
        sender = self.prefill.ledger.tenants[pull.request]
        receiver = self.decode.ledger.tenants[pull.request]
        self.observer.saw("P/D transfer")
        sent = [
            remote[max(len(remote) - len(local), 0) :]
            for local, remote in zip(pull.blocks, offer.blocks, strict=True)
        ]
        sound = self._counts_match(sender, receiver, pull, Offer(offer.request, sent))
        self.prefill.take_focus()
        if sound and self.prefill.courier.check_sent(sender, sent, self._source):
            for local, remote in zip(pull.blocks, sent, strict=True):
                for target, source in zip(local, remote, strict=False):
                    writer = f"the read of the prefill node's block {source}"
                    courier.memory.overwrite(target, self._source(source), writer)
            if self.decode.layout.lookahead.has_kv and not self.prefill.layout.lookahead.has_kv:
                self._excuse_missing_drafts(receiver, pull)
        else:
            # Reported already. Deliver the right KV, so that the episode can find other faults.
            pulled = [
                [block if block in local else NULL_BLOCK for block in table]
                for table, local in zip(receiver.tables, pull.blocks, strict=True)
            ]
            courier.write_truth(receiver, pulled, 0, receiver.end)
        passage.read = True
        courier.end_load(launch, receiver, [b for table in pull.blocks for b in table], sync=False)

    def _excuse_missing_drafts(self, receiver: Tenant, pull: Pull) -> None:
        """A prefill node without the drafter has no draft KV to send, by the operator's choice."""
        layout, truth = self.decode.layout, receiver.story.stamps
        index, depth = layout.draft_group, layout.lookahead.depth
        size = layout.groups[index].block_size
        for entry, block in enumerate(receiver.tables[index]):
            if block != NULL_BLOCK and block in pull.blocks[index]:
                stamps = truth[entry * size + depth : (entry + 1) * size + depth]
                self.decode.ledger.memory.blocks[block].draft[: len(stamps)] = stamps

    def _source(self, block: int) -> Block:
        courier, connector = self.prefill.courier, self.prefill.layout.config.connector
        if connector is not None and connector.host_buffer:
            return courier.host_buffer.get(block, Block())
        return courier.memory.blocks[block]

    def _counts_match(self, sender: Tenant, receiver: Tenant, pull: Pull, sent: Offer) -> bool:
        for index, group in enumerate(self.decode.layout.groups):
            if not group.follows_tokens:
                continue
            theirs, ours = sender.tables[index], receiver.tables[index]
            local, remote = list(pull.blocks[index]), list(sent.blocks[index])
            opening = (
                f"For {receiver.name!r} the prefill node hands over {len(theirs)} blocks {theirs}"
                f" and the decode node allocates {len(ours)} {ours}, with {receiver.end} tokens to"
                f" move in blocks of {group.block_size}."
            )
            if len(theirs) > len(ours):
                signature = "prefill lists more"
                outcome = "Lists are paired from the end, so the decode node gets the wrong KV."
            elif len(theirs) < len(ours):
                signature = "decode lists more"
                outcome = "A decode block has no partner, which NIXL's worker asserts against."
            elif remote != [theirs[ours.index(block)] for block in local if block in ours]:
                signature = "positions differ"
                outcome = f"The connector pairs {remote} with {local}, which cover other positions."
            else:
                continue
            self.observer.report("transfer.counts-match", signature, f"{opening} {outcome}", local)
            return False
        return True
