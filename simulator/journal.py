"""A readable record of an episode. It is kept only when a trace is explained, never in a search."""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from pagedcheck.spec import scenario
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.ledger import InFlightStep, Ledger
from pagedcheck.spec.observations.log import EpisodeLog
from pagedcheck.spec.observations.worker import KVMemory
from pagedcheck.spec.protocols import transfers
from pagedcheck.spec.protocols.engine import Output, StepResult
from pagedcheck.spec.protocols.state_changes import StateChange
from pagedcheck.spec.protocols.transfers import Allocated, Claimed, ConnectorCall, Tables, Transfer

_RECENT_ENTRIES = _FEW_BLOCKS = 256
"""An entry keeps its holders if it is that recent, or has that few."""


class Line(Struct):
    request: str = ""
    what: str = ""
    blocks: str = ""


class Entry(Struct):
    node: str
    title: str
    lines: list[Line] = []
    step: int = 0
    written: dict[int, str] = {}
    """The blocks of this node's memory that were written, each with its last writer."""
    holders: dict[int, list[str]] = {}
    """The requests that need each block of this node."""


def _tables(tables: Tables | None) -> str:
    return " | ".join(" ".join(map(str, table)) or "-" for table in tables or ())


def _tokens(tokens: Sequence[int]) -> str:
    return f"[{' '.join(map(str, tokens[:16]))}{' ...' * (len(tokens) > 16)}]"


_FAULTS: dict[scenario.FaultKind, str] = {
    "transfer": "the next transfer fails",
    "notification": "the next notification is lost",
    "connection": "a connection breaks, now or when it is next made",
    "store": "the store loses half of what it has",
    "restart": "the prefill node restarts",
}


