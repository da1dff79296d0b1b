"""Transfers and hashes allow for the drafter's lookahead. Z3 proves their `spec.rules`."""

from collections.abc import Hashable, Sequence

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import RequestRecord
from pagedcheck.spec.observations.worker import Pulled
from pagedcheck.spec.protocols.transfers import Allocated, ConnectorCall, HandedOver


class CountsMatch(Invariant):
    """Both nodes' attention tables end at one block, and paired blocks cover the same positions."""

    name = "transfer.counts-match"

    def on_pull(self, sender: RequestRecord, receiver: RequestRecord, pull: Pulled) -> None:
        if len(pull.source.blocks) != len(pull.blocks):
            self.fail(f"The nodes list {pull.request!r}'s blocks in other groups.", "groups differ")
        for index in (i for i, group in enumerate(self.layout.groups) if group.follows_tokens):
            theirs, ours = sender.tables[index], receiver.tables[index]
            remote, local = list(pull.source.blocks[index]), list(pull.blocks[index])
            what = f"For {receiver.end} tokens of {pull.request!r} the prefill node has {theirs}"
            message = f"{what} and the decode node {ours}, and {remote} is paired with {local}."
            if len(theirs) != len(ours):
                longer = "prefill" if len(theirs) > len(ours) else "decode"
                return self.report(message, f"{longer} lists more", local)
            if remote != [theirs[ours.index(block)] for block in local if block in ours]:
                return self.report(message, "positions differ", local)
        return None


class ClippedCoversComputed(Invariant):
    """A connector is handed the blocks of the computed tokens and no more, and states whole."""

    name = "transfer.clipped-covers-computed"
    silent = "The list is too long but is not kept, or a failed load touched the request."

    def on_connector_call(self, request: RequestRecord, call: ConnectorCall) -> None:
        if isinstance(call, HandedOver) and len(call.tables) != len(self.layout.groups):
            self.fail(f"The connector is handed {len(call.tables)} block lists.", "not one a group")
        if isinstance(call, Allocated) and call.external and request.loading:
            # No forward pass runs during a load, so the drafter needs no slots yet.
            when, low, high, is_used = "to load into", request.end, request.end, True
        elif isinstance(call, HandedOver) and not request.may_be_wound_back:
            when, low, is_used = "at finish", min(request.settled, request.known - 1), call.kept
            high = request.settled + request.tokens_in_flight  # These may count or not.
        else:
            return
        for index, (group, table) in enumerate(zip(self.layout.groups, call.tables, strict=True)):
            fewest, most = (rules.blocks_for(tokens, group.block_size) for tokens in (low, high))
            if not group.follows_tokens:
                fewest = most = len(request.tables[index]) if request.tables else 0
            if len(table) < fewest or (len(table) > most and is_used):
                what = f"{low} tokens of {request.name!r} take {fewest} {group.kind} blocks"
                message = f"{what}, and the connector is handed {list(table)} {when}."
                amount = "many" if len(table) > most else "few"
                self.report(message, f"too {amount} {when}", table[most:])


class LookaheadKnown(Invariant):
    """A block is hashed only once it and its lookahead tokens are known."""

    name = "hash.lookahead-known"

    def on_hashes(self, request: RequestRecord, hashes: Sequence[Hashable], first_new: int) -> None:
        size, depth = self.engine.traits.hash_block_size, self.engine.traits.hash_lookahead
        if len(hashes) > rules.num_hashes(request.known, depth, size):
            what = f"Request {request.name!r} has {request.known} tokens and {len(hashes)} hashes"
            self.fail(f"{what}, and each covers {size} tokens and the next {depth}.")
