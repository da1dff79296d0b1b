"""A vLLM tree as something that the simulator can run."""

from contextlib import suppress
from types import MappingProxyType
from typing import get_args

from pagedcheck.adapters import configs, models
from pagedcheck.adapters.connectors import TRANSLATORS
from pagedcheck.adapters.engine import VllmEngine
from pagedcheck.adapters.releases import Tree
from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.engine import Engine, WarmUpGuard
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.transfers import Connector

_PLAINEST = Config(8, (CacheGroup("full", 4),), NodeConfig(4, 8, 1))


class VllmBackend:
    lacks = MappingProxyType(
        {
            "cross-attention": "vLLM refuses connectors for encoder-decoder models",
            "warm-up": "vLLM's warm-up lies in its model runner, which is not run",
        }
    )

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        configs.prepare()
        # If even this is refused, the adapter has lost track of the tree.
        self.build(Layout(_PLAINEST, "main"), None)

    def preload(self) -> None:
        """Do the slow lazy imports now, so that forked workers share them."""
        for drafter in get_args(Drafter):
            with suppress(Unsupported):
                models.speculative_config(drafter, 1, 1, models.model_config(drafter, 8))
        for translator in TRANSLATORS.values():
            with suppress(Unsupported):
                translator.connector_class()

    def build(self, layout: Layout, connector: Connector | None) -> Engine:
        if layout.config.has_group("cross-attention"):
            raise Unsupported(self.lacks["cross-attention"])
        return VllmEngine(layout, configs.setup(layout.config, layout.name), connector)

    def warm_up_guard(self, form: str) -> WarmUpGuard:
        raise Unsupported(self.lacks["warm-up"])
