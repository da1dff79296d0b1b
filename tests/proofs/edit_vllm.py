"""For each theorem about this tree, prints a small edit of its function that refutes it."""

import gc
import inspect
import json
import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent))

from rule_mutants import called_by, edits_of

from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.proofs.symbolic.theorem import prove
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.proofs import theorems_about
from pagedcheck.properties.target import Target


def refuting_edit(theorem):
    """Of the first function that it names and runs. To make that raise does not count."""
    codes = called_by(lambda: prove(theorem))
    code = next(each for name in theorem.functions for each in codes if each.co_name == name)
    [function] = filter(inspect.isfunction, gc.get_referrers(code))
    for text, edit in edits_of(function):
        with edit():
            proof = prove(theorem)
        if proof.result == "refuted" and proof.detail.startswith("false"):
            return text
    return None


if __name__ == "__main__":
    target = Target(Tree("edited", Path(sys.argv[1])))
    Runner(target)
    print(json.dumps({theorem.name: refuting_edit(theorem) for theorem in theorems_about(target)}))
