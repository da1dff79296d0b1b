"""Applies the table of renames to the adapter's modules as they are imported.

So the adapter is plain Python in one spelling, and vLLM runs as it was written. One name may be
both vLLM's and ours, or be renamed in one class only, so each object is asked which it has.
"""

import ast
import importlib.machinery
from collections.abc import Sequence
from types import CodeType, ModuleType
from typing import Any, cast

from pagedcheck.adapters.compat import parameters
from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.drift.renames import RENAMED, spellings
from pagedcheck.adapters.drift.usage import members_of


class Respelled:
    """An object that answers to the adapter's spellings of its attributes and parameters."""

    def __init__(self, target: Any) -> None:
        object.__setattr__(self, "_target", target)

    def _attribute(self, name: str) -> str:
        return next((each for each in spellings(name) if hasattr(self._target, each)), name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._target, self._attribute(name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._target, self._attribute(name), value)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return self._target(*arguments, **{self._keyword(k): v for k, v in options.items()})

    def _keyword(self, name: str) -> str:
        if name not in RENAMED:
            return name
        target = self._target
        accepted = parameters(getattr(target, "__func__", target))
        if named := [each for each in spellings(name) if each in accepted]:
            return named[0]
        # It passes its keywords on: to one of our own structs, or else to vLLM.
        is_ours = target.__module__.startswith(("msgspec", "builtins"))
        return name if is_ours else _in_tree(name)


def _in_tree(name: str) -> str:
    return vocabulary.current().spelling(name) or name


class _Respell(ast.NodeTransformer):
    def __init__(self) -> None:
        self.renamed = {name for name in RENAMED if _in_tree(name) != name}

    @staticmethod
    def _wrap(node: ast.expr) -> ast.expr:
        return ast.Call(ast.Name(Respelled.__name__, ast.Load()), [node], [])

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if node.attr in self.renamed:
            node.value = self._wrap(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if any(keyword.arg in self.renamed for keyword in node.keywords):
            node.func = self._wrap(node.func)
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        if isinstance(text := node.value, str) and (text in self.renamed or text[:5] == "vllm."):
            node.value = _in_tree(text)
        return node

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        if node.module and node.module.startswith("vllm"):
            for alias in node.names:
                if alias.name in self.renamed:
                    alias.name, alias.asname = _in_tree(alias.name), alias.asname or alias.name
            node.module = _in_tree(node.module)
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """vLLM calls the members of our stand-ins by its own spellings."""
        self.generic_visit(node)
        for name in self.renamed.intersection(members_of(node)):
            alias = ast.Assign([ast.Name(_in_tree(name), ast.Store())], ast.Name(name, ast.Load()))
            node.body.append(alias)
        return node


class _Loader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        source = self.get_data(self.path)
        if not any(name.rpartition(".")[2].encode() in source for name in RENAMED):
            return cast(CodeType, super().get_code(fullname))  # Python has cached this one.
        tree = _Respell().visit(ast.parse(source))
        return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)[Respelled.__name__] = Respelled
        super().exec_module(module)


class AdapterFinder:
    """For `sys.meta_path`."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if not name.startswith(("pagedcheck.adapters.", "pagedcheck.proofs.vllm_functions")):
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None:
            spec.loader = _Loader(name, spec.origin)
        return spec
