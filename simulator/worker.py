"""The simulated worker. Like the real one, it knows only what the scheduler's steps told it."""

from pagedcheck.simulator.attention import Attention
from pagedcheck.simulator.ledger import Job, Launch
from pagedcheck.simulator.memory import Block, Memory
from pagedcheck.simulator.observer import Observer
from pagedcheck.simulator.recurrence import Recurrence
from pagedcheck.simulator.row import Pass, Row
from pagedcheck.simulator.scratch import Scratch
from pagedcheck.simulator.story import CORRUPT_TOKEN, FAILED
from pagedcheck.simulator.tiers import Tiers
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import StepResult

_ZEROS = Block()


class Worker:
    def __init__(self, layout: Layout, observer: Observer) -> None:
        self.observer = observer
        self.is_pooling = layout.config.pooling
        self.emits_tokens = layout.config.emits_tokens
        self.memory = Memory(layout)
        self.attention = Attention(layout, self.memory, observer)
        self.recurrence = Recurrence(layout, self.memory, observer) if layout.recurrent else None
        has_scratch = any(group.fixed_blocks for group in layout.groups)
        self.scratch = Scratch(layout, self.memory, observer) if has_scratch else None
        self.tiers = Tiers(layout, self.memory, observer) if layout.config.is_tiered else None
        self.rows: dict[str, Row] = {}
        self.failure_excused_until = 0
        """The last step that was scheduled before the scheduler heard of a failed sync load."""

    def prepare(self, launch: Launch) -> list[Pass]:
        """Bring the rows up to date, and say what each is to run. This touches no KV."""
        step = launch.step
        for name in (*step.finished, *step.preempted):
            self.rows.pop(name, None)
        for job in launch.jobs:
            work = job.work
            if work.tokens is not None:
                self.rows[work.request] = Row(job)
            elif work.request not in self.rows:
                message = f"The step continues {work.request!r}, which the worker was told to drop."
                self.observer.fail("step.continues", "not admitted", message)
            elif work.blocks is not None:
                for table, blocks in zip(self.rows[work.request].tables, work.blocks, strict=True):
                    table += blocks
        return [self._plan(job, launch.number) for job in launch.jobs]

    def zero(self, launch: Launch) -> None:
        for block in launch.step.zero:
            self.memory.overwrite(block, _ZEROS, f"the zeroing in step {launch.number}")

    def copy(self, launch: Launch) -> None:
        copies, memory = launch.step.copies, self.memory
        sources = [memory.blocks[source].snapshot() for source, _ in copies]
        for (source, target), content in zip(copies, sources, strict=True):
            memory.overwrite(target, content, f"a copy of block {source} in step {launch.number}")

    def move_states(self, parts: list[Pass]) -> None:
        if self.recurrence is not None:
            for part in parts:
                self.recurrence.move(part)

    def forward(self, launch: Launch, parts: list[Pass]) -> StepResult:
        """Run the model."""
        if self.recurrence is not None:
            self.recurrence.run(parts, launch.step.checkpoints)
        if self.scratch is not None:
            for job, part in zip(launch.jobs, parts, strict=True):
                self.scratch.run(part, job.work)
        result = StepResult()
        if self.tiers is not None:
            result.jobs = self.tiers.run(launch.step, parts)
        if self.attention.early_readers:
            for part in parts:
                self.attention.read_history(part)
        # Within any other attention layer every write precedes every read.
        for part in parts:
            self.attention.write(part, launch.step.skip_drafts)

        for job, part in zip(launch.jobs, parts, strict=True):
            row = part.row
            if row.must_verify:
                row.must_verify = False
                if not self.attention.read(part, launch.number <= self.failure_excused_until):
                    self._corrupt(part)
            job.computed = row.computed = part.good_end
            row.has_drafts = part.samples and not launch.step.skip_drafts
            if part.samples and self.is_pooling:
                self.observer.saw("pooled prompt")
                result.pooled.append(row.name)
            elif part.samples and not self.emits_tokens:
                row.known += (
                    1  # An encoder-only node ignores the decode that async scheduling adds.
                )
            elif part.samples:
                tokens = row.story.tokens[row.known : part.good_end + 1]
                corrupt = row.known_before_failure is not None
                result.sampled[row.name] = [CORRUPT_TOKEN] * len(tokens) if corrupt else tokens
                row.known = part.good_end + 1
        return result

    def _corrupt(self, part: Pass) -> None:
        row = part.row
        self.attention.write_target(part, [FAILED] * (part.end - part.start))
        row.must_verify = True
        if row.known_before_failure is None:
            row.known_before_failure = row.known
            row.rewinds_after = self.failure_excused_until

    def _plan(self, job: Job, number: int) -> Pass:
        work, row, tenant = job.work, self.rows[job.work.request], job.tenant
        if row.known_before_failure is not None and number > row.rewinds_after:
            self._rewind(row, work.start)
        if not 0 <= work.start - row.computed <= job.slack:
            self.observer.fail(
                "step.continues",
                "ahead" if work.start > row.computed else "behind",
                f"The scheduler starts {row.name!r} at position {work.start}, but the worker has"
                f" computed {row.computed} tokens of it.",
            )
        accepted = 0
        if work.num_drafts and row.has_drafts:
            plan = row.story.arrive.accepts
            accepted = min(plan[tenant.num_verifications % len(plan)], work.num_drafts)
            tenant.num_verifications += 1
            self.observer.saw("accepted draft" if accepted == work.num_drafts else "rejected draft")
        writer = f"{row.name!r} in step {number}"
        part = Pass(row, work.num_tokens, work.num_drafts, accepted, writer)
        if part.real_end > row.known or (work.num_drafts and not part.samples):
            self.observer.fail(
                "step.continues",
                "unknown tokens" if part.real_end > row.known else "drafts inside the prompt",
                f"The step runs {row.name!r} up to position {part.real_end} and then"
                f" {work.num_drafts} drafts, but {row.known} of its tokens are known.",
            )
        return part

    def _rewind(self, row: Row, start: int) -> None:
        """The scheduler has heard of the failure: take its count, and forget what was sampled."""
        assert row.known_before_failure is not None
        row.known, row.known_before_failure = row.known_before_failure, None
        row.computed = min(row.computed, start)
        row.admitted_at = min(row.admitted_at, start)
        row.has_drafts = False
