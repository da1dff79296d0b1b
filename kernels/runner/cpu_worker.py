"""vLLM's GPU worker and model runner, on a CPU, with random weights."""

from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

import pagedcheck.kernels.runner.no_gpu  # noqa: F401

# isort: split
from vllm.v1.worker import gpu_worker, worker_base

_TOKENS = (2, 3)
"""All that a model ever says. The sign of its first hidden feature picks one."""


class CpuWorker(gpu_worker.Worker):  # type: ignore[misc]
    is_serving = False

    def init_device(self) -> None:
        self.device = torch.device("cpu")
        gpu_worker.init_worker_distributed_environment(
            self.vllm_config, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        if hasattr(self, "_init_workspace_and_model_runner"):
            self._init_workspace_and_model_runner()
        else:  # Older releases do this inside the part that needs a GPU.
            gpu_worker.init_workspace_manager(self.device, 1)
            module = "gpu.model_runner" if self.use_v2_model_runner else "gpu_model_runner"
            runner = import_module(f"vllm.v1.worker.{module}").GPUModelRunner
            self.model_runner = runner(self.vllm_config, self.device)

    def _maybe_get_memory_pool_context(self, tag: str) -> AbstractContextManager[None]:
        return nullcontext()

    def load_model(self, **options: Any) -> None:
        super().load_model(**options)
        generator = torch.Generator().manual_seed(0)
        for model in (self.get_model(), self.get_draft_model()):
            if model is not None:
                _randomize(model, generator)
        self.get_model().register_forward_hook(_choose_tokens, with_kwargs=True)
        if getattr(self.speculative_config, "use_multi_module_mtp", bool)():
            _allow_every_module(self.get_draft_model())

    def get_draft_model(self) -> Any:
        """Older workers have no such method. V1 calls its speculator a drafter."""
        runner = self.model_runner
        drafter = getattr(runner, "speculator", None) or getattr(runner, "drafter", None)
        return getattr(drafter, "model", None)

    def determine_available_memory(self) -> int:
        return 1 << 30  # Any amount will do: the number of blocks is given.

    def compile_or_warm_up_model(self) -> Any:
        """At start there is nothing to compile, and no KV that a warm-up could harm."""
        if not self.is_serving:
            return worker_base.CompilationTimes(0.0, 0.0)
        if not getattr(self, "use_v2_model_runner", True):
            # A CPU captures no graph. This is the pass that V1 makes before it captures one.
            rows = self.scheduler_config.max_num_seqs
            self.model_runner._dummy_run(rows, force_attention=True, uniform_decode=True)
        self.vllm_config.kernel_config.enable_jit_warmup = True  # Eager mode turned it off.
        # That tunes other models' kernels, and imports those models. The dummy requests stay.
        with patch.object(gpu_worker, "kernel_warmup"):
            return super().compile_or_warm_up_model()


def _randomize(model: Any, generator: Any) -> None:
    """vLLM's dummy weights are so small that a token's KV hardly depends on its prefix."""
    for name, parameter in model.named_parameters():
        weight = parameter.data
        if not weight.is_floating_point():
            continue
        if "norm" in name:
            weight.fill_(1)
        else:
            weight.normal_(std=0.3, generator=generator)
        if "lm_head" in name:
            weight.zero_()
            weight[_TOKENS[0], 0], weight[_TOKENS[1], 0] = 1, -1


def _choose_tokens(_: Any, __: Any, inputs: dict[str, Any], output: Any) -> None:
    """Left to itself a random model repeats one token, and its drafts are all right or all wrong.
    This one follows the Thue-Morse sequence, which has both tokens equally often and no period.
    """
    hidden = output[0] if isinstance(output, tuple) else output
    signs = [(-1) ** position.bit_count() for position in inputs["positions"].tolist()]
    hidden[:, 0] = torch.tensor(signs)


def _allow_every_module(mimo: Any) -> None:
    """MiMo is the smallest model with several MTP modules, but its wrapper insists on the first."""

    def forward(input_ids: Any, positions: Any, hidden_states: Any, **options: Any) -> Any:
        module = options["spec_step_idx"]
        return mimo.model(input_ids, positions, hidden_states, spec_step_idx=module)

    mimo.forward = forward
