"""Puts the checks on the whole engine through more than the tests have time for. Exits with 1 if
a result is not the expected one.

    python benchmarks/runner.py random [--cases 22] [--seed 0] [--vllm 0.35.0]
    python benchmarks/runner.py faults
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path

from edits import Edit, edited_copy

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.kernels.runner import check_slots, check_warm_up
from pagedcheck.kernels.runner.scenarios import CASES, FULL, MAMBA, WINDOW, RunnerCase, text
from pagedcheck.spec.config import Config, NodeConfig
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.scenario import Abort, Arrive, Event, Scenario, Tick

# No drafter beside MAMBA: a convolution keeps the states of all drafts in one block, where the
# simulator, like an SSM, takes a block for each.
MODELS = [
    ((FULL,), None),
    ((FULL, WINDOW), None),
    ((FULL, WINDOW), "ngram"),
    ((FULL, MAMBA), None),
    *(((FULL,), drafter) for drafter in ("eagle", "eagle3", "mtp", "multi-module-mtp")),
    *(((FULL,), drafter) for drafter in ("draft-model", "dflash", "dspark")),
]

CUT_DRAFTS_SHOW_AS = "only the simulated worker writes draft slot"

TABLES, GUARD = "worker/gpu/block_table.py", "worker/gpu/eplb_utils.py"
V1_RUNNER = "worker/gpu_model_runner.py"
ON_SUCCESS_ONLY = r"\1except KeyError:\n\1    raise\n\1else:\2"
SLOT_FAULTS: dict[str, Edit] = {
    "offsets run backwards": [
        (TABLES, r"kv_block_size \+ block_offsets", "kv_block_size + 15 - block_offsets")
    ],
    "a reused row keeps its old blocks": [(TABLES, r" if not overwrite else 0", " % 3")],
    "rejected drafts count as computed": [
        ("worker/gpu/input_batch.py", r"query_len - num_rejected", "query_len")
    ],
}
WARM_UP_FAULTS: dict[str, tuple[str, Edit]] = {
    "V2: writes are not redirected": ("0.35.0", [(GUARD, "block = True", "block = False")]),
    "V2: writes stay redirected": ("0.35.0", [(GUARD, "block = False", "block = True")]),
    "V2: nothing is undone on an exception": (
        "0.35.0",
        [(GUARD, r"( +)finally:(\n +_remove_all)", ON_SUCCESS_ONLY)],
    ),
    "V1: tables are not cleared": ("0.33.0", [(V1_RUNNER, r"multi_block_table\.clear\(\)", "")]),
    "V1: the host's tables are not restored": (
        "0.33.0",
        [(V1_RUNNER, r"bt\.block_table\.cpu\.copy_\(saved_cpu\)", "")],
    ),
    "V1: nothing is restored on an exception": (
        "0.33.0",
        [(V1_RUNNER, r"( +)finally:(\n +for bt,)", ON_SUCCESS_ONLY)],
    ),
}


def random_case(seed: int) -> RunnerCase:
    draw = random.Random(seed)
    groups, drafter = MODELS[seed % len(MODELS)]
    length = draw.choice([32, 37, 48])

    def config(num_blocks: int) -> Config:
        return Config(length, groups, NodeConfig(num_blocks, **options), drafter=drafter)

    options = {
        "token_budget": draw.choice([20, 24, 40]),
        "max_requests": draw.randint(2, 3),
        "prefix_cache": True,
        "chunked_prefill": True,
        "priority": draw.random() < 0.3,
        "async_steps": draw.randint(0, 1),
        "num_drafts": draw.randint(2, 3) if drafter else 0,
        "admit_whole_prompt": draw.random() < 0.5,
    }
    events: list[Event] = []
    for name in "abc":
        prompt = text(draw.choice([3, 13, 15, 16, 17, 19, 27, 30]), skip=draw.choice([0, 0, 50]))
        events.append(Arrive(name, prompt, draw.randint(1, 9), priority=draw.randint(0, 1)))
        events.append(Tick(draw.randint(1, 2)))
    if draw.random() < 0.3:
        events.append(Abort(draw.choice("abc")))
    pool = Layout(config(1), "main").min_blocks + draw.randint(0, 1)
    name = f"{seed} ({groups[-1].kind}, {drafter or 'no drafter'})"
    return RunnerCase(name, Scenario(config(pool), tuple(events)))


def compare_random(release: str, seeds: range) -> bool:
    checks = []
    for first in seeds[:: len(MODELS)]:  # In batches, each well inside the time limit.
        batch = range(first, min(first + len(MODELS), seeds.stop))
        checks += check_slots(find_tree(release, print), [random_case(seed) for seed in batch])
    totals: Counter[str] = Counter()
    for check in checks:
        is_known = "multi-module" in check.name and CUT_DRAFTS_SHOW_AS in check.detail
        totals["like the known defect" if is_known else check.result] += 1
        totals.update({key: check.fields.get(key, 0) for key in ("steps", "slots", "states")})
        totals.update(check.fields.get("situations", {}))
        if check.result != "agrees":
            print(f"{check.name}: {check.result}. {check.detail}")
    print(", ".join(f"{name} {count}" for name, count in totals.items()))
    return totals["agrees"] + totals["like the known defect"] == len(checks)


def plant_faults() -> bool:
    eagle = [case for case in CASES if case.name == "eagle, async"]
    trials = [("V1 and V2, as released", "0.33.0", [], check_warm_up)]
    trials += [(name, *fault, check_warm_up) for name, fault in WARM_UP_FAULTS.items()]
    trials += [
        (name, "0.35.0", edit, lambda tree: check_slots(tree, eagle))
        for name, edit in SLOT_FAULTS.items()
    ]
    as_expected = True
    for name, release, edit, check in trials:
        with tempfile.TemporaryDirectory() as folder:
            checks = check(Tree(name, edited_copy(find_tree(release).root, edit, Path(folder))))
        results = [each.result for each in checks]
        as_expected &= "differs" in results if edit else set(results) == {"agrees"}
        first = next((each.detail for each in checks if each.result != "agrees"), "")
        print(f"{name}: {' '.join(results)}. {first}", flush=True)
    return as_expected


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["random", "faults"])
    parser.add_argument("--cases", type=int, default=22)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--vllm", default="0.35.0")
    given = parser.parse_args()
    if given.what == "faults":
        sys.exit(not plant_faults())
    sys.exit(not compare_random(given.vllm, range(given.seed, given.seed + given.cases)))
