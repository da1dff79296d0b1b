"""Clocks for a budget in seconds, so that how far a campaign gets is the same on any machine.

python tests/clocks.py SECONDS ARGUMENT...    # the command, on a `stepping_clock(SECONDS)`
"""

import itertools
import sys
from importlib.metadata import entry_points
from types import SimpleNamespace
from unittest.mock import patch


def stepping_clock(seconds):
    """Each reading is this much later than the last. With 0, no budget ever runs out."""
    clock = SimpleNamespace(monotonic=itertools.count(0.0, seconds).__next__)
    return patch("pagedcheck.properties.search.budget.time", clock)


if __name__ == "__main__":
    [command] = entry_points(group="console_scripts", name="pagedcheck")
    with stepping_clock(float(sys.argv.pop(1))):
        command.load()()
