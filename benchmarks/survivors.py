"""Why mutants survive. Each is model-labelled, from reading vLLM 0.36.0.

- equivalent: no caller could tell it from the original.
- policy: it changes a choice that is the scheduler's to make, or only how fast it is made.
- hole: it is a fault, and the gate should have caught it.
"""

LABELS: dict[str, tuple[str, str]] = {
    "encoder_cache_manager.py:327:48": ("policy", "Another encoder output is evicted first."),
}  # fmt: skip
