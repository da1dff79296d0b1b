"""vLLM's real `Scheduler` behind the `Engine` protocol."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1
from vllm.v1.core.sched import interface
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import FinishReason
from vllm.v1.outputs import DraftTokenIds, KVConnectorOutput, LogprobsLists, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from pagedcheck.adapters import cache_events, encoders, requests, stats, steps
from pagedcheck.adapters.block_pool import RealPool
from pagedcheck.adapters.cache_groups import own_groups
from pagedcheck.adapters.compat import parameters
from pagedcheck.adapters.configs import Setup
from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.adapters.containers import containers_of
from pagedcheck.adapters.crashes import under_test
from pagedcheck.adapters.models import refusal
from pagedcheck.spec.engine import (
    CacheEvent,
    EngineCrash,
    Leg,
    Output,
    Step,
    StepResult,
    Traits,
)
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.reports import Container, Report
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, Holding
from pagedcheck.spec.transfers import Connector, ConnectorCall

_PLACEHOLDER = -1
"""The worker keeps the real drafts, and tells the scheduler only how many there are."""
_DRAFT = 1
"""Where the scheduler must be shown drafts. Our grammars allow any."""
_VECTOR = torch.zeros(1)
_TAKES_INDEX = "req_id_to_index" in parameters(ModelRunnerOutput)


class VllmEngine:
    def __init__(
        self,
        layout: Layout,
        setup: Setup,
        translator: type[NoConnector],
        simulated: Connector | None,
    ) -> None:
        self.setup = setup
        self.layout = layout
        self.scheduler = scheduler = _make_scheduler(setup, layout.node.stats)
        if layout.encoder_budget or layout.encoder_len:
            encoders.give_encoder(scheduler, layout)
        self.pool = RealPool(scheduler.kv_cache_manager, own_groups(layout))
        self.traits = Traits(
            steps_in_flight=_steps_in_flight(layout, setup.vllm_config),
            hash_block_size=setup.hash_block_size,
            hash_lookahead=setup.hash_lookahead,
            drops_last_hit=layout.lookahead.reads > 0 and _drops_last_hit(setup),
            fails_by_request="failed_recving" in parameters(KVConnectorOutput),
            fixed_rows=getattr(setup.vllm_config, "use_v2_model_runner", True),
            resets_store=_resets_store(scheduler.get_kv_connector()),
            row_lengths=setup.row_lengths,
            planned_blocks=setup.planned_blocks,
        )
        self.translator = translator(scheduler.get_kv_connector(), layout, self.traits, simulated)
        self.requests: dict[str, Any] = {}
        self.num_arrivals = 0
        self.grammars: dict[str, Callable[[], Sequence[int]]] = {}
        self.throttles = False
        self.event_batches: list[Any] = []
        scheduler.kv_event_publisher.publish = self.event_batches.append
        self.media_batches: list[Any] = []
        if layout.config.encoder_connector:
            scheduler.ec_event_publisher.publish = self.media_batches.append
        self.report = Report()
        self.with_grammar: set[str] = set()
        self.wants_logprobs = False
        wakes = self.traits.steps_in_flight > 1 and hasattr(scheduler, "should_schedule")
        self._has_work = scheduler.should_schedule if wakes else scheduler.has_requests

    def add(self, arrive: Arrive, leg: Leg, ticket: object) -> None:
        if leg == "prefill":
            arrive = replace(arrive, max_tokens=1, min_tokens=0)
        params = (
            self.translator.request_params(arrive.request, leg, ticket) if leg != "local" else None
        )
        request = self.requests[arrive.request] = self._request(arrive, params)
        if arrive.reports_hits and not hasattr(request, "kv_cache_report_mode"):
            raise Unsupported("this vLLM does not announce hits")
        if self.layout.config.encoder_connector:
            self.scheduler.get_ec_connector().expect(arrive)
        self.wants_logprobs |= arrive.logprobs
        if arrive.grammar:
            self.with_grammar.add(arrive.request)
            self.grammars[arrive.request] = requests.begin_compiling(request, arrive)
        under_test("add_request", self.scheduler.add_request, request)

    def speak(self, arrive: Arrive, turn: Sequence[int] | None) -> None:
        # The end of the input is a request of the same name that is not resumable.
        prompt, turns = (tuple(turn), arrive.turns) if turn else ((STOP_TOKEN,), ())
        request = self._request(replace(arrive, prompt=prompt, turns=turns, media=()), None)
        under_test("add_request", self.scheduler.add_request, request)

    def _request(self, arrive: Arrive, transfer_params: object) -> Any:
        self.num_arrivals += 1
        make = partial(
            Request,
            arrival_time=float(self.num_arrivals),
            block_hasher=self.setup.block_hasher,
            **requests.arguments(arrive, self.layout, transfer_params),
        )
        return under_test("add_request", make)

    def compile_grammar(self, request: str) -> Sequence[int]:
        return self.grammars.pop(request)()

    def hold(self, holds: Holding) -> None:
        self.throttles = holds == "prefills"
        if self.throttles and "throttle_prefills" not in parameters(type(self.scheduler).schedule):
            raise Unsupported("this vLLM does not throttle prefills")
        state = {"admissions": "PAUSED_NEW", "everything": "PAUSED_ALL"}.get(holds, "UNPAUSED")
        under_test("set_pause_state", self.scheduler.set_pause_state, interface.PauseState[state])

    def abort(self, request: str) -> None:
        status = RequestStatus.FINISHED_ABORTED
        under_test("finish_requests", self.scheduler.finish_requests, [request], status)

    def has_work(self) -> bool:
        return bool(under_test("has_requests", self._has_work))

    def schedule(self) -> Step:
        output = under_test("schedule", self.scheduler.schedule, *[True] * self.throttles)
        masked = self._mask(output) if self.with_grammar and output.num_scheduled_tokens else None
        step = self.translate(output)
        step.masked = masked
        return step

    def _mask(self, output: Any) -> Sequence[str]:
        """Under async scheduling a grammar must see the worker's drafts before it can mask them."""
        names, node = list(output.num_scheduled_tokens), self.layout.node
        if node.async_steps and self.with_grammar.intersection(output.scheduled_spec_decode_tokens):
            drafts = DraftTokenIds(names, [[_DRAFT] * node.num_drafts for _ in names])
            fill = self.scheduler.update_draft_token_ids_in_output
            under_test("update_draft_token_ids_in_output", fill, drafts, output)
        mask = under_test("get_grammar_bitmask", self.scheduler.get_grammar_bitmask, output)
        return mask.structured_output_request_ids if mask else ()

    def translate(self, output: Any) -> Step:
        """A `SchedulerOutput`, as the simulated worker gets it."""
        step = steps.translate(output, self.layout, self.requests)
        step.transfers = self.translator.transfers(output.kv_connector_metadata)
        step.tiering = self.translator.tiering(output)
        return step

    def runner_output(self, step: Step, result: StepResult) -> Any:
        names = [work.request for work in step.work]
        sampled = [list(result.sampled.get(name, ())) for name in names]
        index = {"req_id_to_index": {n: i for i, n in enumerate(names)}} if _TAKES_INDEX else {}
        output = ModelRunnerOutput(
            req_ids=names,
            sampled_token_ids=sampled,
            kv_connector_output=self.translator.connector_output(result),
            **index,
        )
        if self.wants_logprobs:
            output.logprobs = _logprobs(sampled)
        if result.pooled:
            output.pooler_output = [_VECTOR if name in result.pooled else None for name in names]
        if self.layout.node.stats:
            drafts = [work.num_drafts for work in step.work]
            output.num_drafted_tokens_per_req = output.num_verified_tokens_per_req = drafts
        return output

    def update(self, step: Step, result: StepResult) -> list[Output]:
        update, output = self.scheduler.update_from_output, self.runner_output(step, result)
        by_client = under_test("update_from_output", update, step.handle, output)
        outputs = []
        for client, batch in by_client.items():
            for item in batch.outputs:
                outputs.append(Output(item.request_id, item.new_token_ids, client=client))
                if item.new_logprobs is not None:
                    outputs[-1].logprobs = item.new_logprobs.logprob_token_ids[:, 0].tolist()
                if self.layout.node.stats:
                    outputs[-1].usage = stats.usage(item)
                if item.finish_reason is not None:
                    failed = item.finish_reason == FinishReason.ERROR
                    outputs[-1].finish = "error" if failed else "done"
                    outputs[-1].ticket = item.kv_transfer_params
                    self.translator.finished(item.request_id, item.kv_transfer_params)
        if self.layout.node.stats:
            self._note_stats(step, by_client)
        return outputs

    def _note_stats(self, step: Step, by_client: Mapping[int, Any]) -> None:
        usable = self.layout.node.num_blocks - 1
        for client, batch in by_client.items():
            ended = [(client, name) for name in batch.finished_requests or ()]
            self.report.ended = [*self.report.ended, *ended]
            if batch.scheduler_stats is not None:
                self.report.counts = stats.counts(batch.scheduler_stats, step.handle, usable)

    def take_report(self) -> Report:
        report, self.report = self.report, Report()
        events = [event for batch in self.media_batches for event in batch.events]
        report.media_events = [encoders.media_event(event) for event in events]
        self.media_batches.clear()
        return report

    def containers(self) -> list[Container]:
        return containers_of(self.scheduler, self.requests)

    def reset_media(self) -> None:
        under_test("reset_encoder_cache", self.scheduler.reset_encoder_cache)

    def propose(self, num_drafts: Mapping[str, int]) -> None:
        drafts = DraftTokenIds(list(num_drafts), [[_PLACEHOLDER] * n for n in num_drafts.values()])
        under_test("update_draft_token_ids", self.scheduler.update_draft_token_ids, drafts)

    def reset_cache(self, preempt: bool, connector: bool = False) -> bool:
        reset = self.scheduler.reset_prefix_cache
        try:
            return bool(under_test("reset_prefix_cache", reset, preempt, *[True] * connector))
        except EngineCrash as crash:
            # vLLM's way to say that transfers still hold blocks. The engine goes on serving.
            is_refusal = type(crash.error) is RuntimeError and "reset" in str(crash.error)
            if preempt and is_refusal:
                return False
            raise

    def hashes(self, request: str) -> Sequence[Hashable]:
        hashes: Sequence[Hashable] = self.requests[request].block_hashes
        return hashes

    def hashes_of(self, arrive: Arrive) -> Sequence[Hashable]:
        hashes: Sequence[Hashable] = self._request(arrive, None).block_hashes
        return hashes

    def take_connector_calls(self) -> list[ConnectorCall]:
        return self.translator.take_calls()

    def take_cache_events(self) -> list[CacheEvent]:
        events = [event for batch in self.event_batches for event in batch.events]
        self.event_batches.clear()
        return cache_events.on_gpu(events)


