"""One request's whole life in one attention group, as a transition system.

Policy is left open: a transition allows any hit, chunk, preemption or abort that its guard does,
and so covers whatever other requests do. The arithmetic is the reference's own, through `Parts`.
This is plain Python. Z3 runs it on symbolic integers, and the search runs it beside the reference.
"""

from dataclasses import dataclass, replace

from pagedcheck.proofs.reference.parts import Parts
from pagedcheck.proofs.symbolic.logic import Natural, Positive, all_of, assume, implies
from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.spec import rules
from pagedcheck.spec.drafters import Lookahead

LOCAL, PREFILL, DECODE = range(3)
WAITING, READY, LOADING, RUNNING, FINISHED = range(5)
"""A ready request has the blocks of a hit or a load, and has not run on them yet."""


@dataclass
class Life:
    block_size: Positive
    hash_size: Positive
    max_model_len: Positive
    prompt_len: Positive
    max_tokens: Positive
    hash_lookahead: Natural
    draft_slots: Natural
    """Of the node that it is on. The two nodes of a P/D pair may differ."""
    recurrent: bool
    leg: int

    phase: int = WAITING
    known: int = 0
    hashes: int = 0
    held: int = 0
    """The length of its table."""
    computed: int = 0
    in_flight: int = 0
    """Scheduled tokens whose step has not been retired. Any number of steps may be queued."""
    drafts: int = 0
    samples: int = 0
    """The drafts among those tokens, and how many of those steps sample."""

    completed: bool = False
    handed: int = 0
    """Once it has finished: the blocks that its connector got."""
    stop: int = 0
    """P/D: the tokens that cross."""
    offered: int = 0
    """On the decode node: what the prefill node handed over."""

    @property
    def goal(self) -> int:
        stops_short = all_of(self.leg == PREFILL, self.stop > 0, self.stop < self.prompt_len)
        return self.stop if stops_short else self.known

    @property
    def settled(self) -> int:
        return self.computed - self.in_flight

    @property
    def outputs_left(self) -> int:
        most = 1 if self.leg == PREFILL else self.max_tokens
        limit = rules.output_limit(self.prompt_len, most, self.max_model_len)
        return limit - (self.known - self.prompt_len)


