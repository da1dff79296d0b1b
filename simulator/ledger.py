"""Our own books on each request, kept from what crosses the engine's boundary and nothing else."""

from collections import deque
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from pagedcheck.simulator.memory import Memory
from pagedcheck.simulator.observer import Observer
from pagedcheck.simulator.session import Session
from pagedcheck.simulator.story import Story
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Leg, Step, StepResult, Work
from pagedcheck.spec.protocols.reports import EngineReport
from pagedcheck.spec.protocols.transfers import Tables
from pagedcheck.spec.scenario import Arrive, Holding


class Tenant:
    """One request on one node."""

    def __init__(self, story: Story, leg: Leg) -> None:
        self.name = story.arrive.request
        self.story = story
        self.leg = leg
        self.tables: list[list[int]] = []
        """Every block that it was given since its admission, as the worker sees them."""
        self.epoch = 0
        """Goes up whenever it loses its tables. Steps of an earlier epoch are stale."""
        self.hit = 0
        """Tokens taken from the local prefix cache."""
        self.external = 0
        self.end = 0
        """Where its latest step or load ends, by the scheduler's count."""
        self.settled = 0
        """Tokens computed by retired steps, by the worker's count."""
        self.furthest = 0
        self.tokens_in_flight = 0
        self.drafts_in_flight = 0
        self.emitted = 0
        self.num_admissions = 0
        self.rank = 0
        """How many admissions the node had made before its latest."""
        self.num_verifications = 0
        self.num_proposals = 0
        self.running = False
        self.loading = False
        self.sending = False
        self.finished = False
        self.load_failed = False
        self.num_failed_loads = 0
        self.has_earlier_turn = False
        """Streaming: its tables are left from a turn that has ended."""
        self.session = Session(story.arrive) if story.arrive.turns else None
        self.grammar_tokens: Sequence[int] | None = None
        """What its grammar has been fed. None until that is compiled."""

    @property
    def known(self) -> int:
        return self.story.prompt_len + self.emitted


class Job(Struct):
    """A request's work in a step, with what we knew when the step was scheduled."""

    work: Work
    tenant: Tenant
    story: Story
    epoch: int
    tables: list[list[int]]
    old_lengths: list[int]
    """How much of each table was there before this step."""
    hit: int
    resumes_session: bool
    slack: int
    """By how much the scheduler's count may be too high: the drafts in flight before this step."""
    computed: int = 0
    """The worker's count once the step has run."""


class Launch(Struct):
    """A step between `schedule` and `update`."""

    number: int
    step: Step
    jobs: list[Job]
    has_run: bool = False
    result: StepResult | None = None
    report: EngineReport | None = None


