"""The worker's cache of encoder outputs, kept from what each step tells it to encode and drop."""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.reports import EngineReport


class EncoderCache(Check):
    """Steps run in the order in which they are scheduled, so it can be judged then."""

    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.outputs: dict[str, int] = {}
        """The length of each."""
        self.inputs: dict[tuple[str, int], bool] = {}
        """Whether the worker has the raw input of each request's each item."""
        self.announced: set[str] = set()
        """What a subscriber to the encoder's events believes is cached."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        return layout.config.max_media > 0

    def on_launch(self, launch: Launch) -> None:
        if launch.step.media_inputs is not None:
            self.inputs.update(((name, i), has) for name, i, has in launch.step.media_inputs)
            self._check_inputs(launch)
        for name in launch.step.dropped_media:
            self.observer.saw("dropped media")
            self.outputs.pop(name, None)
        items = [job.story.arrive.media[i] for job in launch.jobs for i in job.work.encodes]
        for item in items:
            self.observer.saw("encoded media")
            self.outputs[item.name] = item.embeds
        for request, index in launch.step.loaded_media:
            self.observer.saw("loaded media")
            item = self.ledger.tenants[request].story.arrive.media[index]
            self.outputs[item.name] = item.embeds
        if live := [name for name in launch.step.dropped_media if name in self.outputs]:
            self.observer.report(
                "content.encoder-output",
                "dropped while live",
                f"The step tells the worker to drop {live[0]}, and also has it encoded and counts"
                " it as cached. Only a worker that drops before it encodes still has it.",
            )
        for job in launch.jobs:
            self._check_reads(job)
            if self.layout.node.whole_media:
                self._check_end(job)
            if job.work.request in launch.step.awaits_media:
                message = f"Request {job.work.request!r} runs while its media are on their way."
                self.observer.fail("content.encoder-output", "in transit", message)

        budget = self.layout.encoder_budget
        if (encoded := sum(item.embeds for item in items)) > budget:
            message = f"The step encodes {encoded} media tokens, and the budget is {budget}."
            self.observer.report("step.within-budget", "encoder", message)
        if (kept := sum(self.outputs.values())) > self.layout.encoder_cache:
            self.observer.report(
                "holding.bounded",
                "encoder",
                f"The worker must keep {', '.join(self.outputs)}. That is {kept} media tokens, and"
                f" its encoder cache holds {self.layout.encoder_cache}.",
            )

    def on_retire(self, launch: Launch) -> None:
        if launch.report is not None:
            self._apply(launch.report)

    def _apply(self, report: EngineReport) -> None:
        for kind, names in report.media_events:
            if kind == "stored":
                self.announced.update(names)
            else:
                self.announced -= set(names if kind == "removed" else self.announced)

    def on_media_reset(self) -> None:
        self.observer.saw("media reset")
        self.outputs.clear()
        if self.layout.config.encoder_connector:
            self._apply(self.engine.take_report())

    def on_idle(self) -> None:
        if self.layout.config.encoder_connector and self.announced != set(self.outputs):
            self.observer.report(
                "events.mirror-cache",
                "encoder",
                f"By its events the encoder cache has {sorted(self.announced)}, and the worker has"
                f" {sorted(self.outputs)}.",
            )

    def _check_inputs(self, launch: Launch) -> None:
        for job in launch.jobs:
            for index in job.work.encodes:
                if not self.inputs.get((job.work.request, index)):
                    self.observer.report(
                        "content.encoder-output",
                        "no input",
                        f"The step encodes item {index} of {job.work.request!r}. The worker was"
                        " never sent its input, or was told to drop it.",
                    )

    def _check_end(self, job: Job) -> None:
        end = job.work.start + job.work.num_tokens
        for item in job.story.arrive.media:
            if item.offset < end < min(item.end, job.story.prompt_len):
                self.observer.report(
                    "step.whole-media",
                    "",
                    f"A chunk of {job.work.request!r} ends after position {end - 1}, inside"
                    f" {item.name} at {item.offset}-{item.end - 1}. The item's first part is"
                    " computed without seeing the rest.",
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
