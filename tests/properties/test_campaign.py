from collections import Counter
from pathlib import Path

import pytest
from clocks import stepping_clock

from pagedcheck.execution.pool import Pool
from pagedcheck.properties.generate.swarm import draw_features
from pagedcheck.properties.search.batch import Batch
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import run_campaign
from pagedcheck.properties.search.guide import Guide
from pagedcheck.properties.target import Target
from pagedcheck.spec.choices import SeededChoices
from pagedcheck.spec.features import FEATURE, features_of
from pagedcheck.spec.scenario import Scenario
from pagedcheck.spec.trace import Trace

FEATURES = ("priority", "spec", "pd")
SEARCH = Search(160, features=FEATURES)
pytestmark = pytest.mark.xdist_group("campaign")  # They share `unclipped`.


def campaign(mutant, search=SEARCH, jobs=1, **options):
    with Pool(Target(mutant=mutant), jobs) as pool:
        return run_campaign(pool, search, **options)


@pytest.fixture(scope="module")
def unclipped():
    return campaign("unclipped")


def test_each_cause_is_reported_once_with_only_the_features_it_needs(unclipped):
    found = [(f.violation.invariant, features_of(f.scenario)) for f in unclipped.findings]
    assert found == [
        ("transfer.clipped-covers-computed", ("spec", "pd")),
        ("transfer.counts-match", ("spec", "pd")),
    ]
    assert unclipped.coverage.total.episodes == SEARCH.episodes


def test_the_number_of_jobs_changes_nothing(unclipped):
    again = campaign("unclipped", jobs=3)
    assert again.findings == unclipped.findings
    assert again.coverage.total.steps == unclipped.coverage.total.steps


def test_a_known_trace_excuses_its_own_invariant_only(unclipped):
    finding = unclipped.findings[1]
    known = {Path("known.json"): Trace.of(finding.scenario, finding.violation.invariant)}
    result = campaign("unclipped", Search(160, features=FEATURES, known=known))
    assert [entry.finding.violation.invariant for entry in result.known] == [
        "transfer.counts-match"
    ]
    assert [f.violation.invariant for f in result.findings] == ["transfer.clipped-covers-computed"]


def test_a_known_trace_that_now_passes_excuses_nothing(unclipped):
    finding = unclipped.findings[1]
    harmless = Trace.of(Scenario(finding.scenario.config, ()), finding.violation.invariant)
    result = campaign("unclipped", Search(160, features=FEATURES, known={Path("a.json"): harmless}))
    assert (result.known, result.findings) == ([], unclipped.findings)


def test_an_interrupt_keeps_the_findings_so_far():
    def interrupt(description, done):
        if done > 0.2:
            raise KeyboardInterrupt

    result = campaign("unclipped", progress=interrupt)
    assert result.problem == "The search was interrupted."
    assert "transfer.counts-match" in {f.violation.invariant for f in result.findings}


def test_too_short_a_search_is_not_a_pass():
    result = campaign(None, Search(2))
    assert result.findings == []
    assert result.problem.startswith("Not checked")


def test_a_long_search_aims_at_the_features_that_it_has_not_exercised():
    """Or a rare one that is missed by chance gives a harmless change status 3."""
    guide = Guide("0", features=("prefix-cache", "priority"))
    batch = Batch(episodes_with=Counter(["prefix-cache", "priority"]))
    batch.situations["priority"] = Counter(FEATURE["priority"].exercised_by)
    aims = []
    for _ in range(100):
        guide.learn(batch)
        aims.append(
            {one for pairs in guide.hints[-1].pairs for one, other in pairs if one == other}
        )
    assert (aims[10], aims[50], aims[-1]) == (set(), {"prefix-cache"}, set())


def test_a_budget_in_seconds_ends():
    with stepping_clock(1):
        result = campaign(None, Search(1, seconds=10.0, features=()))
    assert result.seconds >= 10
    assert result.coverage.total.episodes > 1
    assert result.problem is None


def test_a_required_feature_brings_in_none_that_was_left_out():
    allowed = [name for name in FEATURE if name not in ("runner", "connector-workers")]
    drawn = (draw_features(SeededChoices(str(n)), allowed, {"offloading"}) for n in range(100))
    assert set().union(*drawn) <= set(allowed)
