"""Records which releases have each name of vLLM that the adapter uses.

    python benchmarks/names.py

Run it after a change to the adapter, and after adding a release to `releases.py`.
"""

import ast
import json
from pathlib import Path

from releases import RELEASES

from pagedcheck.adapters.drift.losses import HAS, LACKS, RECORD
from pagedcheck.adapters.drift.usage import ADAPTERS, uses
from pagedcheck.adapters.drift.vocabulary import Vocabulary
from pagedcheck.adapters.releases import find_tree


def own_names() -> set[str]:
    """Python's and pagedcheck's. If vLLM has one by chance, it is free to drop it."""
    own = {name for kind in (dict, list, set, str, Path) for name in dir(kind)}
    paths = [*ADAPTERS.rglob("*.py"), *(ADAPTERS.parent / "spec").glob("*.py")]
    for node in (node for path in paths for node in ast.walk(ast.parse(path.read_bytes()))):
        match node:
            case ast.Module(body):
                own.update(n.name for n in body if isinstance(n, ast.FunctionDef | ast.ClassDef))
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                own.add(name)
            case ast.AnnAssign(ast.Name(name)):
                own.add(name)
    return own


def foreign_names() -> list[str]:
    return sorted({use.name for use in uses()} - own_names())


def main() -> None:
    trees = [Vocabulary(find_tree(release, print).root) for release in RELEASES]
    rows = {n: "".join(HAS if n in tree else LACKS for tree in trees) for n in foreign_names()}
    names = {name: row for name, row in rows.items() if HAS in row}
    RECORD.write_text(json.dumps({"releases": RELEASES, "names": names}, indent=0) + "\n")
    print(f"{len(names)} names in {len(RELEASES)} releases")


if __name__ == "__main__":
    main()
