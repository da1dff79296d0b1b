"""Which connector an episode gets, and whether its worker half is its own or our model."""

from msgspec.structs import replace

from pagedcheck.adapters.connectors import translator_for
from pagedcheck.adapters.connectors.base import NoConnector
from pagedcheck.adapters.drift.errors import PLUGIN_PACKAGES
from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.spec.config import Config, NodeName

NEEDED_BY = ()


class Connectors:
    """vLLM's own, and the simulated one."""

    def as_run(self, config: Config) -> Config:
        return config

    def halves(self, config: Config) -> type[NoConnector]:
        """The class that configures the connector, and stands between it and the simulator."""
        if config.connector is None:
            return NoConnector
        if not config.connector.real_workers:
            return translator_for(config.connector.kind)
        from pagedcheck.adapters.connectors.workers.options import BothHalves

        return BothHalves


class WithUserConnector(Connectors):
    """It takes the simulated connector's place, or with `--prefill-connector` that of each pair."""

    def __init__(self, plugins: Plugins) -> None:
        from pagedcheck.adapters.connectors.custom import custom_translator
        from pagedcheck.adapters.connectors.given import GivenConnector

        assert plugins.connector is not None
        main = GivenConnector(plugins.connector)
        self.given: dict[NodeName, GivenConnector] = {"main": main}
        if plugins.prefill_connector:
            self.given["prefill"] = GivenConnector(plugins.prefill_connector, "--prefill-connector")
        PLUGIN_PACKAGES.update(g.cls.__module__.partition(".")[0] for g in self.given.values())
        self.modelled = custom_translator(main, plugins.translator)
        self.is_translated = plugins.translator is not None
        self.runs_its_worker = main.has_worker_half and not self.is_translated
        self.given_fields = {} if plugins.translator else main.fields
        """A role or a failure policy among these overrides the one that was drawn."""

    def _is_replaced(self, config: Config) -> bool:
        if config.connector is None:
            return False
        if "prefill" in self.given:
            return config.prefill is not None
        return config.connector.kind == "simulated"

    def as_run(self, config: Config) -> Config:
        if not self._is_replaced(config):
            return config
        if self.runs_its_worker:
            from pagedcheck.adapters.connectors.workers.plugin import with_its_worker

            config = with_its_worker(config)
        connector = config.connector
        assert connector is not None
        if policy := self.given_fields.get("kv_load_failure_policy"):
            connector = replace(connector, recompute_failures=policy == "recompute")
        role = self.given_fields.get("kv_role", connector.role)
        return replace(config, connector=replace(connector, role=role))

    def halves(self, config: Config) -> type[NoConnector]:
        if not self._is_replaced(config):
            return super().halves(config)
        if not self.runs_its_worker:
            return self.modelled
        from pagedcheck.adapters.connectors.workers.plugin import halves_of

        return halves_of(self.given)
