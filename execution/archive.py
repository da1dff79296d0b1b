"""The code that a target runs: pagedcheck, the tree, and the user's own. Ray ships it to nodes."""

import ast
import hashlib
import importlib.util
import json
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from pagedcheck.adapters.trees.declarations import FILE
from pagedcheck.adapters.trees.plugins import Plugins, split_name
from pagedcheck.adapters.trees.releases import SOURCE_SUFFIXES
from pagedcheck.properties.gate.changes import python_files
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import UsageError

MAX_OWN_BYTES = 100 << 20
# The staged folder is on a node's Python path, and no import can name these two.
_TREE, _PLUGIN_FILES = "vllm-tree", "plugin-files"
Files = dict[str, Path]
"""By their paths in the staged folder."""


def digest_of(target: Target) -> str:
    """Equal on two machines if they would run the same code."""
    plugins, own = _own_code(target)
    digest = hashlib.sha256(repr((tuple(plugins), target.mutant)).encode())
    if target.plugin_tree is not None:
        root = target.plugin_tree.root
        own |= {f"{_PLUGIN_FILES}/{name}": root / name for name in python_files(root)}
    for name, path in sorted((own | _pagedcheck_and_tree(target)).items()):
        digest.update(os.fsencode(name) + hashlib.sha256(_read(path)).digest())
    return digest.hexdigest()[:24]


def stage(target: Target, folder: Path) -> Target:
    """Copies the code into the folder. Returns the target with its paths relative to that."""
    plugins, own = _own_code(target)
    sizes = {path: path.stat().st_size for path in own.values()}
    if sum(sizes.values()) > MAX_OWN_BYTES:
        raise UsageError(
            f"With {max(sizes, key=sizes.__getitem__)}, your classes come to over"
            f" {MAX_OWN_BYTES >> 20} MB. That is too much to send: install it on every node."
        )
    for name, path in (own | _pagedcheck_and_tree(target)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(_read(path))
    tree = target.tree and target.tree._replace(root=Path(_TREE))
    return target._replace(tree=tree, plugins=plugins)


def _pagedcheck_and_tree(target: Target) -> Files:
    files = _files(Path(__file__).parent.parent, "pagedcheck", SOURCE_SUFFIXES)
    # No worker reads the shipped defects: it is sent what it needs of them.
    files = {name: path for name, path in files.items() if "/counterexamples/" not in name}
    if target.tree is not None:
        files |= _files(target.tree.root / "vllm", f"{_TREE}/vllm", SOURCE_SUFFIXES)
        if (declarations := target.tree.root / FILE).is_file():
            files[f"{_TREE}/{FILE}"] = declarations
    return files


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}.") from error


def _files(source: Path, name: str, suffixes: tuple[str, ...] = ("",)) -> Files:
    if not source.is_dir():
        return {name: source}
    files = {}
    for folder, folders, names in os.walk(source, followlinks=True):
        folders[:] = [f for f in folders if f != "__pycache__" and not f.startswith(".")]
        for path in (Path(folder, each) for each in names if each.endswith(suffixes)):
            if path.is_file():
                files[f"{name}/{path.relative_to(source)}"] = path
    return files


def _own_code(target: Target) -> tuple[Plugins, Files]:
    """The plugins as a node names them, their modules, and whatever of the user's those import."""
    plugins = target.plugins
    folders = [str(target.tree.root), os.getcwd()] if target.tree else [os.getcwd()]
    files: Files = {}
    modules: list[str] = []

    def moved(name: str) -> str:
        if name.lstrip().startswith("{"):
            with suppress(ValueError):  # The server explains what is wrong with the JSON.
                modules.append(str(json.loads(name).get("kv_connector_module_path") or ""))
            return name
        where, attribute = split_name(name)
        if not where.endswith(".py"):
            modules.append(where)
            return name
        path = Path(where).resolve()
        unused = f"{_PLUGIN_FILES}/{len(files)}/{path.name}"
        home = next((n for n in files if files[n] == path), unused)
        files[home] = path
        modules.extend(_imports(path))
        return f"{home}:{attribute}"

    names: dict[str, Any] = {field: moved(name) for field, name in plugins.by_option.items()}
    renamed = plugins._replace(**names, invariants=tuple(map(moved, plugins.invariants)))
    seen = {"vllm", "pagedcheck", "__main__", *sys.stdlib_module_names}
    while modules:
        top = modules.pop().partition(".")[0]
        if top.isidentifier() and top not in seen:
            seen.add(top)
            for source in _sources(top, folders):
                found = _files(source, source.name)
                files |= found
                modules += [m for p in found.values() if p.suffix == ".py" for m in _imports(p)]
    return renamed, files


def _sources(module: str, folders: list[str]) -> list[Path]:
    """Where a server would find it. Nowhere if it is installed, as it must be on the nodes too."""
    spec = importlib.util.find_spec(module) or PathFinder.find_spec(module, folders)
    if spec is None:
        return []
    installed = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    places = [Path(place) for place in spec.submodule_search_locations or ()]
    if spec.origin and not places:
        places = [Path(spec.origin)]
    return [p for p in places if p.exists() and not any(map(p.is_relative_to, installed))]


def _imports(path: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Loading the file reports these.
        for node in ast.walk(ast.parse(_read(path))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module
