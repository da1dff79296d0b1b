"""Why mutants survive. Each is model-labelled, from reading vLLM 0.35.0.

- equivalent: no caller could tell it from the original.
- policy: it changes a choice that is the scheduler's to make, or only how fast it is made.
- hole: it is a fault, and the gate should have caught it.
"""

LABELS: dict[str, tuple[str, str]] = {
    "sched/scheduler.py:427:28": ("equivalent", "Only differences of the step count matter."),
    "sched/scheduler.py:3044:16": ("equivalent", "The list has just been cut, so the loop ends anyway."),
    "sched/scheduler.py:3386:40": ("equivalent", "Its one caller passes a fence past the processed step."),
    "single_type_kv_cache_manager.py:847:11": ("equivalent", "With no tokens skipped the range is empty."),
    "single_type_kv_cache_manager.py:2018:11": ("equivalent", "At equal sizes both lookups give the same hit."),
    "single_type_kv_cache_manager.py:2242:15": ("equivalent", "It adds no tokens."),
    "kv_cache_utils.py:441:8": ("equivalent", "Nothing in vLLM calls this method."),
    "sched/scheduler.py:656:30": ("policy", "A chunk ends elsewhere, and its mid-block state is not cached."),
    "sched/scheduler.py:781:28": ("policy", "No admission is padded."),
    "sched/scheduler.py:1156:20": ("policy", "Requests wait behind one whose adapter does not fit."),
    "single_type_kv_cache_manager.py:2769:12": ("policy", "Another state is evicted first."),
    "kv_cache_utils.py:839:16": ("policy", "More layouts allow hits inside a block."),
    "sched/scheduler.py:963:28": ("hole", "A refused encoder rollback spins. No episode reached it."),
    "sched/scheduler.py:1308:76": ("hole", "A preempted request counts its own blocks as cached tokens."),
    "sched/scheduler.py:2232:65": ("hole", "After a one-token decoder prompt the encoder runs again."),
    "sched/scheduler.py:2624:15": ("hole", "A request's prefill statistics are never sent."),
    "sched/scheduler.py:2636:32": ("hole", "Watermarked sampling is not modelled."),
    "sched/scheduler.py:3150:15": ("hole", "Without async scheduling no draft is ever verified."),
    "sched/scheduler.py:3152:19": ("hole", "Stale drafts survive into a recomputed prefill."),
    "single_type_kv_cache_manager.py:140:44": ("hole", "Context parallelism is not modelled."),
    "single_type_kv_cache_manager.py:2026:66": ("hole", "A longer prompt misses a partial hit."),
    "single_type_kv_cache_manager.py:2917:8": ("hole", "Sink attention is not modelled."),
}  # fmt: skip
