"""Bugs that were in published vLLM releases, and how a finding is recognised as one of them.

This only scores the search. Nothing in pagedcheck itself reads it.
"""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from pagedcheck.spec.finding import Cause
from pagedcheck.spec.scenario import Scenario


class Bug(NamedTuple):
    name: str
    broken: str
    """The last release that has it."""
    fixed: str | None
    symptoms: str
    """Prefixes of "invariant signature", with | between them."""
    needs: str = ""
    """Preconditions that its shrunk trace keeps."""
    lacks: str = ""
    """Preconditions that would make the trace another bug's."""
    cure: Callable[[Scenario], Scenario] | None = None
    """Takes its trigger away. For an open bug that preconditions can't tell from others."""

    def may_be_in(self, cause: Cause) -> bool:
        is_alike = " ".join(cause.symptom).startswith(tuple(self.symptoms.split("|")))
        return is_alike and set(self.needs.split()) <= cause.preconditions

    def is_shown_by(self, shrunk: Cause) -> bool:
        return self.may_be_in(shrunk) and shrunk.preconditions.isdisjoint(self.lacks.split())


def _with_room_to_pad(scenario: Scenario) -> Scenario:
    nodes = {
        name: replace(n, token_budget=max(n.token_budget, 1 + n.num_drafts), max_scheduled_tokens=0)
        for name, n in scenario.config.nodes.items()
    }
    return replace(scenario, config=replace(scenario.config, **nodes))


BUGS = [
    Bug("free-under-a-queued-step", "0.23.0", "0.24.0", "ownership.load-is-alone", "connector", "mamba"),
    Bug("readmitted-with-a-store-pending", "0.23.0", "0.24.0", "crash.no-exception AssertionError in schedule", "connector async", "load-failure streaming"),
    Bug("worker-rows-oversubscribed", "0.24.0", "0.25.0", "step.rows-available"),
    Bug("lookahead-blocks-in-pd-transfer", "0.24.0", "0.25.0", "transfer.counts-match", "draft-slots"),
    Bug("new-block-ids-never-drained", "0.25.1", "0.26.0", "holding.host-memory grown"),
    Bug("mid-block-state-published", "0.26.0", "0.27.0", "content.state hit|content.cached state", "mamba prefix-cache draft-slots", "connector"),
    Bug("hybrid-hit-takes-deepest-group", "0.26.0", "0.27.0", "content.target-kv|crash", "mamba prefix-cache connector", "load-failure streaming async pipeline"),
    Bug("stale-output-corrupts-resumed-request", "0.26.0", "0.27.0", "crash|output.same-as-alone|step.continues", "async pipeline", "streaming connector cache-reset"),
    Bug("encoder-cap-rounds-mamba-chunk-to-zero", "0.27.0", "0.28.0", "progress.finishes", "mamba multimodal", "whole-media"),
    Bug("reallocated-media-reported-freed", "0.27.0", "0.28.0", "content.encoder-output dropped while live", "multimodal"),
    Bug("min-tokens-hides-context-limit", "0.28.0", "0.29.0", "output.stops-on-time late"),
    Bug("prompt-cut-after-lookup", "0.28.0", "0.29.0", "crash.no-exception AssertionError in schedule", "mamba prefix-cache connector", "load-failure"),
    Bug("preemption-frees-nothing", "0.29.0", "0.30.0", "progress.preemption-frees"),
    Bug("hybrid-load-failure-crashes", "0.29.0", "0.30.0", "crash.no-exception ValueError in update", "load-failure"),
    Bug("adapter-collides-with-salt", "0.30.0", "0.31.0", "hash.equal-means-equal collision|content.target-kv hit", "lora", "multimodal streaming"),
    Bug("hash-forgets-earlier-image", "0.30.0", "0.31.0", "hash.equal-means-equal", "multimodal", "streaming"),
    Bug("loaded-request-stranded", "0.30.0", "0.31.0", "progress.finishes not admitted", "connector", "streaming spec multimodal load-failure lora structured-output"),
    Bug("queued-step-lands-in-next-turn", "0.30.0", "0.31.0", "crash|output|step.continues", "streaming async"),
    Bug("prefill-sends-guessed-draft-kv", "0.30.0", "0.31.0", "content.draft-kv loaded", "connector deep-lookahead", "prefix-cache"),
    Bug("full-pooling-prompt-never-ends", "0.31.0", "0.32.0", "progress.finishes", "pooling"),
    Bug("adapter-cap-ignores-skipped", "0.32.0", "0.33.0", "crash.no-exception AssertionError in schedule|step.adapters-fit", "lora", "mamba"),
    Bug("last-block-drop-keeps-stale-draft-kv", "0.32.0", "0.33.0", "content.draft-kv hit", "prefix-cache draft-lookahead"),
    Bug("mixed-precisions-not-zeroed", "0.33.0", "0.34.0", "content.zeroed precision", "mixed-precision", "mamba"),
    Bug("withdrawn-encoder-work-stays-cached", "0.34.0", "0.35.0", "content.encoder-output", "multimodal priority"),
    Bug("session-outgrows-context", "0.34.0", "0.35.0", "step.continues no turn|step.within-context", "streaming"),
    Bug("failed-sync-load-keeps-async-steps", "0.35.0", "0.36.0", "output.same-as-alone|step.continues", "async sync-load load-failure"),
    Bug("store-flushed-after-zeroing", "0.35.0", "0.36.0", "content.sent overwritten", "connector", "priority spec"),
    Bug("offloaded-sync-load-after-state-moved", "0.35.0", "0.36.0", "content.state loaded", "mamba sync-load"),
    Bug("failing-load-retried-for-ever", "0.35.0", "0.36.0", "progress.finishes retries a load", "load-failure"),
    Bug("load-and-send-free-twice", "0.36.0", None, "crash.no-exception AssertionError in update|ownership", "connector delayed-send abort"),
    Bug("resumed-sessions-deadlock", "0.36.0", None, "progress.finishes not admitted", "streaming", "spec connector multimodal lora"),
    Bug("threshold-cuts-padded-decode", "0.36.0", None, "crash.no-exception AssertionError in schedule: assert _ == 1 +", "spec prefill-threshold"),
    Bug("stored-event-has-unhashed-tokens", "0.36.0", None, "events.well-formed tokens without"),
    Bug("host-buffer-misses-continued-block", "0.36.0", None, "content.sent host buffer", "chunked-prefill", "sliding-window"),
    Bug("unequal-draft-counts-shift-blocks", "0.36.0", None, "transfer.counts-match", "deep-lookahead"),
    Bug("padding-exceeds-token-budget", "0.36.0", None, "progress.finishes not admitted", "spec", "draft-slots mamba multimodal", _with_room_to_pad),
]  # fmt: skip