class Journal:
    def __init__(self, log: EpisodeLog) -> None:
        self.entries: list[Entry] = []
        self.state_changes: list[tuple[int, StateChange]] = []
        self.log = log
        self.watched: dict[str, tuple[Ledger, KVMemory]] = {}
        self.num_writes_seen: Counter[str] = Counter()

    def watch(self, ledger: Ledger, memory: KVMemory) -> None:
        memory.log, self.num_writes_seen[ledger.layout.name] = [], 0
        self.watched[ledger.layout.name] = ledger, memory

    def complete_entry(self) -> None:
        """Add to the last entry what it did to its node's memory and tables."""
        if not self.entries:
            return
        entry = self.entries[-1]
        writes = (self.watched[entry.node][1].log or [])[self.num_writes_seen[entry.node] :]
        self.num_writes_seen[entry.node] += len(writes)
        entry.written = {block: writer for block, writer, _ in writes}
        self._note_holders(entry)
        self._forget_old_holders()

    def _forget_old_holders(self) -> None:
        """Or memory would grow with steps times blocks. A chart shows what led to a violation."""
        old = len(self.entries) - _RECENT_ENTRIES
        if old >= 0 and len(self.entries[old].holders) > _FEW_BLOCKS:
            moments = (violation.moment for violation in self.log.violations.values())
            if all(moment < old for moment in moments):
                self.entries[old].holders = {}

    def _note_holders(self, entry: Entry) -> None:
        ledger, _ = self.watched[entry.node]
        for request in ledger.requests.values():
            for group, table in zip(ledger.layout.groups, request.tables, strict=False):
                for block in set(table[group.first_block(request.settled) :]) - {NULL_BLOCK}:
                    if request.name not in (names := entry.holders.setdefault(block, [])):
                        names.append(request.name)

    def begin(self, node: str, title: str, step: int = 0) -> list[Line]:
        self.complete_entry()
        self.entries.append(Entry(node, title, step=step))
        self.log.moment = len(self.entries)
        return self.entries[-1].lines

    def event(self, node: str, event: scenario.Event) -> None:
        match event:
            case scenario.Arrive():
                what = f"prompt {_tokens(event.prompt)}, max_tokens {event.max_tokens}"
                what += "".join(f", {m.name} at {m.offset}-{m.end - 1}" for m in event.media)
                what += f", priority {event.priority}" * bool(event.priority)
                what += f", adapter {event.adapter}" * bool(event.adapter)
                what += f", samples with {event.sampling}" * (event.sampling != "greedy")
                what += ", skips the cache" * event.skips_cache
                what += ", reports its hits" * event.reports_hits
                what += "".join(f", later {_tokens(turn)}" for turn in event.turns)
                self.begin(node, "arrive").append(Line(event.request, what))
            case scenario.Abort():
                when = "during the next step" if event.mid_step else ""
                self.begin(node, "abort").append(Line(event.request, when))
            case scenario.ResetCache():
                what = "preempting running requests" if event.preempt else ""
                self.begin(node, "reset cache").append(Line(what=what))
            case scenario.ResetMedia():
                self.begin(node, "reset media").append(Line(what="if no request is live"))
            case scenario.Speak():
                self.begin(node, "speak").append(Line(event.request, "its next turn, or its end"))
            case scenario.Allocate():
                what = f"up to {event.tokens} tokens" if event.tokens else "gives its blocks back"
                self.begin(node, "allocate").append(Line(event.request, what))
            case scenario.Pause():
                self.begin(node, "pause").append(Line(what=f"holds back {event.holds}"))
            case scenario.Wait():
                self.begin(node, "wait").append(Line(what=f"{event.times * event.seconds} s pass"))
            case scenario.Fault():
                self.begin(node, "fault").append(Line(what=_FAULTS[event.kind]))
            case scenario.WarmUp():
                self.begin(node, "warm-up").append(Line(what=event.guard))
            case scenario.Rescale():
                what = "a warm-up" + " that fails" * event.raises + ", if no request is live"
                self.begin(node, "rescale").append(Line(what=what))

    def state_change(self, change: StateChange) -> None:
        # A step's entry begins only once the engine has scheduled it.
        self.state_changes.append((len(self.entries) + change.in_schedule, change))

    def landing(self, node: str, label: str) -> None:
        self.begin(node, "land").append(Line(what=label))

    def scheduled(self, node: str, step: InFlightStep) -> None:
        lines = self.begin(node, f"step {step.number}", step.number)
        lines += [Line(name, "preempted") for name in sorted(step.preempted)]
        for work in step.work:
            first, last = work.start, work.start + work.num_tokens - 1
            what = f"positions {first}-{last}" if last > first else f"position {first}"
            if work.num_drafts:
                what += f", {work.num_drafts} of them drafts"
            if work.encodes:
                what += f", encodes item {', '.join(map(str, work.encodes))}"
            blocks = _tables(work.blocks) if work.blocks and any(work.blocks) else ""
            if work.tokens is None:
                lines.append(Line(work.request, what, blocks and f"+ {blocks}"))
            else:
                lines.append(Line(work.request, f"admitted, {what}", blocks))
        lines += [Line(what=f"drops {name}") for name in step.dropped_media]
        if step.zero:
            lines.append(Line(what="zero", blocks=_tables([step.zero])))
        lines += [Line(what="copy", blocks=f"{source} to {to}") for source, to in step.copies]
        lines += map(_transfer, step.transfers)

    def running(self, node: str, step: InFlightStep) -> None:
        last = self.entries[-1]
        if (last.node, last.step) != (node, step.number):
            self.begin(node, f"run {step.number}", step.number)
        self._note_holders(self.entries[-1])  # Some of them will have ended by the entry's end.

    def ran(self, result: StepResult) -> None:
        lines = self.entries[-1].lines
        lines += [Line(name, "load reported") for name in result.loaded]
        lines += [Line(name, "send reported") for name in result.sent]
        lines += [Line(name, "load reported as failed") for name in result.failed_requests]
        if result.invalid_blocks:
            lines.append(Line(what="reported invalid", blocks=_tables([result.invalid_blocks])))

    def emitted(self, outputs: list[Output]) -> None:
        for output in outputs:
            ending = {None: "", "done": ", ends", "error": ", fails"}[output.finish]
            what = f"emits {_tokens(output.tokens)}{ending}"
            self.entries[-1].lines.append(Line(output.request, what))

    def connector_call(self, call: ConnectorCall) -> None:
        lines = self.entries[-1].lines
        if isinstance(call, Claimed):
            if call.tokens is None:
                lines.append(Line(call.request, "connector: ask again"))
        elif isinstance(call, Allocated):
            if call.external:
                what = f"allocated to load {call.external} tokens"
                lines.append(Line(call.request, what, _tables(call.tables)))
        elif any(call.tables):
            what = "handed to the connector" + (", which keeps them" if call.kept else "")
            lines.append(Line(call.request, what, _tables(call.tables)))


def _transfer(transfer: Transfer) -> Line:
    match transfer:
        case transfers.Flush():
            return Line(what=f"flush of store jobs {sorted(transfer.jobs)}")
        case transfers.Load(request, pairs) | transfers.Store(request, pairs):
            is_load = isinstance(transfer, transfers.Load)
            what = "load starts" if is_load else f"store job {transfer.job}"
            return Line(request, what, _tables([[block for _, block in pairs]]))
        case transfers.Fetch():
            mode = "sync" if transfer.sync else "async"
            return Line(transfer.request, f"{mode} load of {transfer.start}-{transfer.end - 1}")
        case _:
            names = {"Offer": "offered", "Pull": "pulled into", "HostCopy": "copied to the host"}
            what = names.get(type(transfer).__name__, "send starts")
            if not any(transfer.blocks):
                what = "declines the offer"
            return Line(transfer.request, what, _tables(transfer.blocks))
