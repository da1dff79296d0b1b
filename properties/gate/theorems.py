"""The theorems about vLLM's functions, for those that a change touches."""

from typing import NamedTuple

from pagedcheck.properties.gate.changes import Change
from pagedcheck.properties.search.proofs import prove_on
from pagedcheck.properties.workers import Workers

EPISODES = 400
"""For the features of each theorem that head refutes."""


class Reproved(NamedTuple):
    remarks: list[tuple[str, str]]
    to_search: list[tuple[str, ...]]


def reprove(base: Workers, head: Workers, change: Change) -> Reproved:
    """A theorem holds a function to today's policy, which may change. So a refutation only says
    where to search.
    """
    sites = (site for file in change.files.values() for site in file.sites)
    changed = {site.function for site in sites}
    proofs = list(prove_on(head, lambda theorem: changed.intersection(theorem.functions)))
    failed = {theorem.name for theorem, proof in proofs if proof.result != "proved"}
    before = prove_on(base, lambda theorem: theorem.name in failed) if failed else ()
    lost = {theorem.name for theorem, proof in before if proof.result == "proved"}
    result = Reproved([], [])
    if proved := [theorem.name for theorem, _ in proofs if theorem.name not in failed]:
        result.remarks.append(("Proved", ", ".join(proved)))
    for theorem, proof in proofs:
        if theorem.name in lost and proof.result == "refuted":
            result.remarks.append(("Refuted", f"{theorem.name}, on head only: {proof.detail}"))
            result.to_search.append(theorem.features or ())
        elif theorem.name in lost:
            result.remarks.append(("Not proved", f"{theorem.name}: {proof.detail}"))
    return result
