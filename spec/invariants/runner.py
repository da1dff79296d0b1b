"""What only the model runner can get wrong. A step says what to run, and the runner must hand the
model exactly that, whatever rows its requests have had.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from pagedcheck.spec.finding import Violation
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import Chunk
from pagedcheck.spec.observations.worker import Inputs, Pooled, Race, Read, Verified


class _OfTheRunner(Invariant):
    _only_with = ("config.runner",)


class OwnInputs(_OfTheRunner):
    """The model is fed each request's own tokens, positions, media and adapter."""

    name = "runner.inputs"

    def on_inputs(self, chunk: Chunk, inputs: Inputs) -> None:
        work, sequence, who = chunk.work, chunk.sequence, repr(inputs.request)
        first = inputs.start
        if inputs.positions != list(range(first, first + work.num_tokens)):
            step = f"The step runs {work.num_tokens} tokens of {who} from position {first}."
            message = f"{step} The model gets the positions {inputs.positions}."
            self.fail(message, "positions", culprit="worker")
        real = range(first, first + work.num_tokens - work.num_drafts)
        for what, fed, own in (
            ("tokens", inputs.tokens, sequence.tokens[real.start : real.stop]),
            ("media", inputs.media, [sequence.arrive.media_at(position) for position in real]),
            ("adapter", inputs.adapters, [sequence.arrive.adapter] * work.num_tokens),
        ):
            if fed[: len(own)] != own:
                message = f"From position {first} on, the model gets the {what} {fed[: len(own)]}"
                self.fail(f"{message} for {who}, which has {own}.", what, culprit="worker")


class OwnSlots(_OfTheRunner):
    """Attention gets each request's own slots, block table and length."""

    name = "runner.attention"

    def on_inputs(self, chunk: Chunk, inputs: Inputs) -> None:
        for placed in inputs.placements:
            group, table = self.layout.groups[placed.group], chunk.tables[placed.group]
            what, size = f"Position {placed.position} of {inputs.request!r}", group.block_size
            start = group.first_read(placed.position) if group.kind == "chunked-local" else 0
            if placed.num_before != placed.position - start:
                message = f"{what} attends as if it had {placed.num_before} tokens before it."
                self.fail(message, "length", culprit="worker")
            places = (divmod(placed.position + row, size) for row in range(len(placed.slots)))
            own = [table[entry] * size + offset for entry, offset in places if entry < len(table)]
            if list(placed.slots) != own:
                message = f"{what} and those after it go to the slots {list(placed.slots)}."
                blocks = sorted({slot // size for slot in placed.slots if slot >= 0})
                self.fail(f"{message} By its table they are {own}.", "slots", blocks, "worker")

    def on_read(self, chunk: Chunk, read: Read) -> None:
        if read.layer not in ("attention", "drafter") or not read.stamps:
            return
        size = self.layout.groups[read.group].block_size
        first, last = read.start // size, (read.start + len(read.stamps) - 1) // size
        own, given = (
            chunk.tables[read.group][first : last + 1],
            list(read.blocks[: last + 1 - first]),
        )
        if given != own:
            reader = "The drafter" if read.layer == "drafter" else "Attention"
            self.fail(
                f"{reader} gets the blocks {given} for {read.request!r}, from entry {first} of its"
                f" table on. The scheduler has sent {own}.",
                f"table of the {read.layer}" if read.layer == "drafter" else "table",
                given,
                "worker",
            )


class RightDraftsAreAccepted(_OfTheRunner):
    """A drafter gets the inputs from which it would draft the right tokens, and those drafts are
    accepted.

    Only the acceptance rate suffers otherwise, which no output shows.
    """

    name = "runner.drafts"
    silent = (
        "The request has ended by the time that the step retires, or its grammar fails. A"
        " preemption dropped the token before the step, so its grammar masks the wrong positions."
    )

    def on_verified(self, chunk: Chunk, verified: Verified) -> None:
        request, arrive = chunk.request, chunk.sequence.arrive
        if request.finished or arrive.grammar_failure != "none":
            return
        is_stale = chunk.epoch != request.epoch
        if arrive.grammar and is_stale and request.known < chunk.computed - verified.accepted:
            return  # This step's tokens are dropped as well.
        if verified.accepted < verified.right:
            self.report(
                f"The drafter of {verified.request!r} would have had {verified.right} drafts right,"
                f" and {verified.accepted} are accepted. It got the wrong tokens, positions,"
                " lengths or hidden states, or its drafts went astray.",
                culprit="worker",
            )


class PoolsTheLastToken(_OfTheRunner):
    """A request's pooled vector is that of its prompt's last token."""

    name = "runner.pooled"

    def on_pooled(self, chunk: Chunk, pooled: Pooled) -> None:
        sequence, describe = chunk.sequence, self.oracle.describe
        if pooled.stamp != (own := sequence.stamps[sequence.prompt_len - 1]):
            message = f"The vector of {pooled.request!r} should come from the {describe(own)}."
            self.fail(f"{message} It does not.", culprit="worker")


class NoRace(_OfTheRunner):
    """It makes no difference how far the device lags behind the host, or a stream another."""

    name = "runner.no-race"

    def on_race(self, race: Race) -> None:
        message = (
            "On another stream, a copy to the host does not wait for the kernel that fills it."
            if race.kind == "stream"
            else "The scheduler gets drafts from a copy to the host that nothing has waited for."
        )
        self.fail(message, race.kind, culprit="worker")

    @classmethod
    def shown_by(cls, violation: Violation, readers: Sequence[str], in_warm_up: bool) -> Violation:
        """For one that only a device which lags has brought about."""
        message = (
            f"{'A warm-up' if in_warm_up else 'The host'} rewrites pinned memory that the device"
            f" may not have read yet: {', '.join(readers[:4])}{' and more' * (len(readers) > 4)}."
            f" With a device that lags, {violation.invariant} breaks. {violation.message}"
        )
        return replace(
            violation,
            invariant=cls.name,
            signature="warm-up" if in_warm_up else "host buffer",
            message=message,
            culprit="worker",
        )
