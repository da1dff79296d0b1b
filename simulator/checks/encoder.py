"""The worker's cache of encoder outputs, kept from what each step tells it to encode and drop."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger
from pagedcheck.spec.engine import Engine
from pagedcheck.spec.layout import Layout


class EncoderCache(Check):
    """Steps run in the order in which they are scheduled, so it can be judged then."""

    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.outputs: dict[str, int] = {}
        """The length of each."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.config.max_media > 0

    def on_launch(self, launch: Launch) -> None:
        for name in launch.step.dropped_media:
            self.observer.saw("dropped media")
            self.outputs.pop(name, None)
        items = [job.story.arrive.media[i] for job in launch.jobs for i in job.work.encodes]
        for item in items:
            self.observer.saw("encoded media")
            self.outputs[item.name] = item.length
        for job in launch.jobs:
            self._check_reads(job)

        budget = self.layout.encoder_budget
        if (encoded := sum(item.length for item in items)) > budget:
            message = f"The step encodes {encoded} media tokens, and the budget is {budget}."
            self.observer.report("step.within-budget", "encoder", message)
        if (kept := sum(self.outputs.values())) > budget:
            self.observer.report(
                "holding.bounded",
                "encoder",
                f"The worker must keep {', '.join(self.outputs)}. That is {kept} media tokens, and"
                f" its encoder cache holds {budget}.",
            )

    def _check_reads(self, job: Job) -> None:
        start, end = job.work.start, job.work.start + job.work.num_tokens
        for item in job.story.arrive.media:
            if item.overlaps(start, end) and item.name not in self.outputs:
                self.observer.fail(
                    "content.encoder-output",
                    "",
                    f"Request {job.work.request!r} runs positions {start}-{end - 1}, and"
                    f" {item.name} lies at {item.offset}-{item.end - 1}. The worker has no output"
                    " for it: it was never encoded, or has been dropped.",
                )
