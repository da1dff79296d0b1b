"""Each step is one that the worker can run."""

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep
from pagedcheck.spec.observations.worker import Feed
from pagedcheck.spec.protocols.engine import Step


class DraftsFit(Invariant):
    """A request has at most K drafts, each with a row of its own after one real token. Padding is
    all or nothing.
    """

    name = "step.drafts-fit"
    silent = "For padding: the node has dynamic drafts, so its batches have no one shape."

    def on_chunk(self, chunk: Chunk) -> None:
        work, limit = chunk.work, self.node.num_drafts
        if work.num_drafts >= work.num_tokens or work.num_drafts > limit:
            self.fail(
                f"Request {work.request!r} has {work.num_drafts} drafts in {work.num_tokens}"
                f" scheduled tokens, with K={limit}. Verifying n drafts takes n+1 rows.",
                "too many drafts" if work.num_drafts > limit else "too few rows",
            )
        if work.tokens is not None and 0 < work.num_drafts < limit and not self.node.dynamic_drafts:
            message = f"Request {work.request!r} is padded with {work.num_drafts} of {limit} rows."
            self.fail(message, "partial padding")


class WithinContext(Invariant):
    """No scheduled position lies past the context limit."""

    name = "step.within-context"

    def on_chunk(self, chunk: Chunk) -> None:
        if chunk.end > (limit := self.layout.max_model_len):
            what = f"Request {chunk.work.request!r} is scheduled up to {chunk.end} tokens"
            self.fail(f"{what}, and the context holds {limit}.")


class WithinPlan(Invariant):
    """The worker's table rows, as sized at startup, hold every table, and the blocks set aside for
    one request are enough for its last token.
    """

    name = "step.within-plan"

    def on_chunk(self, chunk: Chunk) -> None:
        if (work := chunk.work).blocks is not None:
            for table, length in zip(chunk.tables, self.engine.traits.row_lengths, strict=False):
                if len(table) > length:
                    message = f"The table {table} of {work.request!r} overruns a row of {length}."
                    self.report(message, "row", table)

    def on_idle(self) -> None:
        last, planned = self.layout.max_model_len - 1, self.engine.traits.planned_blocks
        for group, blocks in zip(self.layout.groups, planned, strict=False):
            needed = group.fixed_blocks or last // group.block_size + 1 - group.first_block(last)
            if blocks < needed:
                what = f"The startup check sets {blocks} {group.kind} blocks aside for a request"
                self.report(f"{what}, and its last position needs {needed}.", "blocks")


class SlotsReserved(Invariant):
    """The tables cover every scheduled position and the drafter's slots."""

    name = "step.slots-reserved"

    def on_chunk(self, chunk: Chunk) -> None:
        work, layout = chunk.work, self.layout
        slots = rules.slots_for_step(chunk.end, 0, layout.lookahead.slots, layout.max_model_len)
        for group, table in zip(layout.groups, chunk.tables, strict=True):
            if group.follows_tokens:
                needed = rules.blocks_for(slots, group.block_size)
            elif group.kind == "mamba":
                needed = rules.blocks_for(chunk.end, group.block_size) + work.num_drafts
            else:
                needed = group.fixed_blocks
            if len(table) < needed:
                self.fail(
                    f"Request {work.request!r} needs {needed} {group.kind} blocks for {slots}"
                    f" slots, the drafter's included, and its table is {table}.",
                    "attention" if group.follows_tokens else group.kind,
                    table,
                )


