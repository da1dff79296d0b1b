"""The real worker behind the `Worker` protocol.

vLLM runs a step as soon as it has scheduled it. What the model noted is kept, and told when the
step retires, which is when the simulated worker would have run it.
"""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING
from unittest.mock import patch

from pagedcheck.adapters.connectors.workers.reports import read_reports
from pagedcheck.adapters.engine.device.lag import lag
from pagedcheck.adapters.engine.device.memory import races
from pagedcheck.adapters.engine.device.streams import queue
from pagedcheck.adapters.engine.kv_memory import KvMemory, Snapshot
from pagedcheck.adapters.engine.model.batch import BatchRow, hidden_rows
from pagedcheck.reference.worker.runner import NO_WARM_UP
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.observations.worker import DummyRun, Feed, Pooled, Read, Verified
from pagedcheck.spec.protocols.engine import Step, StepResult, Work
from pagedcheck.spec.protocols.worker import Host, Lagging, Model
from pagedcheck.spec.scenario import Rescale, WarmUp

if TYPE_CHECKING:
    from pagedcheck.adapters.engine.core import WholeEngine

NEEDED_BY = ("runner",)


@dataclass
class _Queued:
    step: Step
    number: int
    rows: list[BatchRow]
    promised: list[int | None]
    """For each row that verifies drafts which were made for it, how many of them were right."""
    after: Snapshot | None = None


class RunnerWorker:
    has_reports = False

    def __init__(self, engine: "WholeEngine", host: Host) -> None:
        self.engine, self.host, self.layout = engine, host, engine.layout
        models = engine.models
        assert models.target is not None
        self.batch = models.batch
        self.memory = KvMemory(models.target.layers, models.draft_layer)
        self.queue: deque[_Queued] = deque()
        self.num_steps = 0
        self.known: dict[str, int] = {}
        """The tokens that each request was sent with, and has sampled since."""
        self.computed: dict[str, int] = {}
        self.drafts_made: dict[str, int] = {}
        self.num_verifications: Counter[str] = Counter()

    def submit(self, step: Step, models: Sequence[Model]) -> None:
        self._end_last_step()
        self.num_steps += 1
        queued = _Queued(step, self.num_steps, [], [])
        for work, model in zip(step.work, models, strict=True):
            name = work.request
            queued.promised.append(self._promised(work, model))
            right = model.accepted_drafts(self.num_verifications[name])
            queued.rows.append(row := BatchRow(name, self.engine.numbers[name], model, right))
            if work.tokens is not None:
                row.placeholders = work.num_drafts
            made = self.layout.node.num_drafts if step.max_drafts is None else step.max_drafts
            self.drafts_made[name] = 0 if step.skip_drafts else made
        self.queue.append(queued)
        self.batch.scheduled = {row.name: row for row in queued.rows}
        self.batch.writers = None if self.memory.log is None else {}

    def _promised(self, work: Work, model: Model) -> int | None:
        name = work.request
        made = self.drafts_made.get(name, 0) if work.tokens is None else 0
        # Drafts that follow a part of the prompt are none.
        if not (work.num_drafts and made and work.start >= model.prompt_len):
            return None
        right = model.accepted_drafts(self.num_verifications[name])
        self.num_verifications[name] += 1
        return min(right, made, work.num_drafts) if self.layout.lookahead.slots else 0

    def _end_last_step(self) -> None:
        if self.queue and (last := self.queue[-1]).after is None:
            last.after = self.memory.snapshot(self.batch.writers or {})

    def run(self) -> StepResult:
        if len(self.queue) == 1:
            self._end_last_step()
        queued, result = self.queue.popleft(), StepResult()
        assert queued.after is not None
        self.memory.advance(queued.after, f"in step {queued.number}")
        sampled, vectors = self.engine.sampled()
        feeds = [
            self._feed(work, row, sampled.get(row.name, []))
            for work, row in zip(queued.step.work, queued.rows, strict=True)
        ]
        if feeds:
            self.host.feed(feeds)
        while races:
            self.host.observe(races.pop())
        for row, feed, promised in zip(queued.rows, feeds, queued.promised, strict=True):
            tokens = sampled.get(row.name, [])
            self._tell(row, feed, len(tokens))
            if promised is not None and tokens:
                self.host.observe(Verified(row.name, len(tokens) - 1, promised))
            if tokens:
                result.sampled[row.name] = tokens
            if row.name in vectors:
                self.host.saw("pooled prompt")
                self.host.observe(Pooled(row.name, hidden_rows(vectors[row.name][None])[0].stamp))
                result.pooled.append(row.name)
        if self.layout.config.connector is not None:
            read_reports(self.engine.output.kv_connector_output, result)
        return result

    def _feed(self, work: Work, row: BatchRow, tokens: list[int]) -> Feed:
        known = self.known[row.name] if work.tokens is None else len(work.tokens)
        self.known[row.name] = known + len(tokens)
        # The runner may go by the scheduler's count or by its own. Any third is its fault.
        goes_by_own = work.tokens is None and row.inputs.positions[:1] != [work.start]
        row.inputs.start = start = self.computed[row.name] if goes_by_own else work.start
        accepted = max(len(tokens) - 1, 0)
        if work.num_drafts:
            self.host.saw("accepted draft" if accepted == work.num_drafts else "rejected draft")
        self.computed[row.name] = start + work.num_tokens - work.num_drafts + accepted
        return Feed(start, known, self.computed[row.name])

    def _tell(self, row: BatchRow, feed: Feed, num_sampled: int) -> None:
        self.host.observe(row.inputs)
        if row.saved_a_checkpoint:
            self.host.saw("checkpoint inside a chunk")
        for seen in row.seen:
            if isinstance(seen, Read) and seen.layer != "state":
                # What lies past the accepted tokens was never anybody's prefix.
                end = feed.computed
                if seen.layer == "drafter":
                    end = min(end, feed.known + num_sampled - (seen.ahead or 0)) * bool(num_sampled)
                seen.stamps = seen.stamps[: max(end - seen.start, 0)]
            self.host.observe(seen)

    def connect(self, prefill: object) -> None:
        """Their connectors find each other."""

    def clear_store(self) -> None:
        """Its connector does."""

    def lagging(self) -> Lagging | None:
        queue.wait_for()
        if not (reads := lag.late_reads()):
            return None
        readers = sorted({read.reader for read in reads.values()})
        in_warm_up = any(read.in_warm_up for read in reads.values())
        return Lagging(readers, in_warm_up, patch.object(lag, "given", reads))

    def warm_up(self, event: WarmUp | Rescale) -> None:
        if isinstance(event, WarmUp):
            raise Unsupported(NO_WARM_UP)
        if self.engine.is_idle:  # Else a step in flight may still have to sample from the batch.
            self._end_last_step()
            self.batch.clear()
            self.engine.rescale(event.raises)
            snapshot = self.memory.snapshot({})
            changed = self.memory.changed_blocks(snapshot)
            self.memory.advance(snapshot, "in a warm-up")
            self.host.saw("rescale")
            self.host.observe(DummyRun(changed, (), (), null_writes=False))
