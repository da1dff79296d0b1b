"""A streaming session's input, as its client knows it."""

from collections import deque

from pagedcheck.spec.scenario import Arrive

Turn = Arrive | None
"""More input, or None for its end."""


class Session:
    def __init__(self, arrive: Arrive) -> None:
        self.arrive = arrive
        self.unsent: deque[Turn] = deque((*map(arrive.turn, range(len(arrive.turns))), None))
        self.inbox: deque[Turn] = deque()
        """Sent, and not yet begun."""
        self.is_listening = False
        """Its last turn has ended, and the next has not begun."""
        self.num_resumed = 0
        self.refusals_due = 0
        """Turns too long for the context. The engine answers each with an empty output."""

    def send(self) -> Turn:
        self.inbox.append(turn := self.unsent.popleft())
        return turn
