"""The limits that an operator sets. How a scheduler uses the room below them is its own choice."""

from pagedcheck.spec import rules
from pagedcheck.spec.invariants.base import Invariant
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.ledger import Chunk, InFlightStep
from pagedcheck.spec.protocols.transfers import Load


class WithinSettings(Invariant):
    """A step keeps to the operator's limits: on active requests, on loads, on drafts by batch size,
    on chunking, on what an admission leaves free, and during a pause.
    """

    name = "step.within-settings"
    silent = (
        "The setting is the long-prefill threshold or throttling, which are policy. For what an"
        " admission leaves free: the step starts or ends a load, or resumes a session, or the model"
        " has a host tier. The whole-prompt reservation is judged on full attention alone."
    )

    def on_step(self, step: InFlightStep) -> None:
        if admitted := [chunk for chunk in step.chunks if chunk.work.tokens is not None]:
            for chunk in admitted:
                self._check_admission(step, chunk)
            if not (step.async_loads or self.config.is_tiered):
                self._check_room(step, admitted)
        if step.async_loads or step.sync_loads:
            self._check_loads(step)
        for chunk in step.chunks if (unit := self.config.chunk_alignment) else ():
            if chunk.end < chunk.sequence.prompt_len and chunk.end % unit:
                what = f"A chunk of {chunk.work.request!r} ends after {chunk.end} tokens"
                self.report(f"{what}, and its kernels need a multiple of {unit}.", "alignment")
        if step.work and self.ledger.holds == "everything":
            self.report(f"Request {step.work[0].request!r} runs during a pause.", "pause")
        if step.work and step.max_drafts is not None:
            *_, due = self.layout.drafts_by_batch_size[len(step.work) - 1]
            if step.max_drafts != due:
                what = f"A batch of {len(step.work)} is to make {step.max_drafts} drafts"
                self.report(f"{what}, and the table says {due}.", "drafts")

    def _check_admission(self, step: InFlightStep, chunk: Chunk) -> None:
        node, request, work = self.node, chunk.request, chunk.work
        if node.max_active_requests:
            active = sum(other.running for other in self.ledger.requests.values())
            self._check_limit("active requests", active, node.max_active_requests)
        # A prefill node may leave a prompt's last tokens to the decode node.
        is_cut = chunk.end < request.known and request.leg != "prefill"
        # An encoder-only node has no KV to chunk, and goes through its media as they fit.
        if is_cut and not (node.chunked_prefill or self.config.encoder_only):
            what = f"Request {request.name!r} runs {work.num_tokens} tokens from {work.start}"
            self.report(f"{what} of {request.known}, and chunked prefill is off.", "chunk")
        # A pause lets those go on that already hold blocks.
        was_loaded = request.external and request not in step.sync_loads
        had_blocks = was_loaded or request.load_failed or request.has_earlier_turn
        if self.ledger.holds == "admissions" and not had_blocks:
            self.report(f"Request {request.name!r} is admitted during a pause.", "pause")

    def _check_room(self, step: InFlightStep, admitted: list[Chunk]) -> None:
        """Whichever admission came last, it was to leave this much free."""
        requests = [chunk.request for chunk in admitted]
        if any(r.external or r.load_failed or r.has_earlier_turn for r in requests):
            return  # It had its blocks already.
        node, groups, free = self.node, self.layout.groups, self._num_free()
        floor = node.watermark * node.num_blocks // 100 - 1  # vLLM rounds a float down.
        if len(step.work) > 1 and free < floor:
            what = f"An admission leaves {free} of {node.num_blocks} blocks free"
            self.report(f"{what}, and the watermark is {node.watermark}%.", "watermark")
        if node.admit_whole_prompt and len(groups) == 1 and groups[0].kind == "full":
            size = groups[0].block_size
            due = min(rules.blocks_for(r.known, size) - len(r.tables[0]) for r in requests)
            if free < due:
                what = f"An admitted prompt needs {due} more blocks, and {free} are free"
                self.report(f"{what}. Only one that fits whole may be admitted.", "whole prompt")

    def _num_free(self) -> int:
        """SimpleCPUOffload pins free blocks after the admissions, to store them."""
        pool, connector = self.engine.pool, self.config.connector
        if connector is None or connector.kind != "simple-offload":
            return pool.num_free()
        running = [name for name, each in self.ledger.requests.items() if each.running]
        held = {block for name in running for table in pool.tables(name) for block in table}
        return self.node.num_blocks - len(held | {NULL_BLOCK})

    def _check_loads(self, step: InFlightStep) -> None:
        if self.config.connector and len(self.layout.groups) == 1:
            blocks = sum(len(t.pairs) for t in step.transfers if isinstance(t, Load) and t.sync)
            limit = self.config.connector.sync_load_blocks
            self._check_limit("blocks loaded within it", blocks, limit)
        if step.async_loads:
            loading = sum(request.loading for request in self.ledger.requests.values())
            self._check_limit("loads started", len(step.async_loads), self.node.max_loads_per_step)
            self._check_limit("loads in flight", loading, self.node.max_loads)
        fresh = [request.name for request in step.async_loads if not request.load_failed]
        if fresh and self.ledger.holds in ("admissions", "everything"):
            self.report(f"Request {fresh[0]!r} starts a load during a pause.", "pause")

    def _check_limit(self, name: str, count: int, limit: int) -> None:
        if 0 < limit < count:
            self.report(f"The step makes it {count} {name}, and the limit is {limit}.", name)
