"""Campaigns that are killed, resumed, split and joined, as a user runs them."""

import json
import signal
import subprocess
import sys
import time

import pytest

from pagedcheck.execution.logbook import read_logbook

RULE = """
import pagedcheck

class Small(pagedcheck.Invariant):
    name = "mine.small-steps"

    def on_step(self, step):
        if sum(work.num_tokens for work in step.work) > 30:
            self.fail("Too many tokens.")
"""
CHECK = ("check", "--features", "chunked-prefill", "--jobs", "1", "--json")
STRICT = (*CHECK, "--invariant", "rules.py:Small")


@pytest.fixture(autouse=True)
def rules(tmp_path):
    (tmp_path / "rules.py").write_text(RULE)


def test_a_killed_campaign_keeps_its_findings_and_resumes(cli, root, tmp_path):
    path = tmp_path / "out" / "campaign.logbook"

    def night(clock_step):
        clocked = [sys.executable, root / "tests" / "clocks.py", str(clock_step)]
        return [*clocked, *STRICT, "--seconds", "12", "--out", "out"]

    def run_night():
        return subprocess.run(night(1), cwd=tmp_path, capture_output=True, text=True)

    # Its clock stands still, so it is running whenever the kill comes.
    with subprocess.Popen(night(0), cwd=tmp_path, stderr=subprocess.DEVNULL) as first:
        try:
            while not (path.exists() and read_logbook(path).checkpoint.findings):
                assert first.poll() is None
                time.sleep(0.02)
            first.send_signal(signal.SIGSTOP)
            rival = run_night()
        finally:
            first.kill()
    assert rival.returncode == 2 and "Another campaign is running" in rival.stderr
    before = read_logbook(path).checkpoint
    assert before.guide.corpus and list(path.parent.glob("mine.small-steps-*.json"))
    assert "has not ended" in cli("merge", "out", "--json").json["problem"]

    second = json.loads(run_night().stdout)
    assert second["resumed"] and second["verdict"] == "violated"
    assert second["episodes"] == read_logbook(path).checkpoint.next_episode > before.next_episode

    # The next night, with the fault gone: new episodes, and no credit for the old ones.
    (tmp_path / "rules.py").write_text(RULE.replace("30", "30_000"))
    third = json.loads(run_night().stdout)
    assert (third["resumed"], third["verdict"], third["findings"]) == (False, "holds", [])
    assert read_logbook(path).checkpoint.next_episode == second["episodes"] + third["episodes"]


def test_shards_add_up_and_a_missing_one_is_no_pass(cli, tmp_path):
    for number in (1, 2):
        cli(*CHECK, "--episodes", 70, "--shard", f"{number}/2", "--out", f"parts/{number}")
    whole, merged = cli(*CHECK, "--episodes", 70).json, cli("merge", "parts", "--json")
    assert merged.status == 0
    assert [merged.json[k] for k in ("episodes", "steps")] == [70, whole["steps"]]

    half = cli("merge", "parts/1", "--json")
    assert (half.status, half.json["problem"]) == (3, "Shard 2/2 is missing.")

    logbook = tmp_path / "parts" / "2" / "episodes-seed0-2-of-2.logbook"
    saved = json.loads(logbook.read_text())
    for damage, complaint in (
        ({"brief": saved["brief"] | {"code": "other"}}, "different code"),
        ({"shard": [1, 2]}, "both shard 1/2"),
        ({"format": 2}, "Upgrade"),
        ({"checkpoint": 5}, "not a whole logbook"),
    ):
        logbook.write_text(json.dumps(saved | damage))
        ran = cli("merge", "parts")
        assert ran.status == 2 and complaint in ran.err


def test_a_cause_that_two_shards_find_is_reported_once(cli, tmp_path):
    for number in (1, 2):
        ran = cli(*STRICT, "--episodes", 120, "--shard", f"{number}/2", "--out", "parts")
        assert ran.status == 1
    merged = cli("merge", "parts", "--out", "all", "--json")
    [finding] = merged.json["findings"]
    assert merged.status == 1
    assert "admitted" in (tmp_path / "all" / "report.md").read_text()
    assert cli("replay", finding["trace"], "--invariant", "rules.py:Small").status == 1


@pytest.mark.parametrize("shard", ["0/2", "3/2", "half", "1/9999"])
def test_a_bad_shard_is_refused(cli, shard):
    ran = cli("check", "--shard", shard)
    assert ran.status == 2 and "shard" in ran.err
