"""vLLM's real `Scheduler` behind the `Engine` protocol."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from msgspec.structs import replace
from vllm.v1 import outputs as runner_outputs
from vllm.v1.core.sched import interface
from vllm.v1.engine import FinishReason
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import RequestStatus

from pagedcheck.adapters.compat import parameters
from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.adapters.crashes import under_test
from pagedcheck.adapters.drift import has, needed_by
from pagedcheck.adapters.planner.layers import own_groups
from pagedcheck.adapters.planner.start_up import Setup
from pagedcheck.adapters.scheduler import cache_events, logprobs, requests, stats, steps
from pagedcheck.adapters.scheduler.block_pool import RealPool
from pagedcheck.adapters.scheduler.encoders import give_encoder, held_slots
from pagedcheck.reference.worker.runner import ReferenceWorker
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.protocols.engine import CacheEvent, EngineCrash, Leg, Output, Step, StepResult
from pagedcheck.spec.protocols.reports import Container, EngineReport
from pagedcheck.spec.protocols.transfers import Connector, ConnectorCall
from pagedcheck.spec.protocols.worker import Host, Worker
from pagedcheck.spec.scenario import STOP_TOKEN, Arrive, Holding

_PLACEHOLDER = -1
"""The worker keeps the real drafts, and tells the scheduler only how many there are."""
_VECTOR = torch.zeros(1)


class VllmEngine:
    """The modules that only one feature needs are imported where it is used, so that a name which
    vLLM has lost costs no more than that feature.
    """

    def __init__(
        self, setup: Setup, translator: type[NoConnector], simulated: Connector | None
    ) -> None:
        self.setup = setup
        self.layout = layout = setup.layout
        self.scheduler = scheduler = setup.make_scheduler()
        self.has_encoder = bool(layout.encoder_budget or layout.encoder_len)
        if self.has_encoder:
            give_encoder(scheduler, layout)
        self.pool = RealPool(scheduler.kv_cache_manager, own_groups(layout))
        self.translator = translator(scheduler.get_kv_connector(), layout, setup.traits, simulated)
        self.traits = replace(setup.traits, resets_store=self.translator.resets_store())
        self.requests: dict[str, Any] = {}
        self.num_arrivals = 0
        self.grammars: dict[str, Callable[[], Sequence[int]]] = {}
        self.throttles = False
        self.cache_events = (
            cache_events.CacheEventSubscriber(scheduler) if layout.node.kv_events else None
        )
        self.media = None
        if layout.config.encoder_connector:
            from pagedcheck.adapters.scheduler import media_store

            self.media = media_store.MediaEventSubscriber(scheduler)
        self.report = EngineReport()
        self.with_grammar: set[str] = set()
        self.wants_logprobs = False
        wakes = self.traits.steps_in_flight > 1 and has("SchedulerInterface.should_schedule")
        self._has_work = scheduler.should_schedule if wakes else scheduler.has_requests

    def worker(self, host: Host) -> Worker:
        if not self.layout.config.has_real_workers:
            return ReferenceWorker(self, host, guards={})
        from pagedcheck.adapters.connectors.workers.worker import WorkerWithConnector

        return WorkerWithConnector(self, host, self.setup.core.model_executor)

    def add(self, arrive: Arrive, leg: Leg, ticket: object) -> None:
        if leg == "prefill":
            arrive = replace(arrive, max_tokens=1, min_tokens=0)
        params = (
            self.translator.request_params(arrive.request, leg, ticket) if leg != "local" else None
        )
        request = self.requests[arrive.request] = self.make_request(arrive, params)
        if self.media is not None:
            self.media.store.expect(arrive)
        if arrive.grammar:
            from pagedcheck.adapters.scheduler import grammars

            self.with_grammar.add(arrive.request)
            self.grammars[arrive.request] = grammars.begin_compiling(
                request, arrive, self.grammar_masks(arrive)
            )
        self.submit(request)

    def speak(self, arrive: Arrive, turn: Arrive | None) -> None:
        # The end of the input is a request of the same name that is not resumable.
        turn = turn or replace(arrive, prompt=(STOP_TOKEN,), turns=(), media=())
        self.submit(self.make_request(turn, None))

    def submit(self, request: Any) -> None:
        under_test("add_request", self.scheduler.add_request, request)

    def grammar_masks(self, arrive: Arrive) -> Callable[[int], int] | None:
        """The token that its grammar rules out, after so many. Only real logits need it."""
        return None

    def make_request(self, arrive: Arrive, transfer_params: object) -> Any:
        self.num_arrivals += 1
        self.wants_logprobs |= arrive.logprobs
        arguments = arrive, self.layout, transfer_params, self.num_arrivals, self.setup.block_hasher
        return under_test("add_request", requests.request, *arguments)

    def compile_grammar(self, request: str) -> Sequence[int]:
        return self.grammars.pop(request)()

    @needed_by("pause")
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

    def own_loop(
        self, schedule: Callable[[], Step], retire: Callable[[], None]
    ) -> Callable[[], None] | None:
        return None

    def schedule(self) -> Step:
        if self.layout.node.prefill_hold:
            self._sync_ranks()
        throttle = [True] if self.throttles else []  # Not every scheduler has the parameter.
        output = under_test("schedule", self.scheduler.schedule, *throttle)
        masked = self.masked(output) if self.with_grammar and output.num_scheduled_tokens else None
        step = self.translate(output)
        step.masked = masked
        return step

    def masked(self, output: Any) -> Sequence[str] | None:
        from pagedcheck.adapters.scheduler import grammars

        return grammars.mask(self.scheduler, output, self.layout.node, self.with_grammar)

    @needed_by("engine-options")
    def _sync_ranks(self) -> None:
        """The scheduler reports to the other data-parallel ranks. The scenario is their answer."""
        under_test("collect_dp_state", self.scheduler.collect_dp_state)
        self.scheduler.prefill_hold.hold = self.throttles

    def translate(self, output: Any) -> Step:
        """A `SchedulerOutput`, as the simulated worker gets it."""
        step = steps.translate(output, self.layout, self.requests)
        if self.layout.config.connector is not None:
            self._read_transfers(output, step)
        return step

    @needed_by("pd", "connector", "offloading", "hisparse")
    def _read_transfers(self, output: Any, step: Step) -> None:
        step.transfers = self.translator.transfers(output.kv_connector_metadata)
        step.tiering = self.translator.tiering(output)

    def runner_output(self, step: Step, result: StepResult) -> Any:
        names = [work.request for work in step.work]
        sampled = [list(result.sampled.get(name, ())) for name in names]
        fields = self.translator.runner_fields(result)
        if has("ModelRunnerOutput.req_id_to_index"):
            fields["req_id_to_index"] = {name: index for index, name in enumerate(names)}
        output = ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled, **fields)
        if self.wants_logprobs:
            logprobs.attach(output, sampled)
        if result.pooled:
            self._attach_vectors(output, names, result)
        if self.layout.node.stats:
            stats.count_drafts(output, step)
        return output

    @needed_by("pooling")
    def _attach_vectors(self, output: Any, names: list[str], result: StepResult) -> None:
        output.pooler_output = [_VECTOR if name in result.pooled else None for name in names]

    def update(self, step: Step, result: StepResult) -> list[Output]:
        update, output = self.scheduler.update_from_output, self.runner_output(step, result)
        self.last_outputs = by_client = under_test(
            "update_from_output", update, step.handle, output
        )
        if result.handle is not None:
            self.translator.step_retired(result)
        outputs = []
        for client, batch in by_client.items():
            for index, item in enumerate(batch.outputs):
                outputs.append(each := Output(item.request_id, item.new_token_ids, client=client))
                if self.wants_logprobs:
                    each.logprobs = logprobs.tokens_of(batch, index)
                if self.layout.node.stats:
                    each.usage = stats.usage(item)
                if item.finish_reason is not None:
                    each.finish = "error" if item.finish_reason == FinishReason.ERROR else "done"
                    if self.layout.config.prefill is not None:
                        self._read_ticket(item, each)
        if self.layout.node.stats:
            stats.note(self.report, step, by_client, self.layout.node.num_blocks - 1)
        return outputs

    @needed_by("pd")
    def _read_ticket(self, item: Any, output: Output) -> None:
        output.ticket = item.kv_transfer_params
        self.translator.finished(item.request_id, item.kv_transfer_params)

    def take_report(self) -> EngineReport:
        report, self.report = self.report, EngineReport()
        if self.media is not None:
            report.media_events = self.media.take()
        return report

    def containers(self) -> list[Container]:
        from pagedcheck.adapters.scheduler.containers import containers_of

        return containers_of(self.scheduler, self.requests)

    def held_media(self) -> int:
        return held_slots(self.scheduler, self.layout) if self.has_encoder else 0

    @needed_by("encoder-cache")
    def reset_media(self) -> None:
        under_test("reset_encoder_cache", self.scheduler.reset_encoder_cache)

    @needed_by("spec")
    def propose(self, num_drafts: Mapping[str, int]) -> None:
        placeholders = [[_PLACEHOLDER] * count for count in num_drafts.values()]
        drafts = runner_outputs.DraftTokenIds(list(num_drafts), placeholders)
        under_test("update_draft_token_ids", self.scheduler.update_draft_token_ids, drafts)

    @needed_by("cache-reset")
    def reset_cache(self, preempt: bool, connector: bool = False) -> bool:
        reset = self.scheduler.reset_prefix_cache
        arguments = [preempt, True] if connector else [preempt]
        try:
            return bool(under_test("reset_prefix_cache", reset, *arguments))
        except EngineCrash as crash:
            # vLLM's way to say that transfers still hold blocks. The engine goes on serving.
            is_refusal = type(crash.error) is RuntimeError and "to reset" in str(crash.error)
            if preempt and is_refusal:
                return False
            raise

    def hashes(self, request: str) -> Sequence[Hashable]:
        hashes: Sequence[Hashable] = self.requests[request].block_hashes
        return hashes

    def hashes_of(self, arrive: Arrive) -> Sequence[Hashable]:
        hashes: Sequence[Hashable] = self.make_request(arrive, None).block_hashes
        return hashes

    def take_connector_calls(self) -> list[ConnectorCall]:
        return self.translator.take_calls()

    def take_cache_events(self) -> list[CacheEvent]:
        return self.cache_events.take() if self.cache_events else []
