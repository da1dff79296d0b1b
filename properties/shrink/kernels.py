"""Shrinks a kernel case. Cases are plain data, so one set of moves serves them all."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from pagedcheck.properties.shrink.scenarios import shrink
from pagedcheck.spec.config import Data, defaults
from pagedcheck.spec.kernel_cases import AnyCase, Serving
from pagedcheck.spec.scenario import Scenario

TRIES = 200
SERVING_TRIES = 60
"""A try is a whole scenario."""


def shrink_case(case: AnyCase, still_fails: Callable[[AnyCase], bool]) -> None:
    """Greedy descent. The smallest case is the last for which `still_fails` said yes."""
    if isinstance(case, Serving):
        _shrink_serving(case, still_fails)
    else:
        _descend(case, still_fails)


def _descend(case: AnyCase, still_fails: Callable[[AnyCase], bool]) -> None:
    tried, skip = {case}, 0
    while True:
        # After a success, go on from the same place instead of retrying what just failed.
        candidates = list(enumerate(_smaller(case)))
        for position, candidate in candidates[skip:] + candidates[:skip]:
            if len(tried) <= TRIES and candidate not in tried and _is_legal(candidate):
                tried.add(candidate)
                if still_fails(candidate):
                    case, skip = candidate, position
                    break
        else:
            return


def _is_legal(case: AnyCase) -> bool:
    try:
        # Field limits are checked on conversion only.
        msgspec.convert(msgspec.to_builtins(case), type(case))
    except msgspec.ValidationError:
        return False
    return case.problem is None


def _smaller(value: Any) -> Iterator[Any]:
    if isinstance(value, Data):
        for name, default in defaults(type(value)).items():
            if (field := getattr(value, name)) != default:
                simplest = [] if default is msgspec.NODEFAULT else [default]
                for simpler in (*simplest, *_smaller(field)):
                    yield replace(value, **{name: simpler})
    elif isinstance(value, tuple) and len(value) <= 16:
        for i in range(len(value)):
            yield value[:i] + value[i + 1 :]
        for i, item in enumerate(value):
            yield from ((*value[:i], simpler, *value[i + 1 :]) for simpler in _smaller(item))
    elif type(value) is int:
        yield from sorted({n for n in (0, 1, 2, 3, value // 2, value - 1) if 0 <= n < value})


def _shrink_serving(case: Serving, still_fails: Callable[[AnyCase], bool]) -> None:
    def fails_with(scenario: Scenario) -> bool:
        candidate = replace(case, config=scenario.config, events=scenario.events)
        return candidate.problem is None and still_fails(candidate)

    def fewest_steps() -> Serving:
        shorter = (replace(case, steps=steps) for steps in range(1, case.steps))
        return next(filter(still_fails, shorter), case)

    case = fewest_steps()
    small = shrink(case.scenario, fails_with, SERVING_TRIES)
    case = replace(case, config=small.config, events=small.events)
    fewest_steps()
