"""What `--connector` was given: a class, a registered name, or `--kv-transfer-config`'s JSON."""

import json
from typing import Any

from vllm import config as configs
from vllm.distributed.kv_transfer.kv_connector import factory
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorBase_V1, SupportsHMA

from pagedcheck.adapters.trees.plugins import resolve
from pagedcheck.spec.errors import Unsupported, UsageError
from pagedcheck.spec.layout import Layout

NEEDED_BY = ("connector",)
Fields = dict[str, Any]
MAX_HOST_BYTES = 128 << 10
"""Dozens of our blocks. A server's gigabytes would be allocated anew for each episode."""
SCRATCH = "{scratch}"
"""In any setting, a folder that is empty at the start of each episode."""
_DEFAULTS: dict[str, Fields] = {
    "ExampleConnector": {"shared_storage_path": SCRATCH},
    "OffloadingConnector": {"cpu_bytes_to_use": MAX_HOST_BYTES},
    "SimpleCPUOffloadConnector": {"cpu_bytes_to_use": MAX_HOST_BYTES},
}
_WORKER_HOOKS = ("start_load_kv", "save_kv_layer", "wait_for_save", "get_finished")


class GivenConnector:
    def __init__(self, text: str, option: str = "--connector") -> None:
        self.fields = fields = _parse(text, option)
        self.name = fields["kv_connector"]
        try:
            transfer = configs.KVTransferConfig(**{"kv_role": "kv_both", **fields})
            self.cls = factory.KVConnectorFactory.get_connector_class(transfer)
        except (ValueError, TypeError, ImportError, AttributeError) as error:
            raise UsageError(f"Could not load the connector {self.name!r}: {error}") from error

    @property
    def has_worker_half(self) -> bool:
        """Whether any of its hooks does more than return, or say that it is not implemented."""
        codes = (getattr(getattr(self.cls, name), "__code__", None) for name in _WORKER_HOOKS)
        return any(code is None or set(code.co_names) - {"NotImplementedError"} for code in codes)

    def require_support(self, layout: Layout) -> None:
        if layout.config.is_hybrid and not issubclass(self.cls, SupportsHMA):
            raise Unsupported(f"{self.name} does not support hybrid models")

    def for_episode(self, scratch: str) -> Fields:
        text = json.dumps(_scaled_down(self.fields)).replace(SCRATCH, scratch)
        fields: Fields = json.loads(text)
        return fields


def _parse(text: str, option: str) -> Fields:
    fields: Fields = {"kv_connector": text}
    if text.lstrip().startswith("{"):
        try:
            fields = json.loads(text)
        except ValueError as error:
            raise UsageError(f"{option} is not valid JSON: {error}.") from error
    elif "." in text:
        found = resolve(text)
        if not (isinstance(found, type) and issubclass(found, KVConnectorBase_V1)):
            raise UsageError(f"{text!r} is not a subclass of KVConnectorBase_V1.")
        fields = {"kv_connector": found.__name__, "kv_connector_module_path": found.__module__}
    if "kv_connector" not in fields:
        raise UsageError(f'The JSON of {option} needs a "kv_connector" key.')
    return fields


def _scaled_down(fields: Fields) -> Fields:
    defaults = _DEFAULTS.get(fields.get("kv_connector", ""), {})
    extra = defaults | (fields.get("kv_connector_extra_config") or {})
    for name in extra.keys() & {"cpu_bytes_to_use", "cpu_bytes_to_use_per_rank"}:
        extra[name] = min(int(extra[name]), MAX_HOST_BYTES)
    if "connectors" in extra:
        extra["connectors"] = [_scaled_down(each) for each in extra["connectors"]]
    return {**fields, "kv_connector_extra_config": extra}
