"""A pytest plugin under which vLLM's own CPU tests run on a tree that is not built.

From the unpacked sdist of the release, which has the tests, and with its requirements:

    TREE=path/to/tree PYTHONPATH=path/to/benchmarks pytest -p upstream_plugin tests/v1/core ...

The count in docs/defects.md is of tests/v1/core, tests/v1/simple_kv_offload/test_scheduler.py and
these of tests/v1/kv_connector/unit, with --ignore-glob='*e2e*' -k 'not abort_timeout and not ray':

    test_{nixl,mooncake,multi,remote,hisparse,simple_cpu,kv_load,invalid,error,cache_pol}*.py
    test_{bidirectional,output_agg}*.py offloading_connector/

They read only the config of most models, so this writes those, and stays offline.
"""

import logging
import os

import pytest

from pagedcheck.adapters.trees.loader import importing
from pagedcheck.adapters.trees.releases import find_tree

MODELS = {
    "facebook/opt-125m": ("opt", "OPTForCausalLM"),
    "facebook/opt-350m": ("opt", "OPTForCausalLM"),
    "Qwen/Qwen3-0.6B": ("qwen3", "Qwen3ForCausalLM"),
}


def _on_the_cpu() -> None:
    os.environ["VLLM_HOST_IP"] = "127.0.0.1"
    logging.disable(logging.NOTSET)  # Some tests read the log.
    import vllm.platforms
    from vllm.platforms.cpu import CpuPlatform

    vllm.platforms._current_platform = CpuPlatform()


with importing(find_tree(os.environ["TREE"]), install=_on_the_cpu):
    from transformers import AutoConfig
    from vllm.model_executor.models import registry

    registry._run_in_subprocess = lambda inspect: inspect()
    for name, (kind, architecture) in MODELS.items():
        AutoConfig.for_model(kind, architectures=[architecture]).save_pretrained(name)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:  # It collects garbage after each, which takes longer than the test.
        item.add_marker(pytest.mark.skip_global_cleanup)
