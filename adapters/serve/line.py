"""From the words of one `vllm serve` line to vLLM's config, and its model's cache groups."""

import argparse
import copy
from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from vllm.config import set_current_vllm_config
from vllm.distributed import parallel_state
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.platforms import current_platform
from vllm.usage.usage_lib import UsageContext
from vllm.utils.argparse_utils import FlexibleArgumentParser

from pagedcheck.adapters.compat import first_module
from pagedcheck.adapters.engine.device.process_group import join_process_group
from pagedcheck.spec.errors import UsageError

_PARSERS = "vllm.entrypoints.common.cli_args", "vllm.entrypoints.openai.cli_args"


class _Parser(FlexibleArgumentParser):  # type: ignore[misc]
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"vllm serve: {message}")


class _OnlyShapes(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Some layers name a GPU themselves, which `torch.device("meta")` does not override."""

    def __torch_function__(self, call: Any, _: Any, args: Any = (), named: Any = None) -> Any:
        named = named or {}
        is_on_a_gpu = named.get("device") is not None and str(named["device"]) != "cpu"
        return call(*args, **named | ({"device": "meta"} if is_on_a_gpu else {}))


def parse(words: Sequence[str]) -> tuple[argparse.Namespace, Any]:
    """What vLLM refuses is a `UsageError`, with its own message."""
    cli: Any = first_module(*_PARSERS)
    try:
        arguments = cli.make_arg_parser(_Parser(add_help=False)).parse_args(list(words))
        arguments.model = arguments.model_tag or arguments.model
        cli.validate_parsed_serve_args(arguments)
        arguments.skip_tokenizer_init = True  # It is not in config.json.
        engine = AsyncEngineArgs.from_cli_args(arguments)
        return arguments, engine.create_engine_config(UsageContext.OPENAI_API_SERVER)
    except (ValueError, TypeError, AssertionError, OSError, NotImplementedError) as error:
        raise UsageError(f"vllm serve: {_message(error)}") from error


def _message(error: Exception) -> str:
    if hasattr(error, "errors"):  # pydantic's, whose text also has every argument.
        return " ".join(
            f"{'.'.join(map(str, e['loc']))} {e['msg']}".strip() for e in error.errors()
        )
    return str(error)


def cache_groups(config: Any) -> list[Any]:
    """The model is built on the `meta` device, so it takes no memory and reads no weights."""
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype
    from vllm.v1.attention.backends.utils import resolve_kv_cache_layout
    from vllm.v1.core.kv_cache_planning import get_global_kv_cache_groups
    from vllm.v1.worker.gpu.attn_utils import get_kv_cache_layer_configs

    whole = copy.copy(config)  # One stage then has every layer.
    whole.parallel_config = copy.copy(config.parallel_config)
    whole.parallel_config.pipeline_parallel_size = whole.parallel_config.data_parallel_size = 1
    with set_current_vllm_config(whole), set_default_torch_dtype(config.model_config.dtype):
        _join_ranks(whole.parallel_config)
        with torch.device("meta"), _OnlyShapes():
            initialize_model(whole)
        current_platform.update_block_size_for_backend(whole)
        layers = get_kv_cache_layer_configs(whole)
        resolve_kv_cache_layout(
            whole, [["LBNHC", "LBHNC", "BLNHC", "BLHNC"]], list(layers.values())
        )
        groups: list[Any] = get_global_kv_cache_groups(whole, [layers])
        return groups


def _join_ranks(parallel: Any) -> None:
    """As the first of them, with no socket and no other process."""
    size = parallel.tensor_parallel_size
    join_process_group(size)
    coordinator = parallel_state.GroupCoordinator
    create = coordinator.__init__

    def unconnected(self: Any, **options: Any) -> None:
        silent = {"use_device_communicator": False, "use_message_queue_broadcaster": False}
        create(self, **options | silent)

    coordinator.__init__ = unconnected
    parallel_state._node_count = lambda _: 1
    parallel_state.init_distributed_environment(size, 0, "", 0, "fake")
    ranks = parallel.decode_context_parallel_size
    parallel_state.initialize_model_parallel(size, decode_context_model_parallel_size=ranks)
