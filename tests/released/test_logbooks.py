"""Logbooks that version 0.1.0 wrote, on the reference and with `rules.SmallSteps`."""

import pytest

from . import json_keys

SEARCH = "check --features prefix-cache,spec,pd --invariant rules.py:SmallSteps --jobs 1 --json"


def statuses(ran):
    return {(finding["invariant"], finding["status"]) for finding in ran.json["findings"]}


def test_shards_with_a_finding_are_merged_and_explained(cli, data):
    ran = cli("merge", "logbooks/violated", "--json", "--out", "out")
    assert ran.status == 1, ran.err
    assert ran.json.keys() >= json_keys.MERGE
    assert (ran.json["shards"], ran.json["episodes"], ran.json["problem"]) == (2, 40, None)
    [finding] = ran.json["findings"]
    assert finding.keys() >= json_keys.FINDING
    assert statuses(ran) == {("mine.small-steps", "new")}
    assert "mine.small-steps" in (data / "out" / "report.md").read_text()
    assert cli("replay", finding["trace"], "--invariant", "rules.py:SmallSteps").status == 1


def test_shards_with_only_a_known_finding_hold_unless_one_is_missing(cli, data):
    ran = cli("merge", "logbooks/holds/1", "logbooks/holds/2", "--json", "--out", "out")
    assert (ran.status, statuses(ran)) == (0, {("mine.small-steps", "known")}), ran.err
    assert cli("merge", "logbooks/holds/1", "--out", "out").status == 3


def test_an_unfinished_campaign_is_merged_as_one(cli, data):
    ran = cli("merge", "logbooks/killed", "--json", "--out", "out")
    assert (ran.status, statuses(ran)) == (1, {("mine.small-steps", "new")}), ran.err
    assert ran.json["problem"]


@pytest.mark.parametrize("is_mended", [False, True])
def test_a_campaign_goes_on_from_an_unfinished_one(cli, data, is_mended):
    if is_mended:
        rules = data / "rules.py"
        rules.write_text(rules.read_text().replace("> 12", "> 12_000"))
    # With no time to search, a finding can only come from the logbook.
    ran = cli(*SEARCH.split(), "--seconds", "1e-9", "--out", "logbooks/killed")
    assert ran.status == (3 if is_mended else 1), ran.err
    assert statuses(ran) == (set() if is_mended else {("mine.small-steps", "new")})
    assert ran.json["resumed"] is False  # The code is another now, so the counts start afresh.
