"""Recurrent states: which block holds one, and moving it when drafts cross a block boundary.

After a step, the running table entry has the temporal state of the last real token, and the entry
j further on has that after j drafts. The convolution state of all drafts lies in the running
entry, as a window that is j tokens further along.
"""

import numpy as np

from pagedcheck.reference.kernels.arrays import Array, Arrays
from pagedcheck.reference.kernels.step import StepInputs
from pagedcheck.spec import rules
from pagedcheck.spec.kernel_cases import BatchRequest


class Layers:
    """A convolution and a temporal state for each group, by block."""

    step: StepInputs
    tables: Array
    """For each group and request."""
    convolution: list[Array]
    temporal: list[Array]

    @property
    def block_size(self) -> int:
        return self.step.batch.groups[0].block_size

    def running(self, request: BatchRequest) -> int:
        return rules.state_index(request.end, self.block_size)

    def state_blocks(self, into: Array) -> None:
        """For each group and request: the running block, and one for each draft."""
        for number, request, _, _ in self.step:
            first = self.running(request)
            into[:, number] = self.tables[:, number, first : first + into.shape[2]]

    def move(self, row: int, source: int, target: int, drafts: int) -> None:
        """Put the state after that many drafts into the target entry."""
        for tables, window, state in zip(self.tables, self.convolution, self.temporal, strict=True):
            table, kept = tables[row], window.shape[1] - drafts
            window[table[target], :kept] = window[table[source], drafts:].copy()
            state[table[target]] = state[table[source + drafts]]

    def advance(self, out: Arrays, slots: Array, before: Array, after: Array) -> None:
        """Before the next step: note where each state is, and where that step runs. The entry of a
        request that is new by then is -1.
        """
        out.src_col_ptr[slots] = before
        out.src_off_ptr[slots] = self.step.each(lambda request: request.accepted)
        out.state_idx_ptr[slots] = after
        out.num_accepted_tokens_ptr[slots[(before >= 0) & (before != after)]] = 1

    def precopy(self, before: Array, after: Array) -> None:
        """Then move those states whose entry has changed."""
        for row in np.flatnonzero((before >= 0) & (before != after)):
            self.move(int(row), before[row], after[row], self.step.requests[row].accepted)

    def checkpoint(self) -> Array:
        """Save the state at a boundary that the step reached. Returns the counts of sampled tokens,
        which say how far along the live state lies, and restart if it was moved.
        """
        counts = self.step.each(lambda request: 1 + request.accepted)
        for number, request, _, _ in self.step:
            real_end, running = request.end - request.drafts, self.running(request)
            boundary = rules.round_down(real_end + request.accepted, self.block_size)
            if boundary >= real_end:
                target = rules.state_index(boundary, self.block_size)
                self.move(number, running, target, boundary - real_end)
                if target == running:
                    counts[number] = 1
        return counts
