"""One translator for each connector, from its scheduler-side metadata to spec transfers."""

import importlib
from functools import cache

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.spec.config import ConnectorKind

NEEDED_BY = ()
_TRANSLATORS: dict[ConnectorKind, str] = {
    "simulated": "simulated.Simulated",
    "nixl-pull": "nixl.NixlPull",
    "nixl-push": "nixl.NixlPush",
    "mooncake": "mooncake.Mooncake",
    "offloading": "offloading.Offloading",
    "mooncake-store": "mooncake_store.MooncakeStore",
    "hisparse": "hisparse.HiSparse",
}


@cache
def translator_for(kind: ConnectorKind) -> type[Translator]:
    """Imported on first use, so that one which has lost track of vLLM spoils no other."""
    module, _, name = _TRANSLATORS[kind].partition(".")
    translator: type[Translator] = getattr(importlib.import_module(f"{__name__}.{module}"), name)
    return translator
