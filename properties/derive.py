"""Turns the histories of bounded model checking into scenarios, and believes one if it replays."""

from msgspec.structs import replace

from pagedcheck.proofs.reference.bounded import Counterexample, violations
from pagedcheck.proofs.reference.induction import INVARIANTS
from pagedcheck.proofs.reference.life import FINISHED, PREFILL, System
from pagedcheck.reference.backend import ReferenceBackend
from pagedcheck.simulator.world import play
from pagedcheck.spec.config import CacheGroup, Config, ConnectorConfig, NodeConfig, NodeName
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.room import make_room
from pagedcheck.spec.scenario import (
    Abort,
    Arrive,
    Event,
    Land,
    ResetCache,
    Scenario,
    Tick,
    text_token,
)

_REQUEST = "a"


def derive_finding(
    backend: ReferenceBackend, invariant: str
) -> tuple[Finding, Counterexample] | None:
    """From the shortest history whose scenario breaks the invariant in the simulator too."""
    for history in violations(System(backend.engine_type), INVARIANTS[invariant].claim):
        scenario = Scenario(_config(history), (_arrival(history), *_events(history)))
        if first_problem(scenario) is None:
            for violation in play(scenario, backend).violations:
                if violation.invariant == invariant:
                    return Finding(scenario, violation), history
    return None


def _hit(history: Counterexample) -> int:
    return max((move.choices.get("hit", 0) for move in history.moves), default=0)


def _config(history: Counterexample) -> Config:
    life = history.moves[0].after
    node = NodeConfig(
        0, history.token_budget, 1, chunked_prefill=True, num_drafts=history.num_drafts
    )
    groups = (CacheGroup("full", life.block_size),)
    config = Config(life.max_model_len, groups, node, drafter=history.drafter)
    if life.leg == PREFILL:
        return make_room(replace(config, prefill=node, connector=ConnectorConfig("nixl-pull")))
    # It sends whatever it is handed, so that every hand-over is judged.
    connector = ConnectorConfig(
        "simulated", "kv_both", sync_loads=_hit(history) > 0, delay_sends="always"
    )
    return make_room(replace(config, connector=connector))


def _arrival(history: Counterexample) -> Arrive:
    first, last = history.moves[0].after, history.moves[-1].after
    loads = [move.choices["tokens"] for move in history.moves if move.transition == "load"]
    verified = [move.choices for move in history.moves if move.transition == "verify"]
    stops_early = last.phase == FINISHED and last.completed and last.outputs_left > 0
    return Arrive(
        _REQUEST,
        tuple(map(text_token, range(first.prompt_len))),
        max_tokens=first.max_tokens,
        stop_at=last.known - last.prompt_len - 1 if stops_early and last.leg != PREFILL else None,
        accepts=tuple(choices["sampled"] - 1 for choices in verified if choices["drafts"]) or (0,),
        disaggregated=first.leg == PREFILL,
        external_tokens=0 if first.leg == PREFILL else max([_hit(history), *loads]),
    )


def _events(history: Counterexample) -> list[Event]:
    events: list[Event] = []
    for transition, _, life in history.moves:
        node: NodeName = "prefill" if life.leg == PREFILL else "main"
        # A tick schedules a step and retires it, so retiring takes no event of its own.
        if transition in ("chunk", "load"):
            events.append(Tick(node=node))
        elif transition == "resume":
            events += [Land(), Tick(node=node)]
        elif transition == "forward":
            events.append(Land())
        elif transition == "preempt":
            events.append(ResetCache(preempt=True, node=node))
        elif transition == "abort" and life.in_flight:
            events.insert(-1, Abort(_REQUEST, mid_step=True))
        elif transition == "abort":
            events.append(Abort(_REQUEST))
    return events
