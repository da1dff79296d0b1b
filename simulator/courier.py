"""The worker side of a node's connector: it carries out transfers on simulated memory.

A transfer starts when its step is scheduled, since the CPU runs ahead of the GPU. It may land
before or after any queued step runs, and is reported with the next step's output.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

from pagedcheck.simulator.ledger import Launch, Ledger, Tenant
from pagedcheck.simulator.memory import Block
from pagedcheck.simulator.network import InFlight, Network
from pagedcheck.simulator.story import FAILED, UNWRITTEN
from pagedcheck.simulator.worker import Worker
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.protocols.engine import StepResult, Traits
from pagedcheck.spec.protocols.transfers import Fetch, Flush, HostCopy, Load, Send, Store, Tables

Report = Callable[[StepResult], None]


def _job_key(store: Store) -> Hashable:
    return (store.request, id(store)) if store.job is None else store.job


def _loader(request: str) -> str:
    return f"the load of {request!r}"


class Courier:
    def __init__(self, ledger: Ledger, worker: Worker, traits: Traits, network: Network) -> None:
        self.ledger, self.layout, self.observer = ledger, ledger.layout, ledger.observer
        self.worker, self.memory = worker, worker.memory
        self.traits = traits
        self.network = network
        self.reports: list[tuple[Launch, Report]] = []
        self.host_buffer: dict[int, Block] = {}
        self.store: dict[Hashable, Block] = {}
        self.jobs: dict[Hashable, InFlight] = {}
        self.storing: dict[Hashable, str] = {}
        """The request of each of those jobs."""
        self.store_sources: dict[Hashable, list[Block]] = {}
        self.barrier: Launch | None = None

    # The life of a step

    def start(self, launch: Launch) -> None:
        if any(isinstance(transfer, Flush) for transfer in launch.step.transfers):
            # The worker blocks on a flush before it starts any later load.
            self.barrier = launch
        for transfer in launch.step.transfers:
            match transfer:
                case Fetch(sync=False):
                    self._send(
                        f"load of {transfer.request!r}", partial(self._fetch, launch, transfer)
                    )
                case Load(sync=False):
                    self._send(
                        f"load of {transfer.request!r}",
                        partial(self._load, launch, transfer),
                        after=self.barrier,
                    )
                case Send():
                    self._send(
                        f"send of {transfer.request!r}", partial(self._read, launch, transfer)
                    )
                case Store():
                    land = partial(self._save, launch, transfer)
                    self.storing[_job_key(transfer)] = transfer.request
                    self.jobs[_job_key(transfer)] = self._send(
                        f"store of {transfer.request!r}", land, after=launch
                    )

    def _send(self, label: str, land: Callable[[], None], after: Launch | None = None) -> InFlight:
        return self.network.send(
            InFlight(self.layout.name, label, land, lambda: after is None or after.has_run)
        )

    def flush(self, launch: Launch) -> None:
        for transfer in launch.step.transfers:
            if isinstance(transfer, Flush):
                for job in sorted(transfer.jobs):
                    if job in self.jobs:
                        self.observer.saw("flushed store")
                        self.network.land(self.jobs[job])

    def before_forward(self, launch: Launch) -> None:
        for transfer in launch.step.transfers:
            if isinstance(transfer, Fetch) and transfer.sync:
                self._fetch(launch, transfer)
            elif isinstance(transfer, Load) and transfer.sync:
                self._load(launch, transfer)

    def after_forward(self, launch: Launch) -> None:
        blocks = self.memory.blocks
        for transfer in launch.step.transfers:
            if isinstance(transfer, HostCopy):
                for table in transfer.blocks:
                    self.host_buffer.update((block, blocks[block].snapshot()) for block in table)
            elif isinstance(transfer, Store) and _job_key(transfer) in self.jobs:
                sources = [blocks[block].snapshot() for _, block in transfer.pairs]
                self.store_sources[_job_key(transfer)] = sources

    def report_later(self, launch: Launch, report: Report) -> None:
        """No step can report a transfer that a later step started."""
        self.reports.append((launch, report))

    def collect(self, result: StepResult) -> None:
        waiting = []
        for started_by, report in self.reports:
            if started_by.has_run:
                report(result)
            else:
                waiting.append((started_by, report))
        self.reports = waiting

    # Loads

    def _fetch(self, launch: Launch, fetch: Fetch) -> None:
        tenant = self.ledger.tenants[fetch.request]
        blocks = self.write_truth(tenant, fetch.blocks, fetch.start, fetch.end)
        self.end_load(launch, tenant, blocks, fetch.sync)

    def write_truth(self, tenant: Tenant, tables: Tables, start: int, end: int) -> list[int]:
        """Fill the blocks of positions [start, end) with what they should hold."""
        truth, depth, written = tenant.story.stamps, self.layout.lookahead.depth, []
        for index, entry in self._entries(start, end):
            block_id = tables[index][entry] if entry < len(tables[index]) else NULL_BLOCK
            if block_id == NULL_BLOCK:
                continue
            block = self.memory.open(block_id, index, _loader(tenant.name))
            group = self.layout.groups[index]
            block.holds_state_bytes = group.kind == "mamba"
            if group.kind == "mamba":
                block.target[0] = truth[end - 1]
            else:
                low = entry * group.block_size
                high = min(end, low + group.block_size)
                rest = [UNWRITTEN] * (low + group.block_size - high)
                block.target = truth[low:high] + rest
                if index == self.worker.attention.draft_group:
                    block.draft = truth[low + depth : high + depth] + rest
            written.append(block_id)
        return written

    def _entries(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The group and table entry of each block that holds positions [start, end)."""
        for index, group in enumerate(self.layout.groups):
            size = group.block_size
            if group.kind == "mamba":
                yield index, rules.state_index(end, size)
            elif group.follows_tokens:
                yield from ((index, e) for e in range(start // size, rules.blocks_for(end, size)))

    def _load(self, launch: Launch, load: Load) -> None:
        for key, block in load.pairs:
            if block != NULL_BLOCK:
                source = self.store.get(key, Block())
                self.memory.overwrite(block, source, _loader(load.request))
        self.observer.saw("load from a store")
        if not load.sync:
            self.report_later(launch, lambda result: result.loaded.append(load.request))
        if (job := load.job) is not None:
            self.report_later(launch, lambda result: result.jobs.append(job))

    def end_load(self, launch: Launch, tenant: Tenant, blocks: Sequence[int], sync: bool) -> None:
        """Fail the load if the scenario says so, and queue its report."""
        self.observer.saw("sync load" if sync else "async load")
        if not sync:
            self.report_later(launch, lambda result: result.loaded.append(tenant.name))
        failure = self._failure(tenant, sync) if blocks else "none"
        if failure == "none":
            return
        self.observer.saw("failed load")
        tenant.num_failed_loads += 1
        failed = {"request": blocks, "first-block": blocks[:1], "last-block": blocks[-1:]}[failure]
        for block_id in failed:
            group = max(self.memory.blocks[block_id].group, 0)
            block = self.memory.open(block_id, group, _loader(tenant.name))
            block.target = [FAILED] * len(block.target)
        if failure == "request":
            self.report_later(launch, lambda result: result.failed_requests.append(tenant.name))
        else:
            self.report_later(launch, lambda result: result.invalid_blocks.extend(failed))
        if sync:
            self.ledger.sync_load_failed = True
            queue = self.ledger.queue
            self.worker.failure_excused_until = queue[-1].number if queue else launch.number
        else:
            self.report_later(launch, lambda _: setattr(tenant, "load_failed", True))

    def _failure(self, tenant: Tenant, sync: bool) -> str:
        """The failure that the scenario asks for, in a form that this engine's contract has."""
        failure = tenant.story.arrive.load_failure
        if failure == "none":
            return failure
        by_request = self.traits.fails_by_request and not sync
        if len(self.layout.groups) == 1:
            return "first-block" if failure == "request" and not by_request else failure
        if by_request:
            return "request"
        # Before failures by request, block ids were the only form. The real P/D workers keep
        # quiet on a hybrid model, and a sync load has no way to fail there.
        if sync or tenant.leg == "decode":
            return "none"
        return "first-block" if failure == "request" else failure

    # Sends and stores

    def _read(self, launch: Launch, send: Send) -> None:
        tenant = self.ledger.tenants[send.request]
        # An aborted request may end in the middle of a load, or on top of a failed one.
        if tenant.emitted and not self.ledger.sync_load_failed:
            self.check_sent(tenant, send.blocks, lambda block: self.memory.blocks[block])
        self.observer.saw("delayed send")
        self.report_later(launch, lambda result: result.sent.append(send.request))

    def check_sent(self, tenant: Tenant, sent: Tables, source: Callable[[int], Block]) -> bool:
        """Whether those of `sent` that a receiver needs hold the request's computed tokens."""
        end = min(tenant.settled, tenant.known - 1)
        for index, entry in self._entries(0, end):
            group, table = self.layout.groups[index], tenant.tables[index]
            if entry >= len(table) or table[entry] == NULL_BLOCK or table[entry] not in sent[index]:
                continue
            if group.kind == "mamba":
                if tenant.leg != "prefill":
                    continue  # After a decode only the worker knows which entry is live.
                expected = [tenant.story.stamps[end - 1]]
            else:
                low = entry * group.block_size
                expected = tenant.story.stamps[low : min(end, low + group.block_size)]
            block = source(table[entry])
            found = block.target if block.group == index else [UNWRITTEN] * len(expected)
            for want, got in zip(expected, found, strict=False):
                if want != got:
                    describe = self.observer.stamps.describe
                    staged = block is not self.memory.blocks[table[entry]]
                    self.observer.report(
                        "content.sent",
                        "host buffer" if staged else "send",
                        f"Block {table[entry]} is sent for {tenant.name!r}"
                        f"{' from the host buffer' if staged else ''}. A slot that should hold"
                        f" {describe(want)} holds {describe(got)}.",
                        [table[entry]],
                        "connector" if staged else "scheduler",
                    )
                    return False
        return True

    def _save(self, launch: Launch, store: Store) -> None:
        del self.jobs[_job_key(store)], self.storing[_job_key(store)]
        sources = self.store_sources.pop(_job_key(store), None)
        # With partial hits a block may be stored while it fills. Its first unit is surely final.
        final = slice(self.layout.hash_block_size if self.layout.partial_hits else None)
        for position, (key, block_id) in enumerate(store.pairs):
            block = self.memory.blocks[block_id]
            if sources is not None and block.target[final] != sources[position].target[final]:
                self.observer.fail(
                    "content.sent",
                    "overwritten before the store",
                    f"Block {block_id} is stored for {store.request!r}, but it has been"
                    " overwritten since the store was issued.",
                    [block_id],
                    "connector",
                )
            self.store[key] = block.snapshot()
            self.ledger.stored_stamps.update(block.target[-1:])
        self.observer.saw("store")
        if (job := store.job) is not None:
            self.report_later(launch, lambda result: result.jobs.append(job))
        elif self.ledger.tenants[store.request].sending:
            self.report_later(launch, self._sent_once(store.request))

    def _sent_once(self, request: str) -> Report:
        """The request's send ends with the last of its stores."""
        is_last = not any(key[0] == request for key in self.jobs if isinstance(key, tuple))
        return lambda result: result.sent.extend([request] if is_last else [])
