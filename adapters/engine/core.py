"""vLLM's `EngineCore` behind the `Engine` protocol. Its own loop drives the steps."""

from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from vllm.distributed.elastic_ep import elastic_execute
from vllm.multimodal import inputs as media_inputs
from vllm.v1.executor.uniproc_executor import UniProcExecutor

from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.adapters.crashes import calling_back, under_test
from pagedcheck.adapters.engine.device.memory import races
from pagedcheck.adapters.engine.device.streams import queue
from pagedcheck.adapters.engine.model import loader, sampling
from pagedcheck.adapters.engine.worker import RunnerWorker
from pagedcheck.adapters.planner import start_up
from pagedcheck.adapters.scheduler.containers import entries_of
from pagedcheck.adapters.scheduler.engine import VllmEngine
from pagedcheck.reference.warm_up import DummyRunFailed
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.worker import Race
from pagedcheck.spec.oracle import CORRUPT_TOKEN
from pagedcheck.spec.protocols.engine import Step, StepResult
from pagedcheck.spec.protocols.reports import Container
from pagedcheck.spec.protocols.worker import Host
from pagedcheck.spec.scenario import Arrive

NEEDED_BY = ("runner",)


class _Tapped:
    """The scheduler as the loop sees it. Two of its calls go through the simulator."""

    def __init__(self, scheduler: Any, **taps: Callable[..., Any]) -> None:
        vars(self).update(taps, _scheduler=scheduler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._scheduler, name)


class WholeEngine(VllmEngine):
    def __init__(
        self, layout: Layout, vllm_config: Any, halves: type[NoConnector], device: str
    ) -> None:
        self.vocab_size = vllm_config.model_config.get_vocab_size()
        self.models = loader.Models(layout, self.vocab_size, device)
        loader.starting[:] = [self.models]
        np.random.seed(0)  # The sampler draws its seeds from there.
        setup = start_up.start_up(layout, vllm_config, UniProcExecutor)
        super().__init__(setup, halves, None)
        assert self.models.target is not None
        if len(self.models.target.layers) != len(self.layout.groups):
            raise Unsupported("vLLM gives the drafter's layer a cache group of its own")
        self.core = setup.core
        self.gpu_worker = self.core.model_executor.driver_worker.worker
        self.gpu_worker.is_serving = True
        self.numbers: dict[str, int] = {}
        """What stands for each request in a hidden state."""
        self.output: Any = None
        """The runner's, for the step that retires."""
        self.recent: deque[list[str]] = deque(maxlen=layout.node.steps_in_flight + 1)
        """The requests of the last batches."""
        runner, batch = self.gpu_worker.model_runner, self.models.batch
        prepare, take_drafts = runner.prepare_inputs, runner.take_draft_token_ids

        def prepare_inputs(*arguments: Any, **options: Any) -> Any:
            batch.begin(input_batch := prepare(*arguments, **options))
            self.recent.append(list(input_batch.req_ids))
            return input_batch

        def take_draft_token_ids() -> Any:
            # The sampler verifies the device's own drafts, so no output shows garbage in these.
            drafts = take_drafts()
            if drafts and any(CORRUPT_TOKEN in ids for ids in drafts.draft_token_ids):
                # A real draft can be that token too, and then it stays when every copy has landed.
                queue.wait_for_device()
                if take_drafts() != drafts:
                    races.append(Race("drafts"))
            return drafts

        runner.prepare_inputs, runner.take_draft_token_ids = prepare_inputs, take_draft_token_ids

    def worker(self, host: Host) -> Any:
        return RunnerWorker(self, host)

    def own_loop(
        self, schedule: Callable[[], Step], retire: Callable[[], None]
    ) -> Callable[[], None]:
        def update_from_output(scheduler_output: Any, output: Any) -> Any:
            self.output = output
            retire()
            return self.last_outputs

        self.core.scheduler = _Tapped(
            self.scheduler,
            schedule=calling_back(lambda *_, **__: schedule().handle),
            update_from_output=calling_back(update_from_output),
        )

        def turn() -> None:
            if self.gpu_worker.crash is not None:
                raise self.gpu_worker.crash
            _, has_run = under_test("step", self.core.step_fn)
            under_test("post_step", self.core.post_step, has_run)

        return turn

    def sampled(self) -> tuple[Mapping[str, list[int]], Mapping[str, Any]]:
        """The tokens and the pooled vectors of the step that retires."""
        names = self.output.req_ids
        tokens = zip(names, self.output.sampled_token_ids or (), strict=False)
        vectors = zip(names, self.output.pooler_output or (), strict=False)
        # The scheduler trims those lists in place.
        copied = {name: list(own) for name, own in tokens}
        return copied, {name: vector for name, vector in vectors if vector is not None}

    def runner_output(self, step: Step, result: StepResult) -> Any:
        return self.output

    def masked(self, output: Any) -> None:
        """The loop asks for the masks itself, and the logits show whether they were applied."""

    def make_request(self, arrive: Arrive, transfer_params: object) -> Any:
        if max(arrive.prompt + arrive.samples) >= self.vocab_size - sampling.DECOYS:
            raise Unsupported("the runner's model has no such token")
        request = super().make_request(arrive, transfer_params)
        number = self.numbers.setdefault(arrive.request, len(self.numbers) + 1)
        if request.sampling_params is not None:
            sampling.configure(request.sampling_params, arrive, number, self.vocab_size)
        for feature, item in zip(request.mm_features, arrive.media, strict=True):
            feature.data = self._media_input(item.name, item.embeds)
        return request

    def _media_input(self, name: str, length: int) -> Any:
        names = self.models.batch.media
        if name not in names:
            names.append(name)
        data = torch.tensor([names.index(name), length])
        element = media_inputs.MultiModalFieldElem(data, media_inputs.MultiModalBatchedField())
        return media_inputs.MultiModalKwargsItem({"item": element})

    def grammar_masks(self, arrive: Arrive) -> Callable[[int], int]:
        number = self.numbers[arrive.request]
        return lambda num_outputs: sampling.ruled_out_by_grammar(
            self.vocab_size, number, num_outputs
        )

    def submit(self, request: Any) -> None:
        under_test("add_request", self.core.add_request, request)

    def abort(self, request: str) -> None:
        under_test("finish_requests", self.core.abort_requests, [request])

    def containers(self) -> list[Container]:
        """What the runner keeps of its last batches is bounded, and so is no leak."""
        earlier = set(self.requests).difference(*self.recent)
        return super().containers() + entries_of(self.gpu_worker.model_runner, earlier)

    def reset_media(self) -> None:
        under_test("reset_encoder_cache", self.core.reset_encoder_cache)

    @property
    def is_idle(self) -> bool:
        is_serving = not all(request.is_finished() for request in self.requests.values())
        return not (is_serving or self.scheduler.has_requests() or self.core.batch_queue)

    def rescale(self, raises: bool) -> None:
        """As when expert parallelism rescales, for which vLLM first lets its requests end. With
        `raises`, the first dummy pass with requests fails.
        """
        target = self.models.target
        assert target is not None
        target.failure = DummyRunFailed() if raises else None
        # With one rank there is no all-to-all.
        with patch.object(elastic_execute, "get_ep_all2all_manager"), suppress(DummyRunFailed):
            under_test("warm_and_capture", self.gpu_worker.elastic_ep_execute, "warm_and_capture")
        target.failure = None
        if raises and self.layout.config.has_real_workers:
            # The warm-up leaves it disabled. That is no defect: the error stops a real engine.
            self.gpu_worker.model_runner.kv_connector.set_disabled(False)
        torch.accelerator.synchronize()
