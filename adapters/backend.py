"""A vLLM tree as something that the simulator can run."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, closing, suppress
from functools import lru_cache, partial
from types import ModuleType
from typing import Any, cast, get_args

from msgspec.structs import replace
from vllm.v1.core.sched.interface import SchedulerInterface

from pagedcheck.adapters.connectors import translator_for
from pagedcheck.adapters.connectors.choice import Connectors, WithUserConnector
from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.drift.errors import at_start_up
from pagedcheck.adapters.hardware import libraries
from pagedcheck.adapters.planner import configs, layers, new_options, pins, runner_order, start_up
from pagedcheck.adapters.planner.pinned_fields import known_to_vllm
from pagedcheck.adapters.plugin_setup import PluginSetup
from pagedcheck.adapters.scheduler import state_changes, step_fields
from pagedcheck.adapters.scheduler.engine import VllmEngine
from pagedcheck.adapters.scheduler.scripted import VllmManager
from pagedcheck.adapters.trees.plugins import Plugins, resolve
from pagedcheck.reference.scripted import ScriptedEngine
from pagedcheck.reference.worker.runner import NO_WARM_UP
from pagedcheck.spec.config import (
    CacheGroup,
    Config,
    ConnectorConfig,
    ConnectorKind,
    NodeConfig,
    NodeName,
)
from pagedcheck.spec.drafters import Drafter
from pagedcheck.spec.errors import CouldNotCheck, Unsupported, UsageError
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.observations.log import EpisodeLog
from pagedcheck.spec.protocols.engine import Engine, Hang
from pagedcheck.spec.protocols.hardware import Hardware
from pagedcheck.spec.protocols.network import Network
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
        """There is nothing to switch off until `_runner` has imported the whole engine."""
        self.scheduler_cls: type | None = None
        self.connectors, self.plugin_setup = Connectors(), PluginSetup()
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
        if plugins.setup:
            set_up = resolve(plugins.setup)
            try:
                set_up(self.plugin_setup)
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
                raise UsageError(f"--setup {plugins.setup} fails with {problem}") from error
        if plugins.scheduler_cls:
            self.scheduler_cls = found = resolve(plugins.scheduler_cls)
            if not (isinstance(found, type) and issubclass(found, SchedulerInterface)):
                raise UsageError(f"{plugins.scheduler_cls!r} is not a vLLM scheduler class.")
            self.lacks["scheduler-classes"] = "--scheduler-cls takes their place"
        self.pinned = known_to_vllm(pins.parse(plugins.settings).for_vllm, strict=not is_base)
        if plugins.connector:
            self._use_connector(WithUserConnector(plugins))
        self.forget_configurations()

    def _use_connector(self, connectors: WithUserConnector) -> None:
        self.connectors, is_pair = connectors, "prefill" in connectors.given
        self.lacks["--prefill-connector" if is_pair else "--connector"] = "no episode used it"
        if is_pair:
            self.lacks["connector"] = "--connector is the decode node's"
        if not connectors.runs_its_worker:
            problem = None if connectors.is_translated else "it does nothing"
        elif problem := self._worker_problem(is_pair):
            connectors.runs_its_worker = False
        if problem and is_pair:
            raise CouldNotCheck(f"A pair needs the connector's worker half, and {problem}.")
        if problem:
            self.lacks["the worker half"] = f"{problem}, so no KV of this connector was checked"

    def _worker_problem(self, is_pair: bool) -> str | None:
        """Why the connector's worker half does not start on the fake hardware, if it doesn't."""
        node = replace(PLAINEST.main, prefix_cache=True)
        connector = ConnectorConfig("simulated")
        config = replace(
            PLAINEST, main=node, prefill=node if is_pair else None, connector=connector
        )
        config, log = self.as_run(config), EpisodeLog()
        try:
            with closing(self.hardware(config, Network(), log)) as hardware, hardware:
                for name in config.nodes:
                    self._with_real_workers(Layout(config, name))
        except (Exception, Hang) as error:
            return f"it can't start here ({log.unread or f'{type(error).__name__}: {error}'})"
        return None

    def as_run(self, config: Config) -> Config:
        return self.connectors.as_run(config)

    def hardware(self, config: Config, network: Network, log: EpisodeLog) -> Hardware:
        if reason := self.lacks.get("connector-workers"):
            raise Unsupported(reason)
        from pagedcheck.adapters.connectors.workers import seams

        self.switch_device_off()
        if config.runner:
            self._runner().switch_device_on(config, self.device)
        return seams.start_machine(config, network, log)

    def build(self, layout: Layout, connector: Connector | None) -> Engine:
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
                self._runner().switch_device_on(config, self.device)
                return self._whole_engine(layout)
            self.switch_device_off()
            setup, halves = self.setup(config, layout.name), self.connectors.halves(config)
            engine = VllmEngine(setup, halves, connector)
            return ScriptedEngine(engine, VllmManager(engine)) if config.scripted else engine
        except Unsupported:
            raise
        except Exception as error:
            raise at_start_up(error) from error

    def _with_real_workers(self, layout: Layout) -> VllmEngine:
        """Nothing is kept for the next episode, since the start-up builds the connectors."""
        from pagedcheck.adapters.connectors.workers import ranks, seams

        seams.start_engine_process(layout.name)
        if layout.config.runner:
            return self._whole_engine(layout)
        setup = start_up.start_up(layout, self._vllm_config(layout), partial(ranks.Ranks, layout))
        return VllmEngine(setup, self.connectors.halves(layout.config), None)

    def _whole_engine(self, layout: Layout) -> VllmEngine:
        halves, make_config = self.connectors.halves(layout.config), self._vllm_config
        return cast(VllmEngine, self._runner().start(layout, halves, make_config, self.device))

    def _runner(self) -> ModuleType:
        if "runner" in self.lacks:
            raise Unsupported(self.lacks["runner"])
        with timers_paused():  # The model runner takes seconds to import.
            from pagedcheck.adapters.engine import start

        self.switch_device_off = start.switch_device_off
        return start

    def _vllm_config(self, layout: Layout, defaults: Mapping[str, Any] = {}) -> Any:
        drawn = pins.parse(new_options.for_vllm(layout.config.settings)).for_vllm
        pinned = pins.merged(defaults, pins.merged(drawn, self.pinned))
        transfer = self.connectors.halves(layout.config).transfer_config(layout)
        built = configs.vllm_config(layout, transfer, self.scheduler_cls, pinned)
        self.plugin_setup._configure(built)
        return built

    def _setup(self, config: Config, name: NodeName) -> start_up.Setup:
        layout = Layout(config, name)
        return start_up.start_up(layout, self._vllm_config(layout))

    def forget_configurations(self) -> None:
        self.setup.cache_clear()

    def unknown_options(self) -> Mapping[str, tuple[str, ...]]:
        return new_options.unknown_options()

    def watching(self, tell: Callable[[StateChange], None]) -> AbstractContextManager[None]:
        return state_changes.watching(tell)

    def worker(self, engine: Engine, host: Host) -> Worker:
        return cast(VllmEngine, engine).worker(host)
