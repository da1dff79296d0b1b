"""A vLLM tree as something that the simulator can run."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import lru_cache, partial
from typing import Any, get_args

from msgspec.structs import replace
from vllm.v1.core.sched.interface import SchedulerInterface

from pagedcheck.adapters.connectors import translator_for
from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.drift.errors import at_start_up
from pagedcheck.adapters.hardware import libraries
from pagedcheck.adapters.planner import configs, layers, new_options, pins, runner_order, start_up
from pagedcheck.adapters.planner.pinned_fields import known_to_vllm
from pagedcheck.adapters.scheduler import state_changes, step_fields
from pagedcheck.adapters.scheduler.engine import VllmEngine
from pagedcheck.adapters.trees.plugins import Plugins, resolve
from pagedcheck.reference.worker.runner import NO_WARM_UP
from pagedcheck.spec.config import CacheGroup, Config, ConnectorKind, NodeConfig, NodeName
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.errors import CouldNotCheck, Unsupported, UsageError
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.log import EpisodeLog
from pagedcheck.spec.protocols.engine import Engine
from pagedcheck.spec.protocols.hardware import Hardware, Network
from pagedcheck.spec.protocols.state_changes import StateChange
from pagedcheck.spec.protocols.transfers import Connector
from pagedcheck.spec.protocols.worker import Host, Worker
from pagedcheck.spec.timers import timers_paused

PLAINEST = Config(8, (CacheGroup("full", 4),), NodeConfig(8, 16, 1))


class VllmBackend:
    def __init__(self, lost: Mapping[str, str] = {}, device: str = "cpu") -> None:
        """`lost` has the features that need a name which the tree has lost."""
        self.lacks = {
            **layers.LACKS,
            "warm-up": NO_WARM_UP,
            **step_fields.reasons(),
            **runner_order.lost_features(vocabulary.current()),
            **lost,
        }
        self.device = device
        self.switch_device_off: Callable[[], None] = lambda: None
        self.scheduler_cls: type | None = None
        self.custom_connector: type[NoConnector] | None = None
        self.pinned: dict[str, Any] = {}
        self.setup = lru_cache(maxsize=64)(self._setup)
        libraries.install()
        configs.prepare()
        start_up.prepare()
        try:
            self.build(Layout(PLAINEST, "main"), None)
        except Unsupported as refusal:
            raise CouldNotCheck(f"The plainest model does not start. {refusal}.") from refusal
        # The slow lazy imports, done now so that forked workers share them.
        for drafter in get_args(Drafter):
            config = replace(PLAINEST, drafter=drafter, main=replace(PLAINEST.main, num_drafts=1))
            with suppress(Unsupported):
                self.build(Layout(config, "main"), None)
        for kind in get_args(ConnectorKind):
            with suppress(Exception):  # An episode that needs it will say what is wrong.
                translator_for(kind).connector_class()

    def use(self, plugins: Plugins, is_base: bool) -> None:
        """The base of a gate runs without a pinned field that only its head has."""
        if plugins.scheduler_cls:
            self.scheduler_cls = found = resolve(plugins.scheduler_cls)
            if not (isinstance(found, type) and issubclass(found, SchedulerInterface)):
                raise UsageError(f"{plugins.scheduler_cls!r} is not a vLLM scheduler class.")
            self.lacks["scheduler-classes"] = "--scheduler-cls takes their place"
        if plugins.connector:
            from pagedcheck.adapters.connectors.custom import custom_translator

            self.custom_connector = custom_translator(plugins.connector, plugins.translator)
        self.pinned = known_to_vllm(pins.parse(plugins.settings).for_vllm, strict=not is_base)
        self.forget_configurations()

    def hardware(self, config: Config, network: Network, log: EpisodeLog) -> Hardware:
        if reason := self.lacks.get("connector-workers"):
            raise Unsupported(reason)
        from pagedcheck.adapters.connectors.workers import seams

        self.switch_device_off()
        if config.runner:
            self._runner().switch_device_on(config, self.device)
        return seams.start_machine(config, network, log)

    def build(self, layout: Layout, connector: Connector | None) -> VllmEngine:
        config = layout.config
        # vLLM sees to these in the model's own config, which the stand-in lacks.
        if layout.encoder_len and config.connector:
            raise Unsupported("vLLM refuses connectors for encoder-decoder models")
        if layout.encoder_len and config.drafter not in (None, "ngram", "suffix"):
            raise Unsupported("vLLM has no drafter with weights for encoder-decoder models")
        try:
            if config.has_real_workers:
                return self._with_real_workers(layout)
            if config.runner:
                return self._whole_engine(layout)
            self.switch_device_off()
            return VllmEngine(self.setup(config, layout.name), self._translator(config), connector)
        except Unsupported:
            raise
        except Exception as error:
            raise at_start_up(error) from error

    def _with_real_workers(self, layout: Layout) -> VllmEngine:
        """Nothing is kept for the next episode, since the start-up builds the connectors."""
        from pagedcheck.adapters.connectors.workers import options, ranks, seams

        seams.start_engine_process(layout.name)
        halves, pinned = options.BothHalves, self._pinned(layout.config)
        if layout.config.runner:
            return self._runner().start(layout, halves, self.scheduler_cls, pinned, self.device)
        transfer = halves.transfer_config(layout)
        vllm_config = configs.vllm_config(layout, transfer, self.scheduler_cls, pinned)
        setup = start_up.start_up(layout, vllm_config, partial(ranks.Ranks, layout))
        return VllmEngine(setup, halves, None)

    def _whole_engine(self, layout: Layout) -> VllmEngine:
        runner, pinned = self._runner(), self._pinned(layout.config)
        runner.switch_device_on(layout.config, self.device)
        return runner.start(layout, NoConnector, self.scheduler_cls, pinned, self.device)

    def _runner(self) -> Any:
        if "runner" in self.lacks:
            raise Unsupported(self.lacks["runner"])
        with timers_paused():  # The model runner takes seconds to import.
            from pagedcheck.adapters.engine import start

        self.switch_device_off = start.switch_device_off
        return start

    def _pinned(self, config: Config) -> dict[str, Any]:
        drawn = pins.parse(new_options.for_vllm(config.settings)).for_vllm
        return pins.merged(drawn, self.pinned)

    def _translator(self, config: Config) -> type[NoConnector]:
        if config.connector is None:
            return NoConnector
        if config.connector.kind == "simulated" and self.custom_connector:
            return self.custom_connector
        return translator_for(config.connector.kind)

    def _setup(self, config: Config, name: NodeName) -> start_up.Setup:
        layout, translator = Layout(config, name), self._translator(config)
        transfer = translator.transfer_config(layout)
        vllm_config = configs.vllm_config(
            layout, transfer, self.scheduler_cls, self._pinned(config)
        )
        return start_up.start_up(layout, vllm_config)

    def forget_configurations(self) -> None:
        self.setup.cache_clear()

    def unknown_options(self) -> Mapping[str, tuple[str, ...]]:
        return new_options.unknown_options()

    def watching(self, tell: Callable[[StateChange], None]) -> AbstractContextManager[None]:
        return state_changes.watching(tell)

    def worker(self, engine: Engine, host: Host) -> Worker:
        assert isinstance(engine, VllmEngine)
        return engine.worker(host)
