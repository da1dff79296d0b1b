"""Speculation that verifies nothing is safe, and wrong."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch
from pagedcheck.spec.layout import Layout


class DraftUse(Check):
    """It judges only a request that has the engine to itself, with room to spare."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        node = layout.node
        budget = node.step_tokens
        room = min(budget - layout.lookahead.inputs, node.long_prefill_threshold or budget)
        is_plain = node.pipeline_stages == 1 and not node.dynamic_drafts
        return is_plain and room > node.num_drafts > 0

    def on_launch(self, launch: Launch) -> None:
        if self.ledger.num_unfinished == 1 and launch.jobs:
            job = launch.jobs[0]
            if not job.work.num_drafts and self._has_drafts(job):
                message = f"Request {job.work.request!r} decodes alone, and its drafts go unused."
                self.observer.report("reuse.verifies-drafts", "", message)

    def _has_drafts(self, job: Job) -> bool:
        work, tenant, story = job.work, job.tenant, job.story
        if work.tokens is not None or story.arrive.proposes or story.arrive.grammar:
            return False
        last = min(story.prompt_len + story.arrive.max_tokens, self.layout.max_model_len)
        is_far_from_the_end = work.start + self.layout.node.num_drafts + 2 < last
        # Past its first output, and not recomputing that after a preemption or a failed load.
        decodes = tenant.num_admissions == 1 and work.start >= story.prompt_len
        return decodes and is_far_from_the_end and not self.ledger.may_be_wound_back(tenant)
