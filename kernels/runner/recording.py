"""Plays a scenario on the whole real engine, and records what its model runner writes."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from vllm.sampling_params import SamplingParams
from vllm.v1.request import Request

from pagedcheck.kernels import launches
from pagedcheck.kernels.runner.engine import running, worker_of
from pagedcheck.kernels.runner.writes import RealStep, Slot, Source
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.scenario import Abort, Arrive, Event, Scenario, Tick

_KV_WRITE = "reshape_and_cache_kernel_flash"
_MAX_TURNS = 200


def record(scenario: Scenario) -> list[RealStep]:
    with running(scenario.config) as core:
        recorder = EngineRecorder(core)
        for event in scenario.events:
            recorder.apply(event)
        recorder.drain()
        return recorder.steps


class EngineRecorder:
    def __init__(self, core: Any) -> None:
        self.core = core
        self.steps: list[RealStep] = []
        self._num_arrivals = self._num_retired = 0
        self._draft, self._rows = True, list[Source]()

        scheduler, worker = core.scheduler, worker_of(core)
        _after(scheduler, "schedule", self._scheduled)
        _before(scheduler, "update_from_output", self._retiring)
        _before(scheduler, "update_draft_token_ids", self._proposing)
        for model, draft in ((worker.get_model(), False), (worker.get_draft_model(), True)):
            if model is not None:
                self._watch_inputs(model, draft)

    def apply(self, event: Event) -> None:
        match event:
            case Arrive():
                self._add(event)
            case Abort():
                self.core.abort_requests([event.request])
            case Tick():
                for _ in range(event.times):
                    self._turn()
            case _:
                raise NotImplementedError(f"{type(event).__name__} on the real engine")

    def drain(self) -> None:
        for _ in range(_MAX_TURNS):
            if not (self.core.scheduler.has_requests() or self.core.batch_queue):
                return
            self._turn()
        raise CouldNotCheck(f"The engine is still busy after {_MAX_TURNS} steps.")

    def kv_bytes(self) -> list[bytes]:
        """For each block, all that any layer keeps in it."""
        config = self.core.vllm_config
        tensors: list[Any] = []
        for layer in config.compilation_config.static_forward_context.values():
            cache = layer.kv_cache
            tensors += [cache] if torch.is_tensor(cache) else cache
        num_blocks = config.cache_config.num_gpu_blocks
        if any(len(tensor) != num_blocks for tensor in tensors):
            raise CouldNotCheck("A layer's kv_cache does not have blocks as its first dimension.")
        return [
            b"".join(t[block].numpy().tobytes() for t in tensors) for block in range(num_blocks)
        ]

    def _add(self, arrive: Arrive) -> None:
        self._num_arrivals += 1
        request = Request(
            request_id=arrive.request,
            prompt_token_ids=list(arrive.prompt),
            sampling_params=SamplingParams(temperature=0, max_tokens=arrive.max_tokens),
            pooling_params=None,
            arrival_time=float(self._num_arrivals),
            priority=arrive.priority,
            block_hasher=self.core.request_block_hasher,
        )
        self.core.add_request(request)

    def _turn(self) -> None:
        """In one process a step runs in the turn that schedules it, even if it retires later."""
        before, num_steps = self.kv_bytes(), len(self.steps)
        with launches.watching(self._launching):
            _, executed = self.core.step_fn()
            self.core.post_step(executed)
        if len(self.steps) > num_steps:
            self.steps[-1].changed = changed_blocks(before, self.kv_bytes())

    def _scheduled(self, output: Any) -> None:
        requests = self.core.scheduler.requests
        known = {name: list(request.all_token_ids) for name, request in requests.items()}
        self.steps.append(RealStep(copy.deepcopy(output), known))

    def _retiring(self, _: Any, result: Any) -> None:
        sampled = zip(result.req_ids, result.sampled_token_ids or (), strict=False)
        self.steps[self._num_retired].sampled = {name: list(ids) for name, ids in sampled if ids}
        self._num_retired += 1

    def _proposing(self, drafts: Any) -> None:
        counts = map(len, drafts.draft_token_ids)
        self.steps[-1].proposed = dict(zip(drafts.req_ids, counts, strict=True))

    def _watch_inputs(self, model: Any, draft: bool) -> None:
        def entering(_: Any, __: Any, inputs: dict[str, Any]) -> None:
            rows = zip(inputs["positions"].tolist(), inputs["input_ids"].tolist(), strict=True)
            self._draft, self._rows = draft, [Source(*row) for row in rows]

        def leaving(*_: Any) -> None:
            # Some drafters write KV outside their model, from the target's hidden states.
            self._draft, self._rows = True, []

        model.register_forward_pre_hook(entering, with_kwargs=True)
        model.register_forward_hook(leaving)

    def _launching(self, launch: launches.KernelLaunch) -> None:
        if launch.name == _KV_WRITE:
            block_size = launch.arguments["block_size"]
            for row, slot in enumerate(launch.arguments["slot_mapping_ptr"].tolist()):
                if slot >= 0:
                    source = self._rows[row] if self._rows else None
                    self.steps[-1].slots[Slot(self._draft, *divmod(slot, block_size))] = source


def changed_blocks(before: list[bytes], after: list[bytes]) -> set[int]:
    return {block for block, old in enumerate(before) if after[block] != old}


def _before(owner: Any, name: str, hook: Callable[..., None]) -> None:
    method = getattr(owner, name)

    def hooked(*arguments: Any) -> Any:
        hook(*arguments)
        return method(*arguments)

    setattr(owner, name, hooked)


def _after(owner: Any, name: str, hook: Callable[[Any], None]) -> None:
    method = getattr(owner, name)

    def hooked(*arguments: Any) -> Any:
        hook(result := method(*arguments))
        return result

    setattr(owner, name, hooked)
