"""The simulated worker, beside the connector's own worker half on each rank.

A step runs as soon as it is scheduled, as far as its connector can tell. What the worker has seen
is told when the step retires, and only then has the host waited for the device.
"""

import copy
import pickle
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from vllm import forward_context
from vllm.v1.outputs import ModelRunnerOutput

from pagedcheck.adapters.connectors.workers.ranks import AttentionMetadata, Rank, Ranks, input_batch
from pagedcheck.adapters.connectors.workers.reports import read_reports
from pagedcheck.adapters.connectors.workers.tensors import MirroredMemory
from pagedcheck.adapters.crashes import under_test
from pagedcheck.adapters.drift import has
from pagedcheck.adapters.engine.device.streams import Event
from pagedcheck.reference.worker.connector import ConnectorWorker, QueuedStep
from pagedcheck.reference.worker.runner import ReferenceWorker
from pagedcheck.spec.protocols.engine import Step, StepResult
from pagedcheck.spec.protocols.transfers import Tables
from pagedcheck.spec.protocols.worker import Host, Model

if TYPE_CHECKING:
    from pagedcheck.adapters.scheduler.engine import VllmEngine

NEEDED_BY = ("connector-workers",)


class _Deferred:
    """A host that is told later."""

    def __init__(self, host: Host) -> None:
        self.calls: list[Callable[[], object]] = []
        self.saw, self.stored_kv = host.saw, host.stored_kv
        self.feed = lambda feeds: self.calls.append(partial(host.feed, feeds))
        self.observe = lambda seen: self.calls.append(partial(host.observe, seen))


class _Sent(NamedTuple):
    """One rank's part of a step."""

    output: Any
    take_results: Callable[[Any], None] | None
    end: Event


class _WorkerHalves(ConnectorWorker):
    """Makes the calls that vLLM's model runner makes to its connector."""

    memory: MirroredMemory

    def __init__(self, ranks: Ranks, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ranks = ranks
        self.steps: list[Any] = []
        """Each rank's copy of the scheduler's output."""
        self.sent: list[_Sent] = []

    def _on_each(self, name: str, work: Callable[[Rank, Any], Any]) -> list[Any]:
        self.memory.write_back()
        results = under_test(name, self.ranks.on_each, lambda r: work(r, self.steps[r.number]))
        self.memory.read_back(f"the connector in step {self.num_steps}")
        return results

    def start(self, queued: QueuedStep) -> None:
        self.num_steps, output = queued.number, queued.step.handle
        self.steps = [output]
        if len(self.ranks.ranks) > 1:  # They are other processes, and some change what they get.
            metadata = under_test("schedule", pickle.dumps, output.kv_connector_metadata)  # type: ignore[attr-defined]
            self.steps = [copy.copy(output) for _ in self.ranks.ranks]
            for each in self.steps:
                each.kv_connector_metadata = pickle.loads(metadata)

    def flush(self, step: Step) -> None:
        if has("ActiveKVConnector.handle_preemptions"):
            self._on_each("handle_preemptions", lambda r, o: r.runner_side.handle_preemptions(o))

    def load_now(self, queued: QueuedStep) -> None:
        if queued.step.work:
            self._on_each("pre_forward", self._pre_forward)

    def _pre_forward(self, rank: Rank, output: Any) -> None:
        metadata = dict.fromkeys(rank.layers, AttentionMetadata())
        batch = input_batch(list(output.num_scheduled_tokens), output.total_num_scheduled_tokens)
        forward_context._forward_context = forward_context.create_forward_context(
            metadata, rank.config
        )
        rank.runner_side.pre_forward(output, batch, attn_metadata=metadata)
        for name in rank.layers:
            rank.connector.wait_for_layer_load(name)

    def after_forward(self, queued: QueuedStep, result: StepResult) -> None:
        work = self._post_forward if queued.step.work else self._no_forward
        self.sent = self._on_each("post_forward", work)

    def _post_forward(self, rank: Rank, output: Any) -> _Sent:
        for name, metadata in forward_context.get_forward_context().attn_metadata.items():
            rank.connector.save_kv_layer(name, rank.caches[name], metadata)
        forward_context._forward_context = None
        rank.runner_side.finish_forward()
        take_results = rank.runner_side.transfer_results_taker()
        own = ModelRunnerOutput.with_kv_conn_output_only(
            rank.runner_side.post_forward(output.finished_req_ids)
        )
        return _Sent(copy.copy(own), take_results, rank.process.stream.record_event())

    def _no_forward(self, rank: Rank, output: Any) -> _Sent:
        own = copy.copy(rank.runner_side.no_forward(output))
        return _Sent(own, None, rank.process.stream.record_event())

    def collect(self, sent: list[_Sent]) -> Any:
        def get_output(rank: Rank) -> Any:
            output, take_results, end = sent[rank.number]
            end.synchronize()
            if take_results is not None:
                take_results(output)
            return output

        outputs = under_test("get_output", self.ranks.on_each, get_output)
        if len(outputs) > 1:
            under_test("get_output", self.ranks.aggregator.aggregate, outputs)
        self.memory.read_back("the connector")
        return outputs[0].kv_connector_output


class WorkerWithConnector(ReferenceWorker):
    memory: MirroredMemory
    connector: _WorkerHalves

    def __init__(self, engine: "VllmEngine", host: Host, ranks: Ranks) -> None:
        self.deferred = deferred = _Deferred(host)
        memory = MirroredMemory(engine.layout, ranks)
        super().__init__(engine, deferred, {}, memory)  # type: ignore[arg-type]
        self.connector = _WorkerHalves(ranks, self.layout, memory, deferred)
        self.has_run: deque[tuple[StepResult, list[Callable[[], object]], list[_Sent]]] = deque()
        ranks.machine.after_landing.append(memory.read_back)

    def submit(self, step: Step, models: Sequence[Model]) -> None:
        self.memory.read_back("the connector")
        super().submit(step, models)
        result, self.deferred.calls, calls = super().run(), [], self.deferred.calls
        self.has_run.append((result, calls, self.connector.sent))

    def run(self) -> StepResult:
        result, calls, sent = self.has_run.popleft()
        for tell in calls:
            tell()
        read_reports(self.connector.collect(sent), result)
        return result

    def load(self, request: str, tables: Tables, start: int, end: int) -> None:
        super().load(request, tables, start, end)
        self.memory.write_back()
