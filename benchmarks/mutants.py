"""Every small change to vLLM's scheduler, cache managers, block pool and hashing, its model
runner or its connectors, made by machine.

A site is any place inside a function, whether or not the search reaches it. Only assertions,
error messages and logging are left out.
"""

import ast
import copy
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

FILES = {
    "sched/scheduler.py": "",
    "sched/async_scheduler.py": "",
    "kv_cache_manager.py": "",
    "kv_cache_coordinator.py": "",
    "single_type_kv_cache_manager.py": "",
    "encoder_cache_manager.py": "",
    "block_pool.py": "",
    # The rest of this file plans memory at start-up.
    "kv_cache_utils.py": "(?i)hash|extra_keys|KVCacheBlock",
}
"""Under `vllm/v1/core`, each with a pattern for the names of its classes and functions."""
RUNNER_FILES = dict.fromkeys(
    (
        *("model_runner.py", "input_batch.py", "states.py", "block_table.py", "buffer_utils.py"),
        *("async_utils.py", "structured_outputs.py", "lora_utils.py", "pool/pooling_runner.py"),
        *("mm/encoder_cache.py", "mm/encoder_runner.py", "mm/rope.py"),
        *("model_states/default.py", "model_states/mamba_hybrid.py"),
        *(f"sample/{name}.py" for name in ("sampler", "states", "penalties", "bad_words")),
        *("sample/logit_bias.py", "spec_decode/rejection_sampler.py", "spec_decode/utils.py"),
        *(
            f"spec_decode/{name}/speculator.py"
            for name in ("target_dependent_ar", "standalone_ar", "multi_module_mtp", "dflash")
        ),
        *(f"spec_decode/{name}/speculator.py" for name in ("autoregressive", "ngram")),
    ),
    "",
)
"""Under `vllm/v1/worker/gpu`: what keeps the state of requests, and makes a step's inputs."""

_SWAPS = [
    (ast.Lt, ast.LtE),
    (ast.Gt, ast.GtE),
    (ast.Eq, ast.NotEq),
    (ast.Is, ast.IsNot),
    (ast.In, ast.NotIn),
    (ast.Add, ast.Sub),
    (ast.Mult, ast.FloorDiv),
    (ast.And, ast.Or),
    (ast.Break, ast.Continue),
]
_OTHER = dict(_SWAPS) | {new: old for old, new in _SWAPS} | {ast.Mod: ast.FloorDiv}


class Mutant(NamedTuple):
    file: str
    line: int
    column: int
    old: str
    new: str
    is_statement: bool

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"

    @property
    def name(self) -> str:
        old, new = (" ".join(text.split())[:70] for text in (self.old, self.new))
        return f"{self.place} {old} -> {new}"

    def apply(self, source: str) -> str:
        """Every other statement stays on its line."""
        lines = source.splitlines(keepends=True)
        rest = "".join(lines[self.line - 1 :]).encode()
        before, after = rest[: self.column].decode(), rest[self.column :].decode()
        assert after.startswith(self.old)
        blank = "\n" * self.old.count("\n")
        if self.is_statement and "super()" in self.old:
            blank = "; __class__" + blank  # So that the method closes over the same names.
        text = self.new + blank if self.is_statement else f"({self.new}{blank})"
        return "".join(lines[: self.line - 1]) + before + text + after[len(self.old) :]


def all_mutants(folder: Path, files: dict[str, str] = FILES) -> list[Mutant]:
    mutants = []
    for file, pattern in files.items():
        source = (folder / file).read_text()
        lines = source.encode().splitlines(keepends=True)
        for top in ast.parse(source).body:
            if re.search(pattern, getattr(top, "name", "")):
                for node in _sites(top, inside=False):
                    whole = b"".join(lines[node.lineno - 1 : node.end_lineno])
                    end = len(whole) - len(lines[node.end_lineno - 1]) + node.end_col_offset
                    old = whole[node.col_offset : end].decode()
                    place = file, node.lineno, node.col_offset
                    mutants += [
                        Mutant(*place, old, ast.unparse(changed), isinstance(node, ast.stmt))
                        for changed in _changes(node)
                    ]
    return mutants


def _sites(node: ast.AST, inside: bool) -> Iterator[ast.expr | ast.stmt]:
    is_log = isinstance(node, ast.Expr) and ast.unparse(node).startswith("logger.")
    if is_log or isinstance(node, ast.Assert | ast.Raise | ast.JoinedStr):
        return
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        inside, children = True, node.body
    elif isinstance(node, ast.AnnAssign):
        children = [node.value] if node.value else []
    else:
        children = list(ast.iter_child_nodes(node))
    if inside and isinstance(node, ast.expr | ast.stmt):
        yield node
    if isinstance(node, ast.If | ast.IfExp) and isinstance(node.test, ast.Name | ast.Attribute):
        node.test.is_condition = True
    for child in children:
        yield from _sites(child, inside)


def _changes(node: ast.AST) -> Iterator[ast.AST]:
    def but(**fields: object) -> ast.AST:
        changed = copy.copy(node)
        vars(changed).update(fields)
        return changed

    match node:
        case ast.Compare(ops=ops):
            for i, op in enumerate(ops):
                yield but(ops=[*ops[:i], _OTHER[type(op)](), *ops[i + 1 :]])
        case ast.BinOp(op=op) | ast.BoolOp(op=op) if type(op) in _OTHER:
            yield but(op=_OTHER[type(op)]())
        case ast.AugAssign(op=op):
            yield ast.Pass()
            yield from [but(op=_OTHER[type(op)]())] if type(op) in _OTHER else ()
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield ast.Constant(value + 1)
        case ast.Call(func=ast.Name(id="min" | "max" as name)):
            yield but(func=ast.Name("max" if name == "min" else "min"))
        case ast.Break() | ast.Continue():
            yield _OTHER[type(node)]()
        case ast.Expr(value=ast.Call()) | ast.Delete():
            yield ast.Pass()
        case ast.Assign(targets=[ast.Attribute() | ast.Subscript()]):
            yield ast.Pass()
        case _ if getattr(node, "is_condition", False):
            yield ast.UnaryOp(ast.Not(), node)
