"""Whatever the options and inputs: status 0 only if something was checked, and no traceback."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest
import typer
from scenarios import arrive, scenario
from typer.testing import CliRunner

from pagedcheck.cli.main import app
from pagedcheck.spec.trace import Trace, dumps

COMMANDS = typer.main.get_command(app).commands
ODD = [
    "",
    " ",
    "-1",
    "0",
    "1.5",
    "nan",
    ",",
    "=",
    "é\udcff",
    "`$(x)`",
    "x" * 300,
    "a:b",
    "~nobody-/x",
]
FILES = ["missing", "empty", "loop", "cut.json", "binary.json", "typo.json", "rule.py", "logs"]
TRACES = ["trace.json", "traces"]
SENSIBLE = {
    "--episodes": ["1", "40"],
    "--features": ["chunked-prefill", "prefix-cache,async", "ring"],
    "--invariant": ["rule.py:Rule", "rule.py:Raises", "rule.py:pagedcheck", "cut.json:Rule"],
    "--jobs": ["1", "2"],
    "--known": [*TRACES, "empty"],
    "--max-states": ["1", "1000"],
    "--mutant": ["reused-block-stays-cached"],
    "--only": ["gather-tables"],
    "--out": ["out", "logs"],
    "--scope": ["async"],
    "--seconds": ["0.01"],
    "--seed": ["7", "9" * 30],
    "--set": ["scheduler_config.watermark=1e999", "cache_config.block_size=[]"],
    "--shard": ["1/2", "3/2"],
    "--strategy": ["seeded", "hypothesis"],
}
# What makes each command run, and soon end. Those that need vLLM get as far as naming it.
SHORTEST = {
    "check": ["--features", "chunked-prefill", "--episodes", "20", "--jobs", "1"],
    "diff": ["--vllm", "empty"],
    "exhaust": ["--scope", "prefix-cache", "--requests", "1", "--jobs", "1"],
    "export": ["trace.json"],
    "gate": ["--base", "empty", "--head", "empty"],
    "kernels": ["--vllm", "empty"],
    "merge": ["logs"],
    "prove": ["--vllm", "empty"],
    "replay": ["trace.json"],
    "shrink": ["trace.json", "--invariant", "rule.py:Rule"],
}
EVIDENCE = {
    "check": "steps",
    "defects": "defects",
    "exhaust": "states",
    "export": "test",
    "invariants": "invariants",
    "merge": "steps",
    "replay": "passed",
    "shrink": "passed",
}
"""The key of a pass that says what was done."""
RULES = """
import pagedcheck
class Rule(pagedcheck.Invariant):
    name = "mine.rule"
    def on_idle(self): self.fail(None)
class Raises(pagedcheck.Invariant):
    name = "mine.raises"
    def on_idle(self): 1 / 0
"""


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("empty", "traces"):
        Path(name).mkdir()
    episode = scenario(arrive("a", 2))
    text = dumps(Trace.of(episode, "progress.finishes"))
    for name in ("trace.json", "traces/one.json"):
        Path(name).write_text(text)
    Path("cut.json").write_text(text[:100])
    Path("binary.json").write_bytes(bytes(range(256)))
    Path("typo.json").write_text(dumps(Trace.of(episode, "progress.finish")))
    Path("rule.py").write_text(RULES)
    Path("loop").symlink_to("loop")
    assert CliRunner().invoke(app, ["check", *SHORTEST["check"], "--out", "logs"]).exit_code == 0


def draw_line(choose):
    """From the commands' own parameters, so that a new one is tried as soon as it exists."""
    name = choose.choice(sorted(COMMANDS))
    line = [name, *SHORTEST.get(name, [])]
    parameters = [each for each in COMMANDS[name].params if each.opts[0] not in ("--json", "--ray")]
    for parameter in choose.choices(parameters, k=choose.randint(1, 2)):
        option = parameter.opts[0]
        values = SENSIBLE.get(option, TRACES) if choose.random() < 0.5 else ODD + FILES
        value = choose.choice(values)
        if not option.startswith("--"):
            line.append(value)
        else:
            line += [option] if parameter.is_flag else [option, value]
    return line


def test_no_command_line_gives_an_empty_pass_or_a_traceback(inputs):
    choose, statuses, wrong = random.Random(0), Counter(), []
    for _ in range(250):
        line = draw_line(choose)
        ran = CliRunner().invoke(app, [*line, "--json"])
        statuses[ran.exit_code] += 1
        is_clean = ran.exception is None or isinstance(ran.exception, SystemExit)
        if not is_clean or 'File "' in ran.output or ran.exit_code not in range(4):
            wrong.append((line, ran.exception, ran.output[-600:]))
        elif ran.exit_code == 0 and not json.loads(ran.stdout).get(EVIDENCE.get(line[0])):
            wrong.append((line, "an empty pass"))
    assert not wrong, "\n".join(map(ascii, wrong))
    assert statuses.keys() == {0, 1, 2, 3}