class System:
    """Each transition changes a `Life` in place, or raises `Excluded` if it does not apply."""

    TRANSITIONS = (
        "admit",
        "load",
        "resume",
        "chunk",
        "settle",
        "verify",
        "deliver_late",
        "preempt",
        "abort",
        "forward",
    )

    def __init__(self, engine_type: type[ReferenceEngine] = ReferenceEngine) -> None:
        self.engine_type = engine_type

    def _parts(self, life: Life) -> Parts:
        ahead = Lookahead(slots=life.draft_slots, depth=life.hash_lookahead)
        sizes = life.block_size, life.hash_size, life.max_model_len
        return Parts(self.engine_type, *sizes, ahead, life.recurrent)

    def start(self, life: Life) -> None:
        assume(life.prompt_len < life.max_model_len, "prompt_len < max_model_len")
        assume((life.leg == LOCAL) | (life.leg == PREFILL))
        life.stop, life.offered = self._parts(life).prefill_stop(life.prompt_len), 0
        self._arrive(life)

    def admit(self, life: Life, hit: int) -> None:
        """It gets the blocks of a hit, or of a synchronous load. Also after a preemption."""
        assume(all_of(life.phase == WAITING, hit >= 0, hit < life.goal))
        life.phase, life.computed, life.held = READY, hit, rules.blocks_for(hit, life.block_size)

    def load(self, life: Life, tokens: int) -> None:
        """An async load starts."""
        parts = self._parts(life)
        assume(all_of(life.phase == READY, life.leg != PREFILL, tokens > 0))
        if life.leg == DECODE:
            assume(tokens == parts.tokens_to_pull(life.stop, life.known, life.computed))
        else:
            assume(tokens <= rules.max_claim(life.known, life.computed, is_async=True))
        life.phase, life.computed = LOADING, life.computed + tokens
        life.held = parts.blocks_for_load(life.held, life.computed)

    def resume(self, life: Life) -> None:
        """The load has arrived."""
        assume(life.phase == LOADING)
        life.phase = READY
        life.computed = self._parts(life).computed_after_load(life.known, life.computed, life.held)

    def chunk(self, life: Life, tokens: int, drafts: int) -> None:
        """A step is scheduled: a prefill chunk or a decode, with drafts or padding or neither."""
        parts = self._parts(life)
        # Where its real tokens end, if every draft and sample in flight is left out of the count.
        end = life.computed + (tokens - drafts) - life.drafts - life.samples
        samples = end == life.known
        assume((life.phase == READY) | (life.phase == RUNNING))
        assume(all_of(drafts >= 0, drafts < tokens, implies(drafts > 0, samples)))
        assume((end <= life.goal) & (life.samples < life.outputs_left))
        assume(tokens <= parts.context_left(life.known, life.computed))
        life.held = parts.blocks_for_chunk(life.held, life.computed, tokens, drafts)
        life.phase = RUNNING
        life.computed += tokens
        life.in_flight += tokens
        life.drafts += drafts
        life.samples += samples

    def settle(self, life: Life, tokens: int) -> None:
        """The oldest step is retired, and sampled nothing."""
        assume(all_of(life.phase == RUNNING, tokens > 0, tokens <= life.in_flight))
        assume(life.settled + tokens < life.known)
        life.in_flight -= tokens
        if life.settled == life.goal:
            self._finish(life, completed=True)

    def verify(self, life: Life, drafts: int, sampled: int, kept: int, stops: bool) -> None:
        """The oldest step is retired. Rejected drafts roll back, as do tokens past a stop."""
        tokens = life.known - life.settled + drafts
        assume(all_of(life.phase == RUNNING, life.samples > 0, tokens <= life.in_flight))
        assume(all_of(drafts >= 0, drafts <= life.drafts, drafts < tokens))
        assume(implies(life.samples == 1, drafts == life.drafts))
        assume(all_of(kept <= sampled, sampled <= drafts + 1, implies(kept < sampled, stops)))
        life.computed = rules.computed_after_verify(life.computed, drafts, sampled)
        life.computed -= sampled - kept
        life.in_flight -= tokens
        life.drafts -= drafts
        life.samples -= 1
        self._emit(life, kept, stops)

    def deliver_late(self, life: Life, kept: int, stops: bool) -> None:
        """A step from before its preemption is retired. A prefill node drops such output."""
        assume((life.phase == WAITING) & (life.leg != PREFILL))
        self._emit(life, kept, stops)

    def preempt(self, life: Life) -> None:
        """It loses its blocks: to another request, a cache reset or a failed load."""
        assume((life.phase != WAITING) & (life.phase != FINISHED))
        self._clear(life)

    def abort(self, life: Life) -> None:
        assume(life.phase != FINISHED)
        self._finish(life, completed=False)

    def forward(self, life: Life, decode_slots: int) -> None:
        """The proxy sends it on to the decode node."""
        assume(all_of(life.leg == PREFILL, life.completed, decode_slots >= 0))
        life.leg, life.draft_slots, life.offered = DECODE, decode_slots, life.handed
        self._arrive(life)

    def _arrive(self, life: Life) -> None:
        life.known, life.completed, life.handed = life.prompt_len, False, 0
        life.hashes = self._parts(life).num_hashes(life.known)
        self._clear(life)

    def _clear(self, life: Life) -> None:
        life.phase = WAITING
        life.held = life.computed = life.in_flight = life.drafts = life.samples = 0

    def _emit(self, life: Life, kept: int, stops: bool) -> None:
        left = life.outputs_left
        assume(all_of(kept > 0, kept <= left, implies(kept == left, stops)))
        life.known += kept
        life.hashes = max(life.hashes, self._parts(life).num_hashes(life.known))
        if stops:
            self._finish(life, completed=True)

    def _finish(self, life: Life, completed: bool) -> None:
        life.phase, life.completed = FINISHED, completed
        life.handed = self._parts(life).blocks_handed_over(life.held, life.computed)

    def after(self, life: Life, transition: str, **choices: int) -> Life:
        """The next state, as a copy."""
        life = replace(life)
        getattr(self, transition)(life, **choices)
        return life
