"""Records which releases have each name of vLLM that the adapter uses.

    python benchmarks/names.py

Run it after a change to the adapter, and after adding a release to `releases.py`.
"""

import ast
import json
from pathlib import Path

from releases import RELEASES

from pagedcheck.adapters.drift.losses import HAS, LACKS, RECORD
from pagedcheck.adapters.drift.renames import spellings
from pagedcheck.adapters.drift.usage import members_of, uses
from pagedcheck.adapters.drift.vocabulary import Vocabulary, source_files
from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.spec.features import FEATURES


def defined_in(root: Path) -> set[str]:
    """The names that a tree's code gives to something, and its keys. The adapter also has words of
    its own, which vLLM may have in a comment or a local variable and is free to drop.
    """
    found = set()
    for path in source_files(root):
        for node in ast.walk(ast.parse(path.read_bytes())):
            match node:
                case ast.FunctionDef(name) | ast.arg(name) | ast.Constant(str(name)):
                    found.add(name)
                case ast.Attribute(_, name, ast.Store()) | ast.AnnAssign(ast.Name(name)):
                    found.add(name)
                case ast.ClassDef(name):
                    found.update([name, *members_of(node)])
                case ast.alias(name) if name[0].isupper():
                    found.add(name)
                case ast.Name(name, ast.Store()) if name.isupper():
                    found.add(name)
    return found


def names_of_vllm(roots: list[Path]) -> list[str]:
    defined = set().union(*map(defined_in, roots)) | {p.stem for p in source_files(roots[-1])}
    pythons = {name for kind in (dict, list, set, str, type, Path) for name in dir(kind)}
    used = {use.name for use in uses()} - pythons - set(FEATURES)
    return sorted(name for name in used if "." in name or not defined.isdisjoint(spellings(name)))


def main() -> None:
    roots = [find_tree(release, print).root for release in RELEASES]
    trees = [Vocabulary(root) for root in roots]
    rows = {n: "".join(HAS if n in tree else LACKS for tree in trees) for n in names_of_vllm(roots)}
    names = {name: row for name, row in rows.items() if HAS in row}
    RECORD.write_text(json.dumps({"releases": RELEASES, "names": names}, indent=0) + "\n")
    print(f"{len(names)} names in {len(RELEASES)} releases")


if __name__ == "__main__":
    main()
