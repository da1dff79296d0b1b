"""In a cache of several precisions, one layer's old bytes can be NaN to the next. Kernels read
whole blocks, and no mask hides a NaN. The worker judges the bytes of recurrent states itself.
"""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.ledger import Job, Launch, Ledger
from pagedcheck.spec import rules
from pagedcheck.spec.layout import NULL_BLOCK, Layout
from pagedcheck.spec.protocols.engine import Engine


class Zeroing(Check):
    def __init__(self, ledger: Ledger, engine: Engine) -> None:
        super().__init__(ledger, engine)
        self.last_use: dict[int, str] = {}
        """The precision of each block that has been used since it was zeroed."""

    @classmethod
    def applies_to(cls, layout: Layout) -> bool:
        precisions = {group.precision for group in layout.groups if group.follows_tokens}
        return len(precisions) > 1 or "mixed" in precisions

    def on_launch(self, launch: Launch) -> None:
        for block in (*launch.step.zero, *(target for _, target in launch.step.copies)):
            self.last_use.pop(block, None)
        for job in launch.jobs:
            if job.work.blocks is not None and not self.ledger.may_be_wound_back(job.tenant):
                self._check_new_blocks(job)

    def _check_new_blocks(self, job: Job) -> None:
        given = job.tenant.hit + job.tenant.external
        for group, table, old in zip(self.layout.groups, job.tables, job.old_lengths, strict=True):
            first = max(old, rules.blocks_for(given, group.block_size))
            for block in table[first:] if group.follows_tokens else ():
                before = self.last_use.get(block)
                self.last_use[block] = group.precision
                if block == NULL_BLOCK or before is None:
                    continue
                if before != group.precision or before == "mixed":
                    self.observer.report(
                        "content.zeroed",
                        "precision",
                        f"Block {block} held KV of {before} precision, and {job.work.request!r}"
                        f" gets it for KV of {group.precision} precision without zeroing.",
                        [block],
                    )
