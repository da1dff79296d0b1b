"""The worker half of a node's connector: it carries out transfers on simulated memory.

A transfer starts when its step is scheduled, since the CPU runs ahead of the GPU. It may land
before or after any queued step runs, and is reported with the next step's output.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

from msgspec import Struct

from pagedcheck.reference.worker.memory import Block, Memory
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.observations.worker import FailedLoad, Pulled, Sent, Stored
from pagedcheck.spec.oracle import FAILED, UNWRITTEN
from pagedcheck.spec.protocols import transfers
from pagedcheck.spec.protocols.engine import Step, StepResult
from pagedcheck.spec.protocols.transfers import Fetch, Flush, Load, Offer, Pull, Store, Tables
from pagedcheck.spec.protocols.worker import Host, Model, Pending


class QueuedStep(Struct):
    step: Step
    models: Sequence[Model]
    number: int
    has_run: bool = False


def _job_key(store: Store) -> Hashable:
    return (store.request, id(store)) if store.job is None else store.job


class ConnectorWorker:
    prefill: "ConnectorWorker"
    """Set on a decode node."""

    def __init__(self, layout: Layout, memory: Memory, host: Host) -> None:
        self.layout, self.memory, self.host = layout, memory, host
        connector = layout.config.connector
        self.source = Memory(layout) if connector and connector.host_buffer else memory
        """What a decode node reads."""
        self.reports: list[tuple[QueuedStep, str, Sequence[object]]] = []
        """What to add to which list of a `StepResult`, once the step that began it has run."""
        self.store: dict[Hashable, Block] = {}
        self.jobs: dict[Hashable, Pending] = {}
        self.loads: dict[Hashable, Pending] = {}
        self.issued: dict[Hashable, list[list[int]]] = {}
        self.barrier: QueuedStep | None = None
        self.offers: dict[str, Offer] = {}
        self.offers_read: set[str] = set()
        self.num_steps = self.unaware_until = 0
        """The last step so far, and the last before the scheduler heard of a failed sync load."""

    def start(self, queued: QueuedStep) -> None:
        self.num_steps = queued.number
        if not queued.step.transfers:
            return
        if any(isinstance(transfer, Flush) for transfer in queued.step.transfers):
            self.barrier = queued  # The worker blocks on a flush before it starts any later load.
        for each in queued.step.transfers:
            match each:
                case Fetch(name, sync=False):
                    self._send(f"load of {name!r}", partial(self._fetch, queued, each))
                case Load(name, sync=False):
                    land, ready = partial(self._load, queued, each), partial(_has_run, self.barrier)
                    self.loads[each.job] = self._send(f"load of {name!r}", land, ready)
                case transfers.Send(name):
                    self._send(f"send of {name!r}", partial(self._read_out, queued, each))
                case Store(name):
                    land, ready = partial(self._save, queued, each), partial(_has_run, queued)
                    self.jobs[_job_key(each)] = self._send(f"store of {name!r}", land, ready)
                case Offer(name):
                    self.offers[name], land = each, partial(self._report, queued, "sent", name)
                    self._send(f"release of {name!r}", land, partial(self._is_spent, name))
                case Pull(name) if self.host.awaits_load(name):
                    ready = partial(self.prefill.offers.__contains__, name)
                    self._send(f"read of {name!r}", partial(self._pull, queued, each), ready)
                case Pull(name):
                    self.prefill.offers_read.add(name)

    def _send(
        self, label: str, land: Callable[[], None], is_ready: Callable[[], bool] = lambda: True
    ) -> Pending:
        self.host.send(transfer := Pending(label, land, is_ready))
        return transfer

    def flush(self, step: Step) -> None:
        for transfer in step.transfers:
            for job in sorted(transfer.jobs) if isinstance(transfer, Flush) else ():
                if job in self.jobs:
                    self.host.saw("flushed store")
                    self.host.land(self.jobs[job])
                elif job in self.loads:
                    self.host.land(self.loads[job])

    def load_now(self, queued: QueuedStep) -> None:
        for transfer in queued.step.transfers:
            if isinstance(transfer, Fetch) and transfer.sync:
                self._fetch(queued, transfer)
            elif isinstance(transfer, Load) and transfer.sync:
                self._load(queued, transfer)

    def after_forward(self, queued: QueuedStep, result: StepResult) -> None:
        for transfer in queued.step.transfers:
            if isinstance(transfer, transfers.HostCopy):
                for block in (block for table in transfer.blocks for block in table):
                    self.source.blocks[block] = self.memory.blocks[block].snapshot()
            elif isinstance(transfer, Store) and _job_key(transfer) in self.jobs:
                self.issued[_job_key(transfer)] = self._stamps(transfer)
        queued.has_run = True
        if self.reports:
            for started_by, field, values in self.reports:
                getattr(result, field).extend(values if started_by.has_run else ())
            self.reports = [report for report in self.reports if not report[0].has_run]

    def _report(self, started_by: QueuedStep, field: str, *values: object) -> None:
        self.reports.append((started_by, field, values))

    # Loads

    def _fetch(self, queued: QueuedStep, fetch: Fetch) -> None:
        blocks = self.fill(fetch.request, fetch.blocks, fetch.start, fetch.end)
        self._end_load(queued, fetch.request, blocks, fetch.sync)

    def fill(self, request: str, tables: Tables, start: int, end: int) -> list[int]:
        layout, stamps, written = self.layout, self.host.stored_kv(request), []
        for index, entry, positions in layout.entries(start, end):
            if entry >= len(tables[index]) or tables[index][entry] == NULL_BLOCK:
                continue
            block = self.memory.open(tables[index][entry], index, f"the load of {request!r}")
            rest = [UNWRITTEN] * (len(block.target) - len(positions))
            block.holds_state_bytes = layout.groups[index].kind == "mamba"
            block.target = [stamps[position] for position in positions] + rest
            if layout.lookahead.has_kv and index == layout.draft_group:
                block.draft = [stamps[p + layout.lookahead.depth] for p in positions] + rest
            written.append(tables[index][entry])
        return written

    def _load(self, queued: QueuedStep, load: Load) -> None:
        self.loads.pop(load.job, None)
        for key, block in load.pairs:
            if block != NULL_BLOCK:
                source = self.store.get(key, Block())
                self.memory.overwrite(block, source, f"the load of {load.request!r}")
        self.host.saw("load from a store")
        if not load.sync:
            self._report(queued, "loaded", load.request)
        if load.job is not None:
            self._report(queued, "jobs", load.job)

    def _pull(self, queued: QueuedStep, pull: Pull) -> None:
        """The real worker halves need RDMA, so their pairing is modelled here: NIXL and Mooncake
        pair each group's two lists from the end (A4).
        """
        prefill, name = self.prefill, pull.request
        offered = prefill.offers[name].blocks
        if len(pull.blocks) != len(offered):  # There is nothing to pair. `CountsMatch` says so.
            self.host.observe(Pulled(name, pull.blocks, Sent(name, offered, prefill.source)))
            return
        both = zip(pull.blocks, offered, strict=True)
        sent = [remote[max(len(remote) - len(local), 0) :] for local, remote in both]
        for local, remote in zip(pull.blocks, sent, strict=True):
            for target, source in zip(local, remote, strict=False):
                writer = f"the read of the prefill node's block {source}"
                self.memory.overwrite(target, prefill.source.blocks[source], writer)
        self._restamp_drafts(pull)
        self.host.saw("P/D transfer")
        is_staged = prefill.source is not prefill.memory
        self.host.observe(Pulled(name, pull.blocks, Sent(name, sent, prefill.source, is_staged)))
        prefill.offers_read.add(name)
        self._end_load(queued, name, [block for table in pull.blocks for block in table], False)

    def _restamp_drafts(self, pull: Pull) -> None:
        """One stamp stands for the KV of all MTP modules, and is that of the deepest. A prefill
        node that runs more has filled all of ours. One that runs fewer has not, and that must show.
        """
        ours, theirs = self.layout.lookahead.depth, self.prefill.layout.lookahead.depth
        if theirs > ours:
            stamps = self.host.stored_kv(pull.request)
            here = dict(zip(stamps[theirs:], stamps[ours:], strict=False))
            for block in (self.memory.blocks[each] for table in pull.blocks for each in table):
                block.draft = [here.get(stamp, stamp) for stamp in block.draft]

    def _end_load(self, queued: QueuedStep, request: str, blocks: list[int], sync: bool) -> None:
        self.host.saw("sync load" if sync else "async load")
        if not sync:
            self._report(queued, "loaded", request)
        if not blocks or (failure := self.host.load_failure(request, sync)) == "none":
            return
        failed = {"request": blocks, "first-block": blocks[:1], "last-block": blocks[-1:]}[failure]
        for block_id in failed:
            group = max(self.memory.blocks[block_id].group, 0)
            block = self.memory.open(block_id, group, f"the load of {request!r}")
            block.target = [FAILED] * len(block.target)
        if failure == "request":
            self._report(queued, "failed_requests", request)
        else:
            self._report(queued, "invalid_blocks", *failed)
        self.unaware_until = self.num_steps if sync else self.unaware_until
        self.host.observe(FailedLoad(request, failed, sync))

    # Sends and stores

    def _is_spent(self, request: str) -> bool:
        return request in self.offers_read or self.host.is_abandoned(request)

    def _read_out(self, queued: QueuedStep, send: transfers.Send) -> None:
        self.host.observe(Sent(send.request, send.blocks, self.memory))
        self.host.saw("delayed send")
        self._report(queued, "sent", send.request)

    def _stamps(self, store: Store) -> list[list[int]]:
        return [list(self.memory.blocks[block].target) for _, block in store.pairs]

    def _save(self, queued: QueuedStep, store: Store) -> None:
        del self.jobs[_job_key(store)]
        blocks, issued = [block for _, block in store.pairs], self.issued.pop(_job_key(store), [])
        self.host.observe(Stored(store.request, blocks, self._stamps(store), issued))
        self.store.update((key, self.memory.blocks[block].snapshot()) for key, block in store.pairs)
        self.host.saw("store")
        if store.job is not None:
            self._report(queued, "jobs", store.job)
        elif self.host.awaits_send(store.request):  # Its send ends with the last of its stores.
            others = any(isinstance(key, tuple) and key[0] == store.request for key in self.jobs)
            self._report(queued, "sent", *([] if others else [store.request]))


def _has_run(queued: QueuedStep | None) -> bool:
    return queued is None or queued.has_run
