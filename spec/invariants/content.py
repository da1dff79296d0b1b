"""Whatever a layer reads is what the oracle says that it should be."""

from typing import NamedTuple

from pagedcheck.spec import rules
from pagedcheck.spec.finding import Culprit
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep
from pagedcheck.spec.observations.log import EpisodeOver
from pagedcheck.spec.observations.worker import DummyRun, MissingPage, Read, StateBytes
from pagedcheck.spec.oracle import FAILED, GUESSED

_HOW_IT_CAME = {
    "hit": "took from the prefix cache",
    "loaded": "got from a connector",
    "kept": "kept from its last turn",
    "computed": "computed itself",
}


class _WrongSlot(NamedTuple):
    position: int
    found: int
    expected: int


def _first_wrong(chunk: Chunk, read: Read, depth: int = 0) -> _WrongSlot | None:
    truth = chunk.sequence.stamps[read.start + depth : read.start + depth + len(read.stamps)]
    if read.stamps == truth:
        return None
    slots = (_WrongSlot(read.start + i, read.stamps[i], stamp) for i, stamp in enumerate(truth))
    return next((slot for slot in slots if slot.found != slot.expected), None)


class _ReadsOwnKv(Invariant):
    def _report(self, reader: str, chunk: Chunk, read: Read, wrong: _WrongSlot) -> None:
        size = self.layout.groups[read.group].block_size
        origin = chunk.admission.origin(wrong.position)
        entry, offset = divmod(wrong.position, size)
        block, describe = read.blocks[entry - read.start // size], self.oracle.describe
        writer = self.memory.blame(block, read.group, offset, read.layer == "drafter")
        signature, source = "null block", "the null block"
        if block != NULL_BLOCK:
            signature = "failed load" if wrong.found == FAILED else origin
            source = (
                f"block {block}. The slot should hold {describe(wrong.expected)}, and holds"
                f" {describe(wrong.found)}{_by(writer)}"
            )
        what = f"{reader} reads position {wrong.position}, which it {_HOW_IT_CAME[origin]}"
        self.report(f"{what}, from {source}.", signature, [block], _culprit(self, origin), writer)


def _culprit(invariant: Invariant, origin: str) -> Culprit:
    """Our model of a worker half does as it is told. The real one may be at fault itself."""
    return "connector" if origin == "loaded" and invariant.config.has_real_workers else "scheduler"


def _by(writer: str) -> str:
    return writer and f", written by {writer}"


def _is_too_early_to_know(invariant: Invariant, wrong: _WrongSlot) -> bool:
    """A sync load's failure is reported with the output of the step that ran on it."""
    ledger = invariant.ledger
    return wrong.found == FAILED and ledger.queue[0].number <= ledger.unaware_until


class TargetKv(_ReadsOwnKv):
    """The target model reads only KV that was written for exactly its prefix."""

    name = "content.target-kv"
    silent = "The slot is one that a sync load failed to fill, before the scheduler could know."

    def on_read(self, chunk: Chunk, read: Read) -> None:
        if read.layer in ("resident", "host") and _first_wrong(chunk, read):
            page = read.start // self.layout.groups[0].block_size
            self.fail(
                f"A sparse layer of {read.request!r} reads page {page} from {read.layer} block"
                f" {read.blocks[0]}, which holds other KV.",
                f"{read.layer} page",
            )
        if (
            read.layer in ("attention", "convolution")
            and (wrong := _first_wrong(chunk, read))
            and not _is_too_early_to_know(self, wrong)
        ):
            self._report(f"Request {read.request!r}", chunk, read, wrong)
            raise EpisodeOver

    def on_missing_page(self, missing: MissingPage) -> None:
        who, page = f"A sparse layer of {missing.request!r}", missing.page
        if missing.writes:
            self.fail(f"{who} writes page {page}, which is not resident.", "no resident page")
        self.fail(f"{who} can't fetch page {page} from the host.", "no way to the host")


class DraftKv(_ReadsOwnKv):
    """The drafter reads only KV that was written for exactly its prefix and lookahead tokens."""

    name = "content.draft-kv"
    silent = (
        "The episode has had stale draft KV already, which may have spread through the cache. The"
        " KV follows a token that an ended request has sampled without its grammar."
    )
    _is_stale = False

    def on_read(self, chunk: Chunk, read: Read) -> None:
        is_drafter = read.layer == "drafter" and not self._is_stale
        if not (is_drafter or read.layer == "draft-window"):
            return
        # A draft window's KV is a projection of the target's, and looks at nothing ahead.
        depth = self.layout.lookahead.depth if is_drafter else 0
        if wrong := _first_wrong(chunk, read, depth if read.ahead is None else read.ahead):
            # An aborted request gets no mask for its step in flight, and so samples any token.
            if wrong.found == GUESSED and chunk.request.finished and chunk.sequence.arrive.grammar:
                return
            self._is_stale |= is_drafter
            # Only the acceptance rate suffers, so the episode goes on.
            self._report(f"The drafter of {read.request!r}", chunk, read, wrong)


class State(Invariant):
    """A recurrent layer resumes from the state of exactly its prefix."""

    name = "content.state"
    silent = "The state comes of a sync load that failed, before the scheduler could know."

    def on_read(self, chunk: Chunk, read: Read) -> None:
        if read.layer != "state" or not (wrong := _first_wrong(chunk, read)):
            return
        if _is_too_early_to_know(self, wrong):
            return
        [block], describe = read.blocks, self.oracle.describe
        what = f"Request {read.request!r} resumes after {read.start + 1} tokens"
        if block == NULL_BLOCK:
            self.fail(f"{what}, and its table has no state for that point.", "null block", [block])
        writer = self.memory.blame(block, read.group, 0)
        self.fail(
            f"{what} from the state in block {block}. It should be the {describe(wrong.expected)},"
            f" and is {describe(wrong.found)}{_by(writer)}.",
            "failed load" if wrong.found == FAILED else chunk.admission.origin(read.start),
            [block],
            _culprit(self, chunk.admission.origin(read.start)),
            writer,
        )


class OwnScratch(Invariant):
    """A request's ring or cross-attention KV holds what that request put there."""

    name = "content.scratch"

    def on_read(self, chunk: Chunk, read: Read) -> None:
        if read.layer == "scratch" and read.stamps[0] != chunk.sequence.own_stamp():
            [block], kind = read.blocks, self.layout.groups[read.group].kind
            writer = self.memory.blame(block, read.group, 0)
            self.fail(
                f"Request {read.request!r} reads its {kind} block {block}, which it has not"
                f" filled{writer and f', or which {writer} has overwritten'}.",
                kind,
                [block],
                writer=writer,
            )


class Zeroed(Invariant):
    """A block that held a recurrent state, or KV of another precision, is zeroed before attention
    uses it.

    One layer's old bytes can be NaN to the next. Kernels read whole blocks, and no mask hides that.
    """

    name = "content.zeroed"
    silent = "For precisions, a failed load touched the request."

    def __init__(self) -> None:
        precisions = {group.precision for group in self.layout.groups if group.follows_tokens}
        self.is_mixed = len(precisions) > 1 or "mixed" in precisions
        self.last_use: dict[int, str] = {}
        """The precision of each block that has been used since it was zeroed."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.recurrent or any(group.precision != "fp16" for group in layout.groups)

    def on_state_bytes(self, chunk: Chunk, write: StateBytes) -> None:
        self.report(
            f"Block {write.block} held a recurrent state, and {write.request!r} uses it for"
            " attention without zeroing. The kernel reads whole blocks, and NaN bytes in"
            " the unwritten slots survive its mask.",
            chunk.admission.origin(write.position),
            [write.block],
        )

    def on_step(self, step: InFlightStep) -> None:
        if not self.is_mixed:
            return
        for block in (*step.zero, *(target for _, target in step.copies)):
            self.last_use.pop(block, None)
        for each in step.allocations:
            request, group = each.request, self.layout.groups[each.place[0]]
            given = rules.blocks_for(request.hit + request.external, group.block_size)
            if each.place[1] < given or not group.follows_tokens or request.may_be_wound_back:
                continue
            before, self.last_use[each.block] = self.last_use.get(each.block), group.precision
            if before == "mixed" or before not in (None, group.precision):
                self.report(
                    f"Block {each.block} held KV of {before} precision, and {request.name!r}"
                    f" gets it for KV of {group.precision} precision without zeroing.",
                    "precision",
                    [each.block],
                )


class EncoderOutput(Invariant):
    """The worker has the encoder's output for all media that it runs, and the input for all that it
    encodes.

    Steps run in the order in which they are scheduled, so it can be judged then.
    """

    name = "content.encoder-output"
    _only_with = ("config.max_media",)

    def __init__(self) -> None:
        self.has_input: dict[tuple[str, int], bool] = {}

    def on_step(self, step: InFlightStep) -> None:
        self.has_input.update(((name, i), has) for name, i, has in step.media_inputs or ())
        for work in step.work if step.media_inputs is not None else ():
            for index in (i for i in work.encodes if not self.has_input.get((work.request, i))):
                self.report(
                    f"The step encodes item {index} of {work.request!r}. The worker was"
                    " never sent its input, or was told to drop it.",
                    "no input",
                )
        if live := [name for name in step.dropped_media if name in self.ledger.media]:
            self.report(
                f"The step tells the worker to drop {live[0]}, and also has it encoded and counts"
                " it as cached. Only a worker that drops before it encodes still has it.",
                "dropped while live",
            )
        for chunk in step.chunks:
            name, start = chunk.work.request, chunk.work.start
            for item in chunk.sequence.arrive.media:
                if item.overlaps(start, chunk.end) and item.name not in self.ledger.media:
                    self.fail(
                        f"Request {name!r} runs positions {start}-{chunk.end - 1}, and"
                        f" {item.name} lies at {item.offset}-{item.end - 1}. The worker has no"
                        " output for it: it was never encoded, or has been dropped."
                    )
            if name in step.awaits_media:
                self.fail(f"Request {name!r} runs while its media are on their way.", "in transit")


class WarmUpIsHarmless(Invariant):
    """A dummy run changes no block but the null block, and no block table."""

    name = "content.warm-up"

    def on_warm_up(self, run: DummyRun) -> None:
        if blocks := [block for block in run.changed_blocks if block != NULL_BLOCK]:
            self.fail(f"A dummy run overwrote block {blocks[0]}.", "kv", blocks, "worker")
        if run.null_writes:
            message = "After a dummy run, real KV writes still go to the null block."
            self.fail(message, "writes", culprit="worker")
        if run.tables_after != run.tables_before:
            what = f"A dummy run turned the block tables {run.tables_before}"
            self.fail(f"{what} into {run.tables_after}.", "tables", culprit="worker")
