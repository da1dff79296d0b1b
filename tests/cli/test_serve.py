"""`check --serve`, and the `vllm serve` lines that reports print."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace
from scenarios import node

from pagedcheck.adapters.serve.process import plan, split
from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.cli.reports.serve_flags import serve_commands
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.defects import SHIPPED
from pagedcheck.properties.search.known import read_known
from pagedcheck.properties.serve import episodes
from pagedcheck.properties.serve.search import DeploymentSearch
from pagedcheck.spec.config import CacheGroup, Config
from pagedcheck.spec.errors import Unsupported, UsageError
from pagedcheck.spec.features import FEATURES
from pagedcheck.spec.served import Served

PREEMPTION = "preempted-chunk-stays-cached"


def test_a_line_reads_as_in_a_shell_and_nothing_in_it_runs():
    line = "VLLM_X=1 vllm serve 'my model' \\\n  --name $(reboot)  # a note"
    assert split(line) == ({"VLLM_X": "1"}, ["my model", "--name", "$(reboot)"])
    assert split("m --name a#b '#c' --flag")[1] == ["m", "--name", "a#b", "#c", "--flag"]
    for bad in ("vllm serve", "model 'open"):
        with pytest.raises(UsageError):
            split(bad)


def test_it_takes_no_option_that_the_line_decides(cli):
    assert cli("check", "--serve", "model").status == 2
    assert cli("check", "--serve", "model", "--vllm", "0.36.0", "--features", "pd").status == 2


def test_vllm_plans_a_hybrid_from_its_config(benchmark_module, tmp_path):
    [line] = benchmark_module("deployments").lines_of("hybrid", tmp_path)
    served = plan(find_tree("0.36.0"), [f"{line} --scheduling-policy priority"])
    config, main = served.config, served.config.main
    assert [group.kind for group in config.groups] == ["full", "mamba"]
    assert config.groups[0].block_size > 256  # It has grown to hold a state.
    assert (config.drafter, main.num_drafts, main.priority, main.async_steps) == ("mtp", 2, True, 1)
    small = [episodes.fresh(served, 0, number) for number in range(100)]
    assert sum(episodes.is_of(served, each) for each in small) > 80
    for each in (scenario.config for scenario in small):
        assert each.main.priority and each.main.token_budget > each.groups[0].block_size > 2


def test_it_names_a_defect_that_the_flags_reach_and_not_with_the_workaround(vllm):
    flags = {"prefix_cache": True, "chunked_prefill": True, "long_prefill_threshold": 2048}
    main = node(num_blocks=0, token_budget=8192, max_requests=256, priority=True, **flags)
    real = Config(32768, (CacheGroup("full", 16),), main)
    known = read_known(SHIPPED / PREEMPTION) | read_known(SHIPPED / "threshold-cuts-padded-decode")

    def named(config):
        search = DeploymentSearch(vllm("0.36.0"), Served(config), Search(200, known=known))
        return [finding.defect for finding in search.run(lambda *_: None).findings]

    assert named(real) == [PREEMPTION]
    assert named(replace(real, main=replace(main, priority=False))) == []


def test_vllm_accepts_the_lines_that_reports_print_and_refuses_bad_ones(vllm, tmp_path):
    drawn = (Plan(0, FEATURES).episode(n, pairs=[(f, f)]) for n, f in enumerate(FEATURES))
    lines, seen = [], set()
    traces = [t.scenario for t in read_known(SHIPPED).values() if "0.36.0" in t.fails_on]
    for scenario in (*traces, *drawn):
        config = scenario.config
        for line in serve_commands(config).values():
            words = {config.drafter, *re.findall(r'--[\w-]+|"\w+"', line)}
            started = words - seen and vllm("0.36.0").submit(
                Runner.play, replace(scenario, events=())
            )
            if started and not isinstance(started.result(), Unsupported):
                lines.append((line, config.drafter))
                seen |= words
    remote = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(remote))
    (tmp_path / "mine.py").write_text("raise SystemExit('This must not run.')")
    bad = {"MODEL --max-num-seqs many": "--max-num-seqs", str(tmp_path): "trust_remote_code"}
    command = sys.executable, Path(__file__).with_name("accept_lines.py"), find_tree("0.36.0").root
    given = json.dumps([*lines, *((line, None) for line in bad)])
    done = subprocess.run(command, input=given, text=True, check=True, stdout=subprocess.PIPE)
    refused = json.loads(done.stdout.splitlines()[-1])
    assert len(lines) > 30 and [why for line, why in refused.items() if line not in bad] == []
    assert all(word in refused[line] for line, word in bad.items())
