"""Who may have a block, and when it may be free."""

from collections.abc import Iterator
from typing import NoReturn

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.ledger import InFlightStep, RequestRecord


def _use(request: RequestRecord) -> str:
    return "load" if request.loading else "send" if request.sending else "table"


class Exclusive(Invariant):
    """A block that one request still needs enters another table only through a cache hit."""

    name = "ownership.exclusive"

    def on_step(self, step: InFlightStep) -> None:
        for each in step.allocations:
            for other, place in each.others:
                request, group, entry = each.request, self.layout.groups[place[0]], each.place[1]
                is_hit = group.is_cached and entry * group.block_size < request.hit
                if other is request or place != each.place or not is_hit:
                    self.fail(
                        f"Block {each.block} becomes entry {entry} of {request.name!r}, while it is"
                        f" entry {place[1]} of {other.name!r}, whose {_use(other)} still needs it.",
                        _use(other),
                        [each.block],
                    )


class Held(Invariant):
    """No block is free while a table or a transfer needs it. An async load needs its blocks from
    the step that tells a worker of it until its end is reported.
    """

    name = "ownership.held"
    silent = "A running request shares the block, and a failed load touched it."

    def on_step(self, step: InFlightStep) -> None:
        for each in step.allocations:
            if self.engine.pool.is_free(each.block):
                self._fail(each.request, each.block)
        for name, blocks in step.load_targets():
            request = self.ledger.requests.get(name)
            if request and request.loading:
                for block in filter(self.engine.pool.is_free, blocks):
                    self._fail(request, block)
            elif request and request.gave_back_load and blocks:
                what = f"The step starts a load of {name!r} into block {blocks[0]}"
                self.fail(f"{what}, which that request has given back.", "load", blocks[:1])

    def on_linger(self, request: RequestRecord) -> None:
        for block in filter(self.engine.pool.is_free, self.ledger.needed_blocks(request)):
            self._fail(request, block)

    def on_retire(self, step: InFlightStep) -> None:
        # Whoever else lets go of a shared block, the requests that go on must still hold it.
        for chunk in step.chunks:
            request = chunk.request
            goes_on = request.hit and request.running and chunk.epoch == request.epoch
            if not goes_on or request.may_be_wound_back:
                continue
            for index, table in enumerate(request.tables):
                entry = (request.hit - 1) // self.layout.groups[index].block_size
                block = table[entry] if entry < len(table) else NULL_BLOCK
                is_free = block != NULL_BLOCK and self.engine.pool.is_free(block)
                if is_free and self.ledger.needs(request, (index, entry)):
                    self._fail(request, block)

    def _fail(self, request: RequestRecord, block: int) -> NoReturn:
        use = _use(request)
        what = f"Block {block} is back in the pool"
        self.fail(f"{what}, while the {use} of {request.name!r} needs it.", use, [block])


class LoadIsAlone(Invariant):
    """No queued step reads or writes a block that an async load fills."""

    name = "ownership.load-is-alone"

    def on_step(self, step: InFlightStep) -> None:
        for request in step.async_loads:
            filled: set[int] = set()
            for group, table in zip(self.layout.groups, request.tables, strict=True):
                if not group.fixed_blocks:
                    end = rules.blocks_for(request.end, group.block_size)
                    filled.update(filter(None, table[request.hit // group.block_size : end]))
            for queued in self.ledger.queue:
                for use, blocks in self._touched_by(queued):
                    if clash := sorted(filled.intersection(blocks)):
                        self.fail(
                            f"The async load of {request.name!r} fills block {clash[0]}, which step"
                            f" {queued.number} still {use}. That step is queued, and nothing orders"
                            " the load after it.",
                            use,
                            clash[:1],
                        )

    def _touched_by(self, step: InFlightStep) -> Iterator[tuple[str, list[int]]]:
        yield "zeroes", list(step.zero)
        yield "writes", [checkpoint.block for checkpoint in step.checkpoints or ()]
        yield "copies", [block for copy in step.copies for block in copy]
        for chunk in step.chunks:
            for group, table in zip(self.layout.groups, chunk.tables, strict=True):
                first_written = chunk.work.start // group.block_size
                yield "writes", table[first_written : rules.blocks_for(chunk.end, group.block_size)]
                yield "reads", table[group.first_block(chunk.work.start) : first_written]
