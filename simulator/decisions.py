"""A log of the scheduler's decisions, for comparing two schedulers."""

from pagedcheck.spec.invariants.base import Observer
from pagedcheck.spec.layout import NULL_BLOCK
from pagedcheck.spec.observations.ledger import InFlightStep
from pagedcheck.spec.observations.log import Decision


class DecisionLog(Observer):
    def __init__(self) -> None:
        self.names: dict[int, object] = {NULL_BLOCK: "null"}
        """Each block by the place that it was allocated to, since ids are a matter of policy."""

    def on_step(self, step: InFlightStep) -> None:
        chunks = [(w.request, w.start, w.num_tokens, w.num_drafts) for w in step.work]
        chunks += [(r.name, r.hit, r.external, -1) for r in step.async_loads]
        grown = [(c.request, c.old_lengths) for c in step.chunks if c.work.blocks is not None]
        grown += [(request, [0] * len(request.tables)) for request in step.async_loads]
        entries = []
        for request, old_lengths in grown:
            for index, table in enumerate(request.tables):
                for entry in range(old_lengths[index], len(table)):
                    place, size = (request.name, index, entry), self.layout.groups[index].block_size
                    entries.append((place, table[entry]))
                    if table[entry] != NULL_BLOCK and (entry + 1) * size > request.hit:
                        self.names[table[entry]] = place
        entries.sort()
        self._episode.decisions.append(
            Decision(
                self.layout.name,
                tuple(sorted(chunks)),
                tuple(sorted(step.preempted)),
                tuple((place, self.names.get(block, "unseen")) for place, block in entries),
                tuple(block for _, block in entries),
            )
        )
