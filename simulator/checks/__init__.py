"""The invariants that are judged at the engine's boundary, one concern a file.

The `content` family is judged mostly by the worker and the courier, as they read memory.
"""

from pagedcheck.simulator.checks.base import Check
from pagedcheck.simulator.checks.drafts import DraftUse
from pagedcheck.simulator.checks.encoder import EncoderCache
from pagedcheck.simulator.checks.events import EventSubscriber
from pagedcheck.simulator.checks.handover import Handover
from pagedcheck.simulator.checks.hashes import Hashes
from pagedcheck.simulator.checks.holding import Holding
from pagedcheck.simulator.checks.host_memory import HostMemory
from pagedcheck.simulator.checks.limits import StepLimits
from pagedcheck.simulator.checks.notes import StepNotes
from pagedcheck.simulator.checks.output import Outputs
from pagedcheck.simulator.checks.ownership import Ownership
from pagedcheck.simulator.checks.reuse import Reuse
from pagedcheck.simulator.checks.settings import Settings
from pagedcheck.simulator.checks.stats import Statistics
from pagedcheck.simulator.checks.stores import Stores
from pagedcheck.simulator.checks.zeroing import Zeroing

# A malformed step is reported as such before anything tries to follow its tables.
BUILT_IN: tuple[type[Check], ...] = (
    StepLimits,
    Settings,
    StepNotes,
    EncoderCache,
    Handover,
    Ownership,
    Zeroing,
    Holding,
    Outputs,
    Hashes,
    Reuse,
    DraftUse,
    Stores,
    EventSubscriber,
    Statistics,
    HostMemory,
)
