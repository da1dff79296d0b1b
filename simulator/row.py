"""What the worker keeps for one request."""

from pagedcheck.simulator.ledger import Job


class Row:
    def __init__(self, job: Job) -> None:
        work = job.work
        assert work.tokens is not None and work.blocks is not None
        self.name = work.request
        self.story = job.story
        self.tables = [list(table) for table in work.blocks]
        self.known = len(work.tokens)
        self.computed = work.start
        self.hit = job.hit
        self.resumes_session = job.resumes_session
        self.admitted_at = work.start
        self.replayed_until = work.start + work.replayed if work.replayed else 0
        """Before this position it writes only the window that it is rebuilding."""
        self.has_drafts = False
        self.must_verify = True
        self.draft_final = work.start
        """Draft KV before this position will not be written again."""
        self.known_before_failure: int | None = None
        """Set while it runs on a failed load that the scheduler could not yet know of."""
        self.rewinds_after = 0
        """The last step that was scheduled before the scheduler knew."""
        # Recurrent groups: the running table entry, and how many entries past it the accepted
        # drafts have put the live state.
        self.state_entry: dict[int, int] = {}
        self.state_offset: dict[int, int] = {}

    def origin(self, position: int) -> str:
        """How the request came by the KV of this position."""
        if position >= max(self.admitted_at, self.replayed_until):
            return "computed"
        if self.resumes_session and position >= self.hit:
            return "kept"
        return "hit" if position < self.hit else "loaded"


class Pass:
    """One row's part in a forward pass, by the worker's own count."""

    __slots__ = ("accepted", "end", "real_end", "row", "samples", "start", "writer")

    def __init__(self, row: Row, tokens: int, drafts: int, accepted: int, writer: str) -> None:
        self.row = row
        self.start = row.computed
        self.end = row.computed + tokens
        self.real_end = self.end - drafts
        self.accepted = accepted
        self.samples = self.real_end == row.known
        self.writer = writer

    @property
    def good_end(self) -> int:
        """The computed count after the rejected drafts are dropped."""
        return self.real_end + self.accepted
