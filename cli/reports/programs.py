"""A scenario as a program to paste."""

import pprint

from pagedcheck.properties.target import Target
from pagedcheck.spec.config import plain
from pagedcheck.spec.scenario import Scenario


def program_for(scenario: Scenario, target: Target) -> str:
    """It raises `AssertionError` where the invariant breaks. All text in it is in literals."""
    plugins = {name: value for name, value in target.plugins._asdict().items() if value}
    options = {"vllm": target.tree_argument, "mutant": target.mutant, **plugins}
    config = pprint.pformat(plain(scenario.config), width=88, sort_dicts=False, compact=True)
    lines = ["from pagedcheck import start_episode", ""]
    lines.append("config = " + config.replace("\n", "\n" + " " * len("config = ")))
    lines.append(
        f"episode = start_episode(config{_keywords({k: v for k, v in options.items() if v})})"
    )
    for fields in map(plain, scenario.events):
        lines.append(f"episode.apply({fields.pop('event')!a}{_keywords(fields)})")
    return "\n".join([*lines, "episode.finish()"])


def _keywords(fields: dict[str, object]) -> str:
    return "".join(f", {name}={value!a}" for name, value in fields.items())
