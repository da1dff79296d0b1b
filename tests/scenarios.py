"""Small builders for hand-made scenarios."""

from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.scenario import Arrive, Scenario, text_token

FULL = (CacheGroup("full", 4),)


def text(length):
    return tuple(map(text_token, range(length)))


def arrive(name, length, **options):
    return Arrive(name, text(length), **options)


def node(**options):
    return NodeConfig(**{"num_blocks": 32, "token_budget": 40, "max_requests": 4} | options)


def scenario(*events, main=None, groups=FULL, **options):
    return Scenario(Config(32, groups, main or node(), **options), events)