class Ledger:
    def __init__(self, layout: Layout, observer: Observer, memory: Memory) -> None:
        self.layout = layout
        self.observer = observer
        self.memory = memory
        self.tenants: dict[str, Tenant] = {}
        self.queue: deque[Launch] = deque()
        self.num_unfinished = 0
        self._num_admissions = 0
        self.holds: Holding = "nothing"
        self.stored_stamps: set[int] = set()
        """The last stamp of each block that has reached an external store."""
        self.store_was_reset = False
        self.sync_load_failed = False
        """After that, the scheduler may wind back any request that shared the failed blocks."""

    def add(self, arrive: Arrive, leg: Leg) -> Tenant:
        tenant = self.tenants[arrive.request] = Tenant(self._story(arrive, leg), leg)
        self.num_unfinished += 1
        return tenant

    def _story(self, arrive: Arrive, leg: Leg, prompt_len: int = 0) -> Story:
        config, stamps = self.layout.config, self.observer.stamps
        return Story(arrive, leg, config, stamps, prompt_len or len(arrive.prompt))

    def may_be_wound_back(self, tenant: Tenant) -> bool:
        """After a failed load, how much a request keeps is the scheduler's choice."""
        return tenant.load_failed or self.sync_load_failed

    def evict(self, tenant: Tenant) -> None:
        tenant.tables, tenant.running, tenant.has_earlier_turn = [], False, False
        tenant.epoch += 1
        tenant.hit = tenant.external = tenant.end = tenant.settled = 0
        tenant.tokens_in_flight = tenant.drafts_in_flight = 0

    def finish(self, tenant: Tenant) -> None:
        tenant.finished, tenant.running = True, False
        self.num_unfinished -= 1

    def end_turn(self, tenant: Tenant) -> None:
        """The session keeps its blocks. Its steps in flight ran on a token that is now dropped."""
        assert tenant.session is not None
        tenant.session.is_listening, tenant.running = True, False
        tenant.has_earlier_turn = bool(tenant.tables)
        tenant.epoch += 1
        tenant.end = tenant.settled = min(tenant.settled, tenant.known - 1)
        tenant.tokens_in_flight = tenant.drafts_in_flight = 0

    def take_turn(self, tenant: Tenant) -> None:
        """Give a session that is listening the next of its input, or its end."""
        session = tenant.session
        while session is not None and session.is_listening and session.inbox:
            if (turn := session.inbox.popleft()) is None:
                self.finish(tenant)
                return
            kept = tenant.known - 1
            prompt = (*tenant.story.tokens[:kept], *turn.prompt)
            if len(prompt) > self.layout.config.max_prompt_len:
                session.refusals_due += 1
                continue
            session.is_listening, session.num_resumed = False, session.num_resumed + 1
            moved = (replace(item, offset=kept + item.offset) for item in turn.media)
            whole = replace(turn, prompt=prompt, media=(*tenant.story.arrive.media, *moved))
            tenant.story = self._story(whole, tenant.leg)
            tenant.emitted = tenant.furthest = 0

    def start_load(self, tenant: Tenant, tables: Tables) -> None:
        tenant.tables = [list(table) for table in tables]
        tenant.end = tenant.settled = tenant.hit + tenant.external
        tenant.loading = True

    def book(self, work: Work) -> Job:
        tenant = self.tenants.get(work.request)
        if tenant is None or tenant.finished or tenant.loading:
            state = "still loading" if tenant and not tenant.finished else "not a live request"
            message = f"The step schedules {work.request!r}, which is {state}."
            self.observer.fail("step.continues", state, message)
        if work.tokens is not None:
            old_lengths = self._admit(tenant, work, len(work.tokens))
        elif not tenant.running:
            message = f"The step continues {tenant.name!r}, which the worker was told to drop."
            self.observer.fail("step.continues", "not admitted", message)
        else:
            old_lengths = [len(table) for table in tenant.tables]
            if work.blocks is not None:
                for table, blocks in zip(tenant.tables, work.blocks, strict=True):
                    table += blocks
        slack = tenant.drafts_in_flight
        tenant.end = work.start + work.num_tokens
        tenant.tokens_in_flight += work.num_tokens
        tenant.drafts_in_flight += work.num_drafts
        # What is left of a failed load looks like a hit on our books, and isn't one.
        hit = 0 if tenant.load_failed else tenant.hit
        return Job(
            work,
            tenant,
            tenant.story,
            tenant.epoch,
            tenant.tables,
            old_lengths,
            hit,
            tenant.has_earlier_turn,
            slack,
        )

    def _admit(self, tenant: Tenant, work: Work, num_known: int) -> list[int]:
        assert work.blocks is not None
        if tenant.session and tenant.session.is_listening:
            message = f"The step schedules {tenant.name!r}, which has no input that fits."
            self.observer.fail("step.continues", "no turn", message)
        if tenant.leg == "prefill" and 0 < num_known < tenant.story.prompt_len:
            tenant.story = self._story(tenant.story.arrive, "prefill", num_known)
        old_lengths = [0] * len(work.blocks)
        if tenant.has_earlier_turn:
            # The step sends its tables whole, and only their ends are new.
            self.observer.saw("resumed session")
            old_lengths = [len(table) for table in tenant.tables]
            for table, whole in zip(tenant.tables, work.blocks, strict=True):
                table += whole[len(table) :]
        else:
            tenant.hit = tenant.hit if tenant.external else work.start + work.replayed
            tenant.tables = [list(table) for table in work.blocks]
        tenant.settled, tenant.running = work.start, True
        if tenant.num_admissions and not tenant.has_earlier_turn:
            self.observer.saw("readmission after a load" if tenant.external else "readmission")
        tenant.num_admissions += 1
        tenant.rank, self._num_admissions = self._num_admissions, self._num_admissions + 1
        return old_lengths

    def settle(self, job: Job) -> None:
        tenant = job.tenant
        if job.epoch == tenant.epoch:
            tenant.settled = job.computed
            tenant.tokens_in_flight -= job.work.num_tokens
            tenant.drafts_in_flight -= job.work.num_drafts
