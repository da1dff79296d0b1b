"""Plays each trace four times on 0.36.0, and prints how many block pools are alive after each."""

import gc
import sys
from pathlib import Path

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.spec.trace import load

runner = Runner(Target(find_tree("0.36.0")))
gc.freeze()
for path in sys.argv[1:] * 4:
    assert runner.play(load(Path(path)).scenario).violations == []
    gc.collect()
    print(sum(type(each).__name__ == "BlockPool" for each in gc.get_objects()))
