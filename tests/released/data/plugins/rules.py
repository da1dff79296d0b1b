"""Invariants that read only the fields which version 0.1.0 documents."""

import json

import pagedcheck

REQUIRED = object()
GROUP = {"kind": REQUIRED, "block_size": REQUIRED, "window": 0}
NODE = {
    **dict.fromkeys(("num_blocks", "token_budget", "max_requests"), REQUIRED),
    **dict.fromkeys(("prefix_cache", "chunked_prefill", "priority", "kv_events"), False),
    **dict.fromkeys(("whole_media", "dynamic_drafts", "stats", "adaptive_threshold"), False),
    **dict.fromkeys(("long_prefill_threshold", "async_steps", "num_drafts", "max_adapters"), 0),
    **dict.fromkeys(("watermark", "cache_aware_window", "max_active_requests", "max_loads"), 0),
    **dict.fromkeys(("max_loads_per_step", "max_scheduled_tokens"), 0),
    "pipeline_stages": 1,
    "admit_whole_prompt": True,
    "retention_interval": None,
}
CONNECTOR = {
    **dict.fromkeys(("recompute_failures", "host_buffer", "stores_decodes", "sync_loads"), False),
    **dict.fromkeys(("store_blocks", "hot_blocks"), 0),
    "kind": REQUIRED,
    "role": "kv_consumer",
    "rounding": "exact",
    "delay_sends": "never",
}
CONFIG = {
    **dict.fromkeys(("max_model_len", "groups", "main"), REQUIRED),
    **dict.fromkeys(("prefill", "drafter", "connector"), None),
    **dict.fromkeys(("match_unit", "max_media", "checkpoint_alignment", "spare_media"), 0),
    **dict.fromkeys(("pooling", "junction_checkpoints", "encoder_connector"), False),
    "audits_memory": False,
}


def written(part, defaults):
    """As a trace holds it: without the keys that have their documented default."""
    values = {key: getattr(part, key) for key in defaults}
    return {key: value for key, value in values.items() if value != defaults[key]}


class Recorder(pagedcheck.Invariant):
    """Never fails. It appends what each node showed it to `seen.jsonl`."""

    name = "mine.recorder"

    def __init__(self):
        self.steps, self.outputs = [], {}

    def on_step(self, step):
        work = [
            {
                "request": each.request,
                "start": each.start,
                "num_tokens": each.num_tokens,
                "num_drafts": each.num_drafts,
                "blocks": each.blocks and [list(table) for table in each.blocks],
                "tokens": each.tokens and list(each.tokens),
            }
            for each in step.work
        ]
        lists = ("preempted", "finished", "zero", "copies")
        self.steps.append({"work": work} | {key: list(getattr(step, key)) for key in lists})

    def on_output(self, output):
        tokens, _ = self.outputs.get(output.request, ([], None))
        self.outputs[output.request] = [*tokens, *output.tokens], output.finish

    def on_idle(self):
        config = written(self.config, CONFIG)
        config["groups"] = [written(group, GROUP) for group in config["groups"]]
        for key, defaults in (("main", NODE), ("prefill", NODE), ("connector", CONNECTOR)):
            if key in config:
                config[key] = written(config[key], defaults)
        seen = {"config": config, "node": written(self.node, NODE)}
        with open("seen.jsonl", "a") as file:
            print(json.dumps(seen | {"steps": self.steps, "outputs": self.outputs}), file=file)


class SmallSteps(pagedcheck.Invariant):
    name = "mine.small-steps"

    def on_step(self, step):
        if sum(work.num_tokens for work in step.work) > 12:
            self.fail("More than twelve tokens.")
