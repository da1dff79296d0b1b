"""The reference as something that the simulator can run."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import wraps
from typing import NoReturn, ParamSpec, TypeVar

from pagedcheck.reference.engine import ReferenceEngine
from pagedcheck.reference.limits import beyond_the_reference
from pagedcheck.reference.scripted import ReferenceManager, ScriptedEngine
from pagedcheck.reference.warm_up import save_and_restore, write_to_null_block
from pagedcheck.reference.worker.runner import ReferenceWorker
from pagedcheck.spec.config import Config
from pagedcheck.spec.drafters import lookahead
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.engine import Engine, EngineCrash, WarmUpGuard
from pagedcheck.spec.protocols.transfers import Connector
from pagedcheck.spec.protocols.worker import Host, Worker

P = ParamSpec("P")
T = TypeVar("T")

GUARDS: Mapping[str, WarmUpGuard] = {
    "save-restore": save_and_restore,
    "null-block": write_to_null_block,
}
_FEATURES = """
    prefix-cache chunked-prefill priority async pipeline spec pd connector load-failure offloading
    sliding-window chunked-local mamba partial-hits cross-attention multimodal lora kv-events
    cache-reset warm-up streaming pooling pause admission
"""
FEATURES_RUN = tuple(_FEATURES.split())
LACKS = {
    name: "it has no rule of its own to state, so only vLLM runs it"
    for name in FEATURES
    if name not in FEATURES_RUN
}


@dataclass(frozen=True)
class ReferenceBackend:
    engine_type: type[ReferenceEngine] = ReferenceEngine
    guards: Mapping[str, WarmUpGuard] = field(default_factory=lambda: GUARDS)
    lacks: Mapping[str, str] = field(default_factory=lambda: LACKS)

    def as_run(self, config: Config) -> Config:
        return config

    def hardware(self, *_: object) -> NoReturn:
        raise Unsupported("the reference has no connector with a worker half of its own")

    def build(self, layout: Layout, connector: Connector | None) -> Engine:
        config = layout.config
        if reason := beyond_the_reference(layout):
            raise Unsupported(f"the reference {reason}")
        drafts = [node.num_drafts for node in config.nodes.values() if node.num_drafts]
        if len({lookahead(config.drafter, count).depth for count in drafts}) > 1:
            self.refuse_unequal_peers()
        inner = self.engine_type(layout, connector)
        engine: Engine = (
            ScriptedEngine(inner, ReferenceManager(inner)) if config.scripted else inner
        )
        for call in ("add", "speak", "abort", "schedule", "update", "propose", "reset_cache"):
            setattr(engine, call, _blame_engine(call, getattr(engine, call)))
        return engine

    def unknown_options(self) -> Mapping[str, tuple[str, ...]]:
        return {}

    def watching(self, tell: object) -> AbstractContextManager[None]:
        return nullcontext()

    def refuse_unequal_peers(self) -> None:
        raise Unsupported("the reference refuses P/D peers whose hash lookahead differs")

    def forget_configurations(self) -> None:
        """It keeps none."""

    def worker(self, engine: Engine, host: Host) -> Worker:
        return ReferenceWorker(engine, host, self.guards)


def _blame_engine(call: str, method: Callable[P, T]) -> Callable[P, T]:
    @wraps(method)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return method(*args, **kwargs)
        except (Unsupported, MemoryError):
            raise
        except Exception as error:
            raise EngineCrash(call, error) from error

    return guarded