def _logprobs(sampled: list[list[int]]) -> Any:
    """A row for each sampled token, which names that token."""
    tokens = np.array([token for row in sampled for token in row], np.int32).reshape(-1, 1)
    starts = list(accumulate(map(len, sampled), initial=0))
    return LogprobsLists(tokens, np.zeros(tokens.shape, np.float32), tokens[:, 0], starts)


def _make_scheduler(setup: Setup, keeps_stats: bool) -> Any:
    switch = "collect_stats" if "collect_stats" in parameters(Scheduler) else "log_stats"
    options = {switch: True, "include_finished_set": True} if keeps_stats else {}
    scheduler_type = setup.vllm_config.scheduler_config.get_scheduler_cls()
    try:
        return scheduler_type(
            vllm_config=setup.vllm_config,
            kv_cache_config=setup.kv_cache_config,
            structured_output_manager=setup.structured_outputs,
            block_size=setup.block_size,
            hash_block_size=setup.hash_block_size,
            **options,
        )
    except (ValueError, NotImplementedError, AssertionError) as error:
        # vLLM checks some combinations only here, and a server would not start with them.
        raise refusal(error) from error


def _steps_in_flight(layout: Layout, vllm_config: Any) -> int:
    steps = int(vllm_config.max_concurrent_batches)
    if steps > layout.node.steps_in_flight:
        raise Unsupported("vLLM keeps more steps in flight than the configuration asks for")
    return steps


def _resets_store(connector: Any) -> bool:
    """The scheduler reports a reset as done even if the connector has no way to do it."""
    return getattr(type(connector), "reset_cache", None) is not KVConnectorBase_V1.reset_cache


def _drops_last_hit(setup: Setup) -> bool:
    """A drafter that reads hidden states is protected by lookahead hashes, or else by the drop."""
    speculative = setup.vllm_config.speculative_config
    drops = getattr(speculative, "use_eagle_block_drop", None) or getattr(
        speculative, "use_eagle", None
    )
    return not setup.hash_lookahead and drops is not None and bool(drops())
