"""One translator for each connector, from its scheduler-side metadata to spec transfers."""

from pagedcheck.adapters.connectors.base import Translator
from pagedcheck.adapters.connectors.hisparse import HiSparse
from pagedcheck.adapters.connectors.mooncake import Mooncake
from pagedcheck.adapters.connectors.mooncake_store import MooncakeStore
from pagedcheck.adapters.connectors.nixl import NixlPull, NixlPush
from pagedcheck.adapters.connectors.offloading import Offloading
from pagedcheck.adapters.connectors.simulated import Simulated
from pagedcheck.spec.config import ConnectorKind

TRANSLATORS: dict[ConnectorKind, type[Translator]] = {
    "simulated": Simulated,
    "nixl-pull": NixlPull,
    "nixl-push": NixlPush,
    "mooncake": Mooncake,
    "offloading": Offloading,
    "mooncake-store": MooncakeStore,
    "hisparse": HiSparse,
}