class Continues(Invariant):
    """A step continues a live request where the worker left it, over tokens that are known."""

    name = "step.continues"

    def before_step(self, step: Step) -> None:
        for work in step.work:
            name, request = work.request, self.ledger.requests.get(work.request)
            if request is None or request.finished or request.loading:
                is_live = request and not request.finished
                state = "still loading" if is_live else "not a live request"
                self.fail(f"The step schedules {name!r}, which is {state}.", state)
            if work.tokens is None and not (request.running and name in self.ledger.rows):
                message = f"The step continues {name!r}, which the worker was told to drop."
                self.fail(message, "not admitted")
            if request.session and request.session.is_listening:
                self.fail(f"The step schedules {name!r}, which has no input that fits.", "no turn")
        for checkpoint in step.checkpoints or ():
            name, offset = checkpoint.request, checkpoint.offset
            room = sum(w.num_tokens - w.num_drafts for w in step.work if w.request == name)
            if not 0 < offset <= room or offset % self.config.checkpoint_alignment:
                what = f"The step asks for the state of {name!r} {offset} tokens into its chunk"
                self.fail(f"{what}, where the kernels have none to save.", "checkpoint")

    def on_admission(self, chunk: Chunk) -> None:
        request, sent = chunk.request, list(chunk.work.tokens or ())
        if chunk.sequence.arrive.grammar and request.grammar_tokens is None:
            message = f"The step schedules {request.name!r}, whose grammar is not compiled yet."
            self.fail(message, "no grammar")
        if sent != (known := chunk.sequence.tokens[: request.known]):
            what = f"Request {request.name!r} is sent to the worker as {sent}"
            self.fail(f"{what}. Its prompt and output so far are {known}.", "wrong tokens")

    def on_feed(self, chunk: Chunk, feed: Feed) -> None:
        work = chunk.work
        if not 0 <= work.start - feed.start <= chunk.slack:
            self.fail(
                f"The scheduler starts {work.request!r} at position {work.start}, but the worker"
                f" has computed {feed.start} tokens of it.",
                "ahead" if work.start > feed.start else "behind",
            )
        end = feed.start + work.num_tokens - work.num_drafts
        if end > feed.known or (work.num_drafts and end < feed.known):
            self.fail(
                f"The step runs {work.request!r} up to position {end} and then"
                f" {work.num_drafts} drafts, but {feed.known} of its tokens are known.",
                "unknown tokens" if end > feed.known else "drafts inside the prompt",
            )


class WithinBudget(Invariant):
    """A step stays within the token and encoder budgets."""

    name = "step.within-budget"

    def on_step(self, step: InFlightStep) -> None:
        node, layout, total, encoded = self.node, self.layout, 0, 0
        for chunk in step.chunks:
            total += chunk.work.num_tokens
            for index in chunk.work.encodes if layout.encoder_budget else ():
                encoded += chunk.sequence.arrive.media[index].embeds
        if total > node.step_tokens:
            self.fail(f"The step has {total} tokens, and the budget is {node.step_tokens}.")
        if (rows := total + layout.lookahead.inputs * len(step.work)) > node.token_budget:
            message = f"The drafter needs {rows} input rows, and has {node.token_budget}."
            self.fail(message, "drafter")
        if encoded > (budget := layout.encoder_budget):
            message = f"The step encodes {encoded} media tokens, and the budget is {budget}."
            self.report(message, "encoder")


class RowsAvailable(Invariant):
    """The worker never holds more requests than it has rows for."""

    name = "step.rows-available"

    def on_step(self, step: InFlightStep) -> None:
        rows, limit = self.ledger.rows, self.node.max_requests
        # An older worker frees the row of any request that a step leaves out.
        if len(rows if self.engine.traits.fixed_rows else step.work) > limit:
            self.fail(f"The worker must hold {sorted(rows)}, and has {limit} rows.")


class AdaptersFit(Invariant):
    """A step needs no more LoRA adapters than the worker holds at once."""

    name = "step.adapters-fit"
    _only_with = ("node.max_adapters",)

    def on_step(self, step: InFlightStep) -> None:
        adapters = sorted({chunk.sequence.arrive.adapter for chunk in step.chunks} - {0})
        if len(adapters) == (limit := self.node.max_adapters):
            self.saw("full set of adapters")
        elif len(adapters) > limit:
            self.fail(f"The step needs the adapters {adapters}, and the worker holds {limit}.")


