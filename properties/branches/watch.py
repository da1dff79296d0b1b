"""Notes which of some chosen branches run, and leaves all other code at full speed.

Tracing would halve the speed. So the functions of a watched file get new bytecode, compiled from
the same source with a probe on each watched branch.
"""

import sys
from collections.abc import Collection
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from pagedcheck.adapters.drift import vocabulary
from pagedcheck.adapters.trees.live_code import codes_in, functions_in, loaded_modules
from pagedcheck.kernels.native.lines import take_lines
from pagedcheck.properties.branches.sites import PROBE, Branch, with_probes


class BranchWatch:
    def __init__(self) -> None:
        self._wanted: frozenset[Branch] = frozenset()
        self._probed: set[Branch] = set()
        self._imported: set[Branch] = set()
        self._in_kernels: list[Branch] = []
        self._num_modules = 0
        self.hits: set[tuple[Any, ...]] = set()

    def watch(self, branches: Collection[Branch]) -> None:
        self._wanted, self._num_modules = frozenset(branches), 0
        self._in_kernels = [branch for branch in branches if branch.kind == "kernel"]
        self.catch_up()
        self.take()

    def catch_up(self) -> bool:
        """Whether a watched file has been imported since, and so has run without probes."""
        if not self._wanted or len(sys.modules) == self._num_modules:
            return False
        self._num_modules = len(sys.modules)
        missing = self._wanted - self._probed
        modules = loaded_modules() if missing else {}
        paths = {branch.path for branch in missing} & modules.keys()
        self._probed |= {branch for branch in missing if branch.path in paths}
        self._imported = {branch for branch in self._probed if branch.kind == "import"}
        for path in paths:
            vars(modules[path])[PROBE] = self.hits.add
            replace_code(modules[path], with_probes(Path(path).read_bytes(), path, self._probed))
        return bool(paths)

    def take(self) -> set[Branch]:
        """Those that have run since the last call."""
        if self._in_kernels and (ran := take_lines()):
            root = vocabulary.current().root
            lines = {(f"{root}/{file}", line) for file, line in ran}
            for branch in self._in_kernels:
                if any((branch.path, n) in lines for n in range(branch.line, branch.last_line + 1)):
                    self.hits.add(branch)
        hits = {*self.hits, *self._imported} & self._wanted
        self.hits.clear()
        return set(map(Branch._make, hits))


def replace_code(module: ModuleType, compiled: CodeType) -> None:
    """Each function of the module takes the code of that name and line in `compiled`."""
    codes = {(code.co_name, code.co_firstlineno): code for _, code in codes_in(compiled)}
    for function in functions_in(module):
        old = function.__code__
        new = codes.get((old.co_name, old.co_firstlineno))
        if new and (old.co_filename, old.co_freevars) == (new.co_filename, new.co_freevars):
            function.__code__ = new
