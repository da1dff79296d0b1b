"""The `step` family: each step stays within what the worker can run."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger
from pagedcheck.spec import rules
from pagedcheck.spec.protocols.engine import Engine


class StepLimits(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.rows: set[str] = set()
        self.row_lengths = engine.traits.row_lengths

    def on_launch(self, launch: Launch) -> None:
        step, node, total = launch.step, self.layout.node, 0
        self.rows.difference_update(step.finished, step.preempted)
        for job in launch.jobs:
            total += job.work.num_tokens
            self._check_rows(job)
            self._check_tables(job)
            if job.work.tokens is not None:
                self._check_admission(job)
        if total > (budget := node.step_tokens):
            message = f"The step has {total} tokens, and the budget is {budget}."
            self.observer.fail("step.within-budget", "", message)
        if (rows := total + self.layout.lookahead.inputs * len(launch.jobs)) > node.token_budget:
            message = f"The drafter needs {rows} input rows, and has {node.token_budget}."
            self.observer.fail("step.within-budget", "drafter", message)
        # An older worker frees the row of any request that a step leaves out.
        in_use = len(self.rows) if self.engine.traits.fixed_rows else len(launch.jobs)
        if in_use > node.max_requests:
            message = f"The worker must hold {sorted(self.rows)}, and has {node.max_requests} rows."
            self.observer.fail("step.rows-available", "", message)
        if len(self.ledger.queue) > 1:
            self.observer.saw("overlapping steps")
        if node.max_adapters:
            self._check_adapters(launch)

    def on_idle(self) -> None:
        last = self.layout.max_model_len - 1
        planned = self.engine.traits.planned_blocks
        for group, blocks in zip(self.layout.groups, planned, strict=False):
            needed = group.fixed_blocks or last // group.block_size + 1 - group.first_block(last)
            if blocks < needed:
                self.observer.report(
                    "step.within-plan",
                    "blocks",
                    f"The startup check sets {blocks} {group.kind} blocks aside for a request, and"
                    f" its last position needs {needed}.",
                )

    def _check_adapters(self, launch: Launch) -> None:
        adapters = sorted({job.story.arrive.adapter for job in launch.jobs} - {0})
        if len(adapters) == (limit := self.layout.node.max_adapters):
            self.observer.saw("full set of adapters")
        elif len(adapters) > limit:
            message = f"The step needs the adapters {adapters}, and the worker holds {limit}."
            self.observer.fail("step.adapters-fit", "", message)

    def _check_rows(self, job: Job) -> None:
        work, limit = job.work, self.layout.node.num_drafts
        padded = work.tokens is not None and work.num_drafts > 0
        if work.num_drafts >= work.num_tokens or work.num_drafts > limit:
            self.observer.fail(
                "step.drafts-fit",
                "too many drafts" if work.num_drafts > limit else "too few rows",
                f"Request {work.request!r} has {work.num_drafts} drafts in {work.num_tokens}"
                f" scheduled tokens, with K={limit}. Verifying n drafts takes n+1 rows.",
            )
        if padded and work.num_drafts < limit:
            message = f"Request {work.request!r} is padded with {work.num_drafts} of {limit} rows."
            self.observer.fail("step.drafts-fit", "partial padding", message)
        if padded:
            self.observer.saw("padded admission")
        if work.start + work.num_tokens > self.layout.max_model_len:
            self.observer.fail(
                "step.within-context",
                "",
                f"Request {work.request!r} is scheduled up to {work.start + work.num_tokens}"
                f" tokens, and the context holds {self.layout.max_model_len}.",
            )

    def _check_tables(self, job: Job) -> None:
        work, layout = job.work, self.layout
        slots = rules.slots_for_step(
            work.start, work.num_tokens, layout.lookahead.slots, layout.max_model_len
        )
        if work.blocks is not None:
            self._check_row_lengths(job)
        for group, table in zip(layout.groups, job.tables, strict=True):
            if group.follows_tokens:
                needed = rules.blocks_for(slots, group.block_size)
            elif group.kind == "mamba":
                end = work.start + work.num_tokens
                needed = rules.blocks_for(end, group.block_size) + work.num_drafts
            else:
                needed = group.fixed_blocks
            if len(table) < needed:
                self.observer.fail(
                    "step.slots-reserved",
                    "attention" if group.follows_tokens else group.kind,
                    f"Request {work.request!r} needs {needed} {group.kind} blocks for {slots}"
                    f" slots, the drafter's included, and its table is {table}.",
                    table,
                )

    def _check_row_lengths(self, job: Job) -> None:
        for table, length in zip(job.tables, self.row_lengths, strict=False):
            if len(table) > length:
                message = f"The table {table} of {job.work.request!r} overruns a row of {length}."
                self.observer.report("step.within-plan", "row", message, table)

    def _check_admission(self, job: Job) -> None:
        work, tenant = job.work, job.tenant
        assert work.tokens is not None
        self.rows.add(work.request)
        if tenant.story.arrive.grammar and tenant.grammar_tokens is None:
            message = f"The step schedules {tenant.name!r}, whose grammar is not compiled yet."
            self.observer.fail("step.continues", "no grammar", message)
        if list(work.tokens) != tenant.story.tokens[: tenant.known]:
            self.observer.fail(
                "step.continues",
                "wrong tokens",
                f"Request {tenant.name!r} is sent to the worker as {list(work.tokens)}. Its prompt"
                f" and output so far are {tenant.story.tokens[: tenant.known]}.",
            )
        if work.start + work.num_tokens < tenant.known:
            self.observer.saw("chunked prompt")
        if tenant.hit:
            self.observer.saw("prefix hit")
        # A session's later turn goes on from its own blocks, however it came by them.
        if job.story.arrive.skips_cache and not job.resumes_session:
            for signature, tokens in (("", tenant.hit), ("loaded", tenant.external)):
                if tokens:
                    message = f"Request {tenant.name!r} skips the cache, and takes {tokens} tokens."
                    self.observer.report("reuse.opt-out", signature, message)
        if tenant.hit % self.layout.scheduler_block_size:
            self.observer.saw("partial hit")
