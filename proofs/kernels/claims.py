"""The four claims that are made of each integer kernel, each as a list of proof goals."""

from collections.abc import Callable, Iterator

import z3

from pagedcheck.proofs.kernels.launch import ExpectedStores, Term, within
from pagedcheck.proofs.kernels.semantics import Access, Execution, Goal


def _no_overflow(run: Execution, _: ExpectedStores) -> Iterator[Goal]:
    """No result leaves its type, in any lane, and nothing is divided by zero."""
    yield from run.goals


def _in_bounds(run: Execution, _: ExpectedStores) -> Iterator[Goal]:
    """Each load and store that is not masked lies inside its tensor."""
    for verb, accesses in (("loads", run.loads), ("stores", run.stores)):
        for place, active, (tensor, offset, which), _value in accesses:
            inside = tensor.contains(which, offset)
            yield Goal(place, active, inside, f"It {verb} outside {tensor.name}")


def _follows_rule(run: Execution, output: ExpectedStores) -> Iterator[Goal]:
    """Each store is to an element that the rule gives this program, and of the rule's value."""
    for store in run.stores:
        index = store.pointer.offset - output.row.offset
        is_its_own = z3.And(_in_output(store, output), within(index, output.first, output.end))
        yield Goal(store.place, store.active, is_its_own, "It stores where it should not")
        is_right = store.value == output.value(index)
        yield Goal(store.place, store.active, is_right, "It stores a wrong value")


def _writes_all(run: Execution, output: ExpectedStores) -> Iterator[Goal]:
    """Each element that the rule gives this program is stored."""
    element = z3.Int("element")
    output.value(element)  # So that a counterexample meets the assumptions on what this reads.
    target = output.row.offset + element
    hits = [z3.And(s.active, _in_output(s, output), s.pointer.offset == target) for s in run.stores]
    tiles, allowed = list(run.iterations), run.in_tile
    if (axis := output.shared_along) is not None:
        tiles.append(run.launch.program[axis])
        allowed = z3.And(allowed, within(tiles[-1], 0, run.launch.grid[axis]))
    stored = z3.And(allowed, z3.Or(*hits, False))
    # Z3 is poor at finding a witness, so it is also offered the lane and tile that are usual.
    ahead = element - output.first
    usual = [(run.lane, ahead % run.width), *((tile, ahead / run.width) for tile in tiles)]
    claim = z3.Or(z3.substitute(stored, *usual), z3.Exists([run.lane, *tiles], stored))
    yield Goal("", within(element, output.first, output.end), claim, "An element is never stored")


def _in_output(store: Access, output: ExpectedStores) -> Term:
    pointer, row = store.pointer, output.row
    return z3.And(pointer.tensor is row.tensor, pointer.which == row.which)


CLAIMS: dict[str, Callable[[Execution, ExpectedStores], Iterator[Goal]]] = {
    "no-overflow": _no_overflow,
    "in-bounds": _in_bounds,
    "follows-rule": _follows_rule,
    "writes-all": _writes_all,
}
