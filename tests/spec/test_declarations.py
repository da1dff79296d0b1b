"""Invariants and features are declared once, and all else follows from the classes."""

import ast
import runpy
from collections import Counter

import pytest

from pagedcheck.properties.generate.plan import Plan
from pagedcheck.spec.features import (
    FEATURE,
    FEATURES,
    OPTIONS,
    features_of,
    options_of,
    preconditions_of,
)
from pagedcheck.spec.features.keys import keys_of
from pagedcheck.spec.invariants import INVARIANTS
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.room import make_room


@pytest.fixture(scope="module")
def episodes():
    return list(map(Plan(0, FEATURES).episode, range(0, 6000, 2)))


@pytest.mark.parametrize("name", ["invariants.md", "features.md", "../counterexamples/README.md"])
def test_the_manual_has_the_tables_of_the_classes(root, name):
    with_table = runpy.run_path(str(root / "docs" / "tables.py"))["with_table"]
    assert with_table(name) == (root / "docs" / name).read_text(), "Run `make docs`."


def test_each_invariant_has_a_claim_and_a_name_of_its_own():
    assert len({kind.name for kind in INVARIANTS}) == len(INVARIANTS)
    assert [kind for kind in INVARIANTS if not kind.claim().endswith(".")] == []


def test_every_declared_feature_key_and_option_is_drawn(episodes):
    """So none is misspelt."""
    keys = {key for each in FEATURE.values() for key in (*each.keys, *each.other_keys)}
    assert keys - set().union(*map(keys_of, episodes)) == set()
    seen = set().union(*map(options_of, episodes), *map(preconditions_of, episodes))
    assert {*FEATURES, *OPTIONS} - seen == set()


@pytest.mark.parametrize("name", [n for n, f in FEATURE.items() if "layer." not in "".join(f.keys)])
def test_a_feature_can_be_shrunk_away(episodes, name):
    """The shrinker drops layers by itself."""
    having = [each for each in episodes if name in features_of(each)][:20]
    simpler = (one for each in having for one in FEATURE[name].simpler(each))
    fitted = (type(one)(make_room(one.config), one.events) for one in simpler)
    assert any(name not in features_of(one) and not first_problem(one) for one in fitted)


def test_no_two_classes_share_a_name(root):
    folders = (f for f in (root / "src/pagedcheck").glob("*/") if f.name != "counterexamples")
    files = (path for folder in folders for path in folder.rglob("*.py"))
    nodes = (node for path in files for node in ast.parse(path.read_bytes()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert len(names) > 300 and [name for name in names if names[name] > 1] == []
