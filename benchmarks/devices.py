"""Does the stand-in device behave as a GPU? Prints a line for each `runner` episode on 0.36.0.

    python benchmarks/devices.py cpu > cpu.txt
    python benchmarks/devices.py cuda > cuda.txt
    diff cpu.txt cuda.txt

A line has the episode's steps, a digest of all that its report would tell, and what it breaks.
"""

import argparse
import hashlib

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import Unsupported

FEATURES = (
    *("runner", "prefix-cache", "chunked-prefill", "priority", "async", "spec", "sliding-window"),
    *("mamba", "partial-hits", "multimodal", "lora", "structured-output"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument("--episodes", type=int, default=360)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    plan = Plan(options.seed, FEATURES)
    # Only the stand-in can be made to lag.
    scenarios = (plan.episode(n).with_config(device_lags=False) for n in range(options.episodes))
    with Pool(Target(find_tree("0.36.0"), device=options.device), options.jobs) as pool:
        futures = [pool.submit(Runner.play, scenario, True) for scenario in scenarios]
        for number, future in enumerate(futures):
            if isinstance(outcome := future.result(), Unsupported):
                print(number, "not run:", outcome, flush=True)
                continue
            told = repr((outcome.journal, sorted(outcome.situations.items())))
            digest = hashlib.sha256(told.encode()).hexdigest()[:12]
            broken = [violation.symptom for violation in outcome.violations]
            print(number, outcome.steps, digest, *broken, flush=True)


if __name__ == "__main__":
    main()
