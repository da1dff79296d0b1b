"""A vLLM tree as something that the simulator can run."""

from contextlib import suppress
from types import MappingProxyType
from typing import get_args

from vllm.v1.core.sched.interface import SchedulerInterface

from pagedcheck.adapters import cache_groups, configs, models
from pagedcheck.adapters.connectors import TRANSLATORS
from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.adapters.connectors.custom import custom_translator
from pagedcheck.adapters.engine import VllmEngine
from pagedcheck.adapters.plugins import Plugins, resolve
from pagedcheck.spec.config import CacheGroup, Config, NodeConfig
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.engine import WarmUpGuard
from pagedcheck.spec.errors import Unsupported, UsageError
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.transfers import Connector

_PLAINEST = Config(8, (CacheGroup("full", 4),), NodeConfig(4, 8, 1))


class VllmBackend:
    lacks = MappingProxyType(
        {
            **cache_groups.LACKS,
            "warm-up": "vLLM's warm-up lies in its model runner, which is not run",
        }
    )

    def __init__(self) -> None:
        self.translators = dict(TRANSLATORS)
        self.scheduler_cls: type | None = None
        configs.prepare()
        # If even this is refused, the adapter has lost track of the tree.
        self.build(Layout(_PLAINEST, "main"), None)
        # The slow lazy imports, done now so that forked workers share them.
        for drafter in get_args(Drafter):
            with suppress(Unsupported):
                models.speculative_config(drafter, 1, 1, models.model_config(drafter, 8))
        for kind, translator in TRANSLATORS.items():
            if kind in self.lacks:
                continue
            with suppress(Unsupported):
                translator.connector_class()

    def use(self, plugins: Plugins) -> None:
        if plugins.scheduler_cls:
            self.scheduler_cls = found = resolve(plugins.scheduler_cls)
            if not (isinstance(found, type) and issubclass(found, SchedulerInterface)):
                raise UsageError(f"{plugins.scheduler_cls!r} is not a vLLM scheduler class.")
        if plugins.connector:
            self.translators["simulated"] = custom_translator(plugins.connector, plugins.translator)

    def build(self, layout: Layout, connector: Connector | None) -> VllmEngine:
        config = layout.config
        if layout.encoder_len and config.connector:
            raise Unsupported("vLLM refuses connectors for encoder-decoder models")
        if layout.encoder_len and config.drafter not in (None, "ngram", "suffix"):
            raise Unsupported("vLLM has no drafter with weights for encoder-decoder models")
        if layout.encoder_len and layout.node.chunked_prefill:
            raise Unsupported("vLLM does not chunk the prompts of encoder-decoder models")
        translator = self.translators[config.connector.kind] if config.connector else NoConnector
        setup = configs.setup(config, layout.name, translator, self.scheduler_cls)
        return VllmEngine(layout, setup, translator, connector)

    def forget_configurations(self) -> None:
        configs.setup.cache_clear()

    def warm_up_guard(self, form: str) -> WarmUpGuard:
        raise Unsupported(self.lacks["warm-up"])
