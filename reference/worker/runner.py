"""The model runner. Like the real one, it knows only what the scheduler's steps told it."""

from collections import Counter, deque
from collections.abc import Mapping, Sequence

from pagedcheck.reference.worker.attention import Attention
from pagedcheck.reference.worker.connector import ConnectorWorker, QueuedStep
from pagedcheck.reference.worker.dummy_run import dummy_run
from pagedcheck.reference.worker.memory import Block, Memory
from pagedcheck.reference.worker.recurrence import Recurrence
from pagedcheck.reference.worker.row import Pass, Row
from pagedcheck.reference.worker.tiers import Tiers
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.observations.worker import Feed
from pagedcheck.spec.oracle import CORRUPT_TOKEN, FAILED
from pagedcheck.spec.protocols.engine import EngineView, Step, StepResult, WarmUpGuard, Work
from pagedcheck.spec.protocols.transfers import Tables
from pagedcheck.spec.protocols.worker import Host, Model
from pagedcheck.spec.scenario import Rescale, WarmUp

NO_WARM_UP = "its guards are the reference's, and `runner` episodes run vLLM's own warm-up"


class ReferenceWorker:
    def __init__(
        self,
        engine: EngineView,
        host: Host,
        guards: Mapping[str, WarmUpGuard],
        memory: Memory | None = None,
    ) -> None:
        self.layout = layout = engine.layout
        self.phases, self.host, self.guards = engine.traits.phases, host, guards
        self.memory = memory = memory or Memory(layout)
        self.attention = Attention(layout, memory, host)
        self.recurrence = Recurrence(layout, memory, host) if layout.recurrent else None
        self.tiers = Tiers(layout, memory, host) if layout.config.is_tiered else None
        self.connector = ConnectorWorker(layout, memory, host)
        self.rows: dict[str, Row] = {}
        self.queue: deque[QueuedStep] = deque()
        self.num_verifications: Counter[str] = Counter()

    @property
    def has_reports(self) -> bool:
        return bool(self.connector.reports)

    def connect(self, prefill: "ReferenceWorker") -> None:
        self.connector.prefill = prefill.connector

    def lagging(self) -> None:
        """It has no device."""

    def clear_store(self) -> None:
        self.connector.store.clear()

    def load(self, request: str, tables: Tables, start: int, end: int) -> None:
        self.connector.fill(request, tables, start, end)

    def submit(self, step: Step, models: Sequence[Model]) -> None:
        self.queue.append(QueuedStep(step, models, self.connector.num_steps + 1))
        self.connector.start(self.queue[-1])

    def run(self) -> StepResult:
        queued = self.queue.popleft()
        step = queued.step
        for name in (*step.finished, *step.preempted):
            self.rows.pop(name, None)
        fed = zip(step.work, queued.models, strict=True)
        parts = [self._plan(work, model, queued.number) for work, model in fed]
        if parts:
            self.host.feed([Feed(part.start, part.known, part.good_end) for part in parts])
        if self.layout.config.connector or step.zero or step.copies or self.recurrence:
            self._before_forward(queued, parts)
        result = self._forward(step, parts) if parts or self.tiers else StepResult()
        self.connector.after_forward(queued, result)
        return result

    def _plan(self, work: Work, model: Model, number: int) -> Pass:
        if work.tokens is not None:
            self.rows[work.request] = Row(work, model)
        row, accepted = self.rows[work.request], 0
        if work.tokens is None and work.blocks is not None:
            for table, blocks in zip(row.tables, work.blocks, strict=True):
                table += blocks
        if row.known_before_failure is not None and number > row.rewinds_after:
            row.rewind(work.start)
        if work.num_drafts and row.has_drafts:
            accepted = min(model.accepted_drafts(self.num_verifications[row.name]), work.num_drafts)
            self.num_verifications[row.name] += 1
            self.host.saw("accepted draft" if accepted == work.num_drafts else "rejected draft")
        return Pass(row, work, accepted, f"{row.name!r} in step {number}")

    def _before_forward(self, queued: QueuedStep, parts: list[Pass]) -> None:
        step, memory, when = queued.step, self.memory, f"in step {queued.number}"
        for phase in self.phases:
            match phase:
                case "flush":
                    self.connector.flush(step)
                case "zero":
                    for block in step.zero:
                        memory.overwrite(block, Block(), f"the zeroing {when}")
                case "copy":
                    contents = [memory.blocks[source].snapshot() for source, _ in step.copies]
                    for (source, target), content in zip(step.copies, contents, strict=True):
                        memory.overwrite(target, content, f"a copy of block {source} {when}")
                case "move-states" if self.recurrence is not None:
                    self.recurrence.read(parts, moving=True)
                case "load":
                    self.connector.load_now(queued)

    def _forward(self, step: Step, parts: list[Pass]) -> StepResult:
        result, config, attention = StepResult(), self.layout.config, self.attention
        # The accepted drafts are among what is fed, and a drafter is fed the new token too.
        for part in parts:
            if part.samples and not config.pooling:
                part.row.tokens += part.row.model.sample(part.known, part.good_end + 1)
                part.row.model.stamp(part.row.tokens, part.row.stamps)
        if self.recurrence is not None:
            self.recurrence.run(parts, step.checkpoints)
        if self.tiers is not None:
            result.jobs = self.tiers.run(step, parts)
        attention.before_writes(step, parts)
        # Within any other attention layer every write precedes every read.
        for part in parts:
            attention.write(part, step.skip_drafts)
        for part in parts:
            row = part.row
            if part.has_failed_state or (row.must_reread and attention.reads_failed_load(part)):
                self._corrupt(part)
            row.computed, row.has_drafts = part.good_end, part.samples and not step.skip_drafts
            if part.samples and config.pooling:
                self.host.saw("pooled prompt")
                result.pooled.append(row.name)
            # An encoder-only node ignores the decode that async scheduling adds.
            elif part.samples and not config.encoder_only:
                tokens = row.tokens[part.known :]
                corrupt = row.known_before_failure is not None
                result.sampled[row.name] = [CORRUPT_TOKEN] * len(tokens) if corrupt else tokens
        return result

    def _corrupt(self, part: Pass) -> None:
        """All that is computed from a failed load is as bad."""
        row = part.row
        self.attention.write_target(part, [FAILED] * (part.end - part.start))
        row.must_reread = True
        if row.known_before_failure is None:
            row.known_before_failure, row.rewinds_after = part.known, self.connector.unaware_until

    def warm_up(self, event: WarmUp | Rescale) -> None:
        if isinstance(event, Rescale):
            return
        if event.guard not in self.guards:
            raise Unsupported(NO_WARM_UP)
        live = [row.tables for row in self.rows.values()]
        if live:
            self.host.saw("warm-up beside live requests")
        self.host.observe(dummy_run(self.memory, live, self.guards[event.guard], event.raises))
