"""What the worker keeps for one request."""

from pagedcheck.spec.protocols.engine import Work
from pagedcheck.spec.protocols.worker import Model


class Row:
    def __init__(self, work: Work, model: Model) -> None:
        assert work.tokens is not None and work.blocks is not None
        self.name = work.request
        self.model = model
        self.tables = [list(table) for table in work.blocks]
        self.tokens = list(work.tokens)
        """Those that it was sent, and those that it has sampled since."""
        self.stamps: list[int] = []
        """One for each of them."""
        model.stamp(self.tokens, self.stamps)
        self.computed = self.admitted_at = work.start
        self.replayed_until = work.start + work.replayed if work.replayed else 0
        """Before this position it writes only the window that it is rebuilding."""
        self.has_drafts = False
        self.must_reread = True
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

    def rewind(self, start: int) -> None:
        """The scheduler has heard of the failure: take its count, and forget what was sampled."""
        del self.tokens[self.known_before_failure :], self.stamps[self.known_before_failure :]
        self.known_before_failure, self.has_drafts = None, False
        self.computed, self.admitted_at = min(self.computed, start), min(self.admitted_at, start)


class Pass:
    """One row's part in a forward pass, by the worker's own count."""

    __slots__ = (
        "end",
        "good_end",
        "has_failed_state",
        "known",
        "real_end",
        "row",
        "samples",
        "start",
        "writer",
    )

    def __init__(self, row: Row, work: Work, accepted: int, writer: str) -> None:
        self.row = row
        self.start, self.known = row.computed, len(row.tokens)
        self.end = row.computed + work.num_tokens
        self.real_end = self.end - work.num_drafts
        self.good_end = self.real_end + accepted
        """The computed count after the rejected drafts are dropped."""
        self.samples = self.real_end == self.known
        self.writer = writer
        self.has_failed_state = False
        """It resumes from the remains of a failed load."""
