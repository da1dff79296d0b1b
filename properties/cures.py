"""Recognises a listed defect by its patch: a failure that the patch cures is that defect.

This runs next to the code under test.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from pagedcheck.adapters.trees.patches import DoesNotApply, Patch, patched
from pagedcheck.adapters.trees.patching import applied
from pagedcheck.properties.isolation import HANG
from pagedcheck.properties.runner import Runner
from pagedcheck.simulator.world import Outcome
from pagedcheck.spec.errors import REFUSES, Unsupported
from pagedcheck.spec.finding import Finding, Symptom
from pagedcheck.spec.scenario import Scenario

Broken = Mapping[Scenario, set[str]]
"""The invariants that each scenario breaks."""


class Remedy(NamedTuple):
    defect: str
    patch: Patch
    symptoms: frozenset[Symptom]
    """Those of its traces."""


def that_apply(root: Path, remedies: Iterable[Remedy]) -> list[Remedy]:
    kept: list[Remedy] = []
    for remedy in remedies:
        files = {edit.file for edit in remedy.patch.edits}
        beside = [r.patch for r in kept if any(edit.file in files for edit in r.patch.edits)]
        try:
            patched(root, [remedy.patch, *beside])
        except DoesNotApply:
            continue
        kept.append(remedy)
    return kept


def recognise(runner: Runner, finding: Finding, remedies: Sequence[Remedy]) -> Finding:
    """For a shrunk finding."""
    defect = defect_behind(runner, finding, remedies, any_symptom=True)
    return replace(finding, status="known", defect=defect) if defect else finding


def defect_behind(
    runner: Runner, finding: Finding, remedies: Sequence[Remedy], any_symptom: bool
) -> str | None:
    """A patch may also steer a long history past another bug. So only of a shrunk one is
    `any_symptom` safe, which tries the patches of defects whose traces show something else.
    """
    scenario, symptom = finding.scenario, finding.violation.symptom

    def cures(some: Sequence[Remedy]) -> bool:
        return is_cured(runner, scenario, symptom[0], broken, [each.patch for each in some])

    alike = [each for each in remedies if symptom in each.symptoms]
    tried = [*alike, *(each for each in remedies if any_symptom and each not in alike)]
    # This also imports all that the scenario needs, and only what is imported gets patched.
    unpatched = runner.violations(scenario) if tried else []
    if not any(each.symptom == symptom for each in unpatched):
        return None
    broken = {each.invariant for each in unpatched}
    if found := next((each for each in alike if cures([each])), None):
        return found.defect
    if not cures(tried):
        return None
    return tried[bisect_left(range(1, len(tried)), True, key=lambda n: cures(tried[:n]))].defect


def is_cured(
    runner: Runner, scenario: Scenario, invariant: str, broken: set[str], patches: list[Patch]
) -> bool:
    return invariant not in left_broken(runner, {scenario: broken}, patches)[scenario]


def left_broken(runner: Runner, broken: Broken, patches: Sequence[Patch]) -> Broken:
    """What the patches do not cure."""
    try:
        with _patching(runner, tuple(patches)):
            return {each: _left(names, runner.play(each)) for each, names in broken.items()}
    except DoesNotApply:
        return broken


def _left(broken: set[str], outcome: Outcome | Unsupported) -> set[str]:
    """vLLM's refusal of the configuration is a cure too. To end the episode sooner in any other way
    is none: by a crash, a hang, or a change that the adapter can't follow.
    """
    if isinstance(outcome, Unsupported):
        return set() if str(outcome).startswith(REFUSES) else broken
    after = {each.invariant for each in outcome.violations}
    ends_sooner = any(name.startswith("crash.") or name == HANG for name in after - broken)
    return broken if ends_sooner else broken & after


@contextmanager
def _patching(runner: Runner, patches: tuple[Patch, ...]) -> Iterator[None]:
    assert runner.target.tree is not None
    root = runner.target.tree.root
    runner.backend.forget_configurations()
    try:
        with applied(root, _texts(root, patches)):
            yield
    finally:
        runner.backend.forget_configurations()


_texts = lru_cache(maxsize=32)(patched)
"""A search tries ever new sets of patches, and each takes megabytes."""
