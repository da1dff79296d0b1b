"""Streaming input. A session's next turn replaces the last token that it sampled, and goes on."""

from collections import deque

from msgspec.structs import replace

from pagedcheck.reference.hashing import Hasher
from pagedcheck.reference.queues import Queues
from pagedcheck.reference.request import Request, RequestStatus
from pagedcheck.spec.protocols.engine import Output
from pagedcheck.spec.scenario import Arrive


class Sessions:
    def __init__(self, queues: Queues, hasher: Hasher) -> None:
        self.layout, self.queues, self.hasher = queues.layout, queues, hasher
        self.inboxes: dict[str, deque[tuple[Arrive | None, int]]] = {}
        """For each open session, its turns to come, each with its place among all arrivals. None
        is the end of its input."""
        self.refusals: list[Output] = []
        """An empty answer for each turn that is too long for the context."""

    def end_turn(self, request: Request) -> bool:
        """Whether the session goes on. It keeps its row and its blocks."""
        layout = self.layout
        # Draft KV has read ahead to the token that is dropped. And a state can't be taken back
        # from a step in flight, nor be found again among the drafts' blocks.
        state_has_moved = layout.recurrent and (request.in_flight or request.state_is_among_drafts)
        request.must_start_over = bool(layout.lookahead.depth or state_has_moved)
        request.disown_steps(drop_output=True)
        self.queues.move(request, RequestStatus.LISTENING)
        goes_on = self.take_turn(request)
        request.was_passed_over = request.status is RequestStatus.LISTENING
        return goes_on

    def take_turn(self, request: Request) -> bool:
        """Give a session that is listening its next input. False at the end of that."""
        inbox = self.inboxes[request.name]
        while request.status is RequestStatus.LISTENING and inbox:
            turn, order = inbox.popleft()
            if turn is None:
                return False
            if request.known - 1 + len(turn.prompt) > self.layout.config.max_prompt_len:
                self.refusals.append(Output(request.name, [], "done"))
            else:
                self._begin(request, turn, order)
        return True

    def _begin(self, request: Request, turn: Arrive, order: int) -> None:
        del request.tokens[-1]
        del request.hashes[self.hasher.num_hashes(request) :]
        moved = (replace(item, offset=request.known + item.offset) for item in turn.media)
        media = (*request.arrive.media, *moved)
        request.tokens += turn.prompt
        request.arrive = replace(turn, prompt=tuple(request.tokens), media=media)
        request.order, request.was_preempted = order, False
        request.status = RequestStatus.READY if request.tables else RequestStatus.WAITING
        self.hasher.extend(request)
