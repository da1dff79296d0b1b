"""Checks on vLLM's whole engine, which runs on a CPU with a tiny random model."""

from collections.abc import Sequence

from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.kernels.runner.process import call_in_process
from pagedcheck.kernels.runner.scenarios import CASES, RunnerCase
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.errors import CouldNotCheck


def check_slots(tree: Tree, cases: Sequence[RunnerCase] = CASES) -> list[Checked]:
    """For each case: does the real runner write the slots that the simulated worker writes?"""
    return _checks(tree, "runner slots", "slots:check", cases)


def check_warm_up(tree: Tree) -> list[Checked]:
    """For each model runner of the tree: does a warm-up between steps leave live KV alone?"""
    checks = _checks(tree, "warm-up", "warm_up:check", False)
    # vLLM settles on a model runner once in a process.
    if (tree.root / "vllm/v1/worker/gpu_model_runner.py").is_file():
        checks += _checks(tree, "warm-up, V1 runner", "warm_up:check", True)
    return checks


def _checks(tree: Tree, name: str, function: str, argument: object) -> list[Checked]:
    try:
        return list(call_in_process(tree, "cpu", f"{__name__}.{function}", argument))
    except CouldNotCheck as error:
        return [Checked(name, "not-checked", str(error))]
