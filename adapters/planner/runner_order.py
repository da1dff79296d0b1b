"""The order in which a tree's model runner touches KV before its forward pass.

It is read from the source: the calls in `execute_model`, as they stand on the way to the forward
pass, with the runner's and its connector wrapper's own methods followed.
"""

import ast
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_args

from pagedcheck.adapters.drift.vocabulary import Vocabulary
from pagedcheck.adapters.trees.patching import source_of
from pagedcheck.spec.errors import MOVED
from pagedcheck.spec.protocols.engine import Phase

_V2 = ("vllm.v1.worker.gpu.model_runner", "vllm.v1.worker.gpu.kv_connector")
_V1 = ("vllm.v1.worker.gpu_model_runner", "vllm.v1.worker.kv_connector_model_runner_mixin")


class _Call(NamedTuple):
    name: str
    phase: Phase
    needed_by: tuple[str, ...]


_CALLS = (
    _Call("handle_preemptions", "flush", needed_by=("offloading",)),
    _Call("zero_block_ids", "zero", needed_by=("mamba", "layers")),
    _Call("copy_kv_cache_blocks_inplace", "copy", needed_by=("partial-hits", "context-parallel")),
    _Call("preprocess_state", "move-states", needed_by=("mamba",)),
    _Call("preprocess_mamba", "move-states", needed_by=("mamba",)),
    _Call("start_load_kv", "load", needed_by=("connector", "offloading")),
)
_PHASES = {call.name: call.phase for call in _CALLS}


def phases(root: Path, is_v2: bool) -> tuple[Phase, ...]:
    """A phase that the runner lacks comes last, where it can spoil nothing."""
    return tuple(dict.fromkeys((*_found(root, _V2 if is_v2 else _V1), *get_args(Phase))))


def lost_features(tree: Vocabulary) -> dict[str, str]:
    """Those that need a call which the tree has, and which no runner is seen to make."""
    found = {*_found(tree.root, _V2), *_found(tree.root, _V1)}
    return {
        feature: f"{MOVED}: its runner is not seen to call {name}."
        " Mend adapters/planner/runner_order.py"
        for name, phase, features in _CALLS
        if phase not in found and name in tree
        for feature in features
    }


def _found(root: Path, modules: tuple[str, ...]) -> tuple[Phase, ...]:
    paths = (root.joinpath(*module.split(".")).with_suffix(".py") for module in modules)
    return _phases_of(*(source_of(path) for path in paths if path.is_file()))


@cache
def _phases_of(*sources: str) -> tuple[Phase, ...]:
    methods: dict[str, ast.FunctionDef] = {}
    for source in sources:
        classes = (node for node in ast.parse(source).body if isinstance(node, ast.ClassDef))
        # A subclass comes after its base, whose methods do nothing.
        own = {f.name: f for c in classes for f in c.body if isinstance(f, ast.FunctionDef)}
        methods = own | methods
    entry = methods.pop("execute_model", None)
    return tuple(_phases_in(entry, methods)) if entry else ()


def _phases_in(node: ast.AST, methods: dict[str, ast.FunctionDef]) -> Iterator[Phase]:
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return):
        children = [*node.orelse]  # That way leads to no forward pass.
    for child in children:
        yield from _phases_in(child, methods)
    if isinstance(node, ast.Call):
        name = ast.unparse(node.func).rpartition(".")[2]
        if name in _PHASES:
            yield _PHASES[name]
        elif name in methods:
            yield from _phases_in(methods.pop(name), methods)