class WholeMedia(Invariant):
    """Where media may not be split, no chunk ends inside an item."""

    name = "step.whole-media"
    _only_with = ("node.whole_media",)

    def on_chunk(self, chunk: Chunk) -> None:
        for item in chunk.sequence.arrive.media:
            if item.offset < chunk.end < min(item.end, chunk.sequence.prompt_len):
                self.report(
                    f"A chunk of {chunk.work.request!r} ends after position {chunk.end - 1}, inside"
                    f" {item.name} at {item.offset}-{item.end - 1}. The item's first part is"
                    " computed without seeing the rest."
                )


class MasksGrammars(Invariant):
    """A step masks each request that samples under a grammar, and no other."""

    name = "step.masks-grammars"
    silent = "A mask is missing for a request that ran on a failed load, whose sample is dropped."

    def on_retire(self, step: InFlightStep) -> None:
        if step.masked is None:
            return
        bound = {c.work.request: c.request for c in step.chunks if c.sequence.arrive.grammar}
        due = {n for n in bound if n in step.result.sampled and not bound[n].ran_on_failed_load}
        if wrong := sorted(due.difference(step.masked) or set(step.masked).difference(bound)):
            what = "samples without its mask" if wrong[0] in bound else "is masked for no grammar"
            self.report(f"Request {wrong[0]!r} {what}.")


class DescribesItself(Invariant):
    """What a step says of itself is true: its totals, its relayed tokens, and the flags that order
    loads, polling and grammar masks.
    """

    name, _sees_empty_steps = "step.describes-itself", True
    silent = (
        "A flag is set without need, which only costs time. The tree never had the field. For"
        " output counts and masks, a failed load touched the request."
    )

    def on_step(self, step: InFlightStep) -> None:
        if (notes := step.notes) is None:
            return
        total = 0
        for chunk in step.chunks:
            work, request = chunk.work, chunk.request
            total += work.num_tokens
            if work.tokens is None:
                self._check_progress(chunk)
            is_masked_ahead = step.masked is not None and self.node.async_steps
            if is_masked_ahead and chunk.sequence.arrive.grammar and not request.may_be_wound_back:
                what = f"The step masks {work.request!r} before its grammar has"
                if work.start >= request.known and notes.mask_waits is False:
                    self.report(f"{what} the last token.", "mask")
                if work.num_drafts and notes.mask_needs_drafts is False:
                    self.report(f"{what} seen the drafts.", "mask")
        if notes.total_tokens != total:
            self.report(f"The step has {total} tokens, and says {notes.total_tokens}.", "total")
        if step.sync_loads and notes.loads_first is False:
            what = f"The step loads KV for {step.sync_loads[-1].name!r} that its forward pass reads"
            self.report(f"{what}, and lets the worker start the load after that.", "sync load")
        if notes.polls_transfers is False and self.config.connector is not None:
            for name, request in self.ledger.requests.items():
                if request.loading or request.sending:
                    what = "The step says that no transfer is under way"
                    self.report(f"{what}, and that of {name!r} is.", "polling")

    def _check_progress(self, chunk: Chunk) -> None:
        work, request = chunk.work, chunk.request
        most = request.emitted + request.tokens_in_flight - work.num_tokens
        is_off = work.num_outputs is not None and not request.emitted <= work.num_outputs <= most
        if is_off and not request.may_be_wound_back:
            what = f"The step gives {work.request!r} {work.num_outputs} output tokens"
            self.report(f"{what}. It has {request.emitted}, or {most} at most.", "outputs")
        if work.relayed is not None:
            end = min(chunk.end - work.num_drafts, request.known)
            if list(work.relayed) != (due := chunk.sequence.tokens[work.start : end]):
                what = f"The step relays {list(work.relayed)} for {work.request!r}"
                self.report(f"{what}, whose input is {due}.", "relayed tokens")
