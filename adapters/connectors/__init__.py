"""One translator for each connector, from its scheduler-side metadata to spec transfers."""

import pkgutil
from functools import cache

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.spec.config import ConnectorKind

NEEDED_BY = ()
_TRANSLATORS: dict[ConnectorKind, str] = {
    "simulated": "simulated:Simulated",
    "nixl-pull": "nixl:NixlPull",
    "nixl-push": "nixl:NixlPush",
    "mooncake": "mooncake:Mooncake",
    "offloading": "offloading:Offloading",
    "mooncake-store": "mooncake_store:MooncakeStore",
    "hisparse": "hisparse:HiSparse",
}


@cache
def translator_for(kind: ConnectorKind) -> type[Translator]:
    """Imported on first use, so that one which has lost track of vLLM spoils no other."""
    translator: type[Translator] = pkgutil.resolve_name(f"{__name__}.{_TRANSLATORS[kind]}")
    return translator
