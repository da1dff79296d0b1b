"""Episodes on vLLM's whole engine."""

from typing import get_args

from msgspec.structs import replace

from pagedcheck.spec.choices import Choices
from pagedcheck.spec.config import RARE_KINDS, Config, CudaGraphs
from pagedcheck.spec.features.base import Deployment, EventKind, Feature, Option, Workload
from pagedcheck.spec.scenario import Arrive, Rescale, Sampling

TABLE_ALIGNMENT = 128
"""The runner pads its block tables to so many tokens. Only a context limit that fills them, as
those of real models do, leaves nothing to absorb an access past the last block."""


class RealRunner(Feature):
    """vLLM's own engine loop, model runner and Triton kernels in place of the simulated worker.
    With `pd` or `offloading` it implies `connector-workers`.
    """

    name, frequency, keys = "runner", "engine", ("config.runner",)
    other_keys = (
        "config.cuda_graphs",
        "config.device_lags",
        "config.mrope",
        "config.rebuilds_metadata",
        "config.verified_rows",
        "arrive.sampling",
        "rescale",
    )
    options = (
        Option("cuda-graphs", "config.cuda_graphs"),
        Option("lagging-device", "config.device_lags"),
        Option("sampling", "arrive.sampling", never_with=("pooling",)),
        Option("rescale", "rescale", "precondition"),
        Option("mrope", "config.mrope", "precondition"),
        Option("rebuilt-metadata", "config.rebuilds_metadata", "precondition"),
        Option("chunked-verification", "config.verified_rows", "precondition"),
    )
    needs_beside = (("pd", "connector-workers"), ("offloading", "connector-workers"))
    # These take a second process, our model of a worker half, or a layer that the model lacks.
    excludes = (
        "connector",
        *RARE_KINDS,
        "hisparse",
        "pipeline",
        "context-parallel",
        "cross-attention",
        "encoder-only",
        "scheduler-classes",
        "engine-options",
        "warm-up",
    )

    def draw_config(self, choose: Choices, drawn: Deployment, config: Config) -> Config:
        graphs: CudaGraphs = "none"
        if choose.chance(30):
            takes_full = not (config.has_group("chunked-local") or config.pooling)
            graphs = "full" if takes_full and choose.chance(30) else "piecewise"
        if TABLE_ALIGNMENT % drawn.block_size == 0 and choose.chance(8):
            config = replace(config, max_model_len=TABLE_ALIGNMENT)
        config = replace(config, runner=True, cuda_graphs=graphs, device_lags=choose.chance(50))
        if config.max_media:
            config = replace(config, mrope=choose.chance(50))
        if num_drafts := config.main.num_drafts:
            rebuilds = choose.chance(30)
            rows = choose.integer(1, 3 * num_drafts) if choose.chance(30) else 0
            config = replace(config, rebuilds_metadata=rebuilds, verified_rows=rows)
        return config

    def draw_events(self, choose: Choices, workload: Workload) -> list[EventKind]:
        return [lambda choose: Rescale(choose.chance(30))] if choose.chance(10) else []

    def draw_request(self, choose: Choices, workload: Workload, arrive: Arrive) -> Arrive:
        if workload.config.emits_tokens and choose.chance(40):
            return replace(arrive, sampling=choose.pick(get_args(Sampling)[1:]))
        return arrive
