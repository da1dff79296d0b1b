"""Reads `vllm serve` lines from stdin, and prints what this tree's vLLM says against each."""

import json
import os
import re
import sys
from pathlib import Path

from pagedcheck.adapters.serve import h100
from pagedcheck.adapters.serve.process import split
from pagedcheck.adapters.trees.loader import importing
from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.spec.errors import UsageError

NEEDS = {"experts": "num_local_experts", "sparse attention": "index_topk"}

if __name__ == "__main__":
    refused = {}
    with importing(Tree("tree", Path(sys.argv[1])), install=h100.install):
        from pagedcheck.adapters.planner import models
        from pagedcheck.adapters.serve import line

        models.register_stand_ins()
        for text, drafter in json.load(sys.stdin):
            recipe = models.RECIPES.get(drafter, models.Recipe(""))
            words = split(re.sub(r'"BYTES_OF_\w+"', "1000000000", text))[1]
            for name, value in (
                ("DRAFT_MODEL", models._folder(recipe.draft or "llama", 1024)),
                ("MODEL", models._folder(recipe.target, 1024)),
                ("ANY_CONNECTOR", "ExampleConnector"),
            ):
                words = [word.replace(name, value) for word in words]
            needs = {key: 2 for need, key in NEEDS.items() if need in text.partition("#")[2]}
            try:
                line.parse([*words, "--hf-overrides", json.dumps(needs)])
            except UsageError as error:
                refused[text] = str(error)
    print(json.dumps(refused), flush=True)
    os._exit(0)
