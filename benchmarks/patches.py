"""Applies every patch to a copy of 0.36.0, and says which traces and scripts still show a defect.

python benchmarks/patches.py FOLDER

FOLDER then holds the repaired tree, for `check`, `gate` and vLLM's own tests.
"""

import os
import subprocess
import sys
from pathlib import Path

from edits import edited_copy

from pagedcheck.adapters.trees.patches import patched
from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.cli.commands.defects import listing
from pagedcheck.execution.pool import Pool, default_jobs
from pagedcheck.properties.search.defects import SHIPPED, read_defects
from pagedcheck.properties.target import Target

# One process for all, since the import takes longer than they do.
_RUN_EACH = """
import contextlib, io, runpy, sys
for script in sys.argv[1:]:
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            runpy.run_path(script)
        print("still confirms:", script)
    except AssertionError:
        pass
    except Exception as error:
        print("raises:", script, repr(error)[:100])
"""


def main() -> None:
    root = edited_copy(find_tree("0.36.0").root, [], Path(sys.argv[1]).resolve())
    defects = [defect for defect in read_defects(SHIPPED) if defect.patch]
    for file, text in patched(root, [defect.patch for defect in defects]).items():
        (root / file).unlink()  # It may be a hard link into the release.
        (root / file).write_text(text, "utf-8")
    with Pool(Target(Tree("repaired", root)), default_jobs()) as pool:
        left = [each for each in listing(defects, pool).checked if each.result != "absent"]
    print(f"{len(defects)} patches. Traces left: {[(each.name, each.result) for each in left]}")
    scripts = [path for defect in defects for path in defect.folder.glob("confirm*.py")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (root, SHIPPED)))}
    # Not from our root, whose folder `kernels` would shadow a package that vLLM imports.
    command = [sys.executable, "-c", _RUN_EACH, *scripts]
    subprocess.run(command, env=environment, cwd=root, check=True)


if __name__ == "__main__":
    main()
