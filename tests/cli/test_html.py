"""The page of a finding, as Chromium lays it out."""

import re
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest
from browser import chromium
from msgspec import structs
from scenarios import arrive, node, scenario

from pagedcheck.cli.reports import html
from pagedcheck.cli.reports.pool_chart import MAX_BLOCKS, MAX_COLUMNS
from pagedcheck.cli.reports.report import Item
from pagedcheck.properties.generate.plan import Plan
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.reference.mutants import MUTANTS
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.scenario import Abort, Arrive, Tick

pytestmark = pytest.mark.xdist_group("chromium")

SCREENS = {"desktop": (1280, 720), "phone": (360, 640)}
# Hit testing also sees what a scrolling box clips, and what a sticky one covers.
IN_VIEW = """{
  const box = e.getBoundingClientRect(), inset = 3;
  return [box.left + inset, box.right - inset].every(x =>
    [box.top + inset, box.bottom - inset].every(y => e.contains(document.elementFromPoint(x, y))));
}"""
COLOUR = "[e.textContent, getComputedStyle(e).backgroundColor]"


def explained(mutant, episode):
    target = Target(mutant=mutant)
    outcome = Runner(target).play(episode, record=True)
    return Item(Finding(episode, outcome.violations[-1]), Path("t.json"), target, outcome.journal)


def first_found(mutant):
    """Not shrunk, so it is as crowded as a finding gets."""
    runner, plan = Runner(Target(mutant=mutant)), Plan(0, MUTANTS[mutant].features)
    witnesses = (w for i in range(3000) for w in runner.search(plan, range(i, i + 1)).witnesses)
    breaks = MUTANTS[mutant].breaks
    return explained(mutant, next(w for w in witnesses if w.cause.symptom[0] == breaks).scenario)


def stale_hit(num_idle_events):
    """A later request takes over a block that stays cached as `a`'s, and then `z` hits it."""
    events = [arrive("a", 5), Tick()]
    for index in range(13):
        events += [Arrive(f"r{index}", (20 + index,) * 31), Tick()]
    events += [*[Abort("a")] * num_idle_events, arrive("z", 5)]
    episode = scenario(*events, main=node(num_blocks=89, prefix_cache=True))
    return explained("reused-block-stays-cached", episode)


def with_violation(item, **changes):
    violation = structs.replace(item.finding.violation, **changes)
    return replace(item, finding=structs.replace(item.finding, violation=violation))


@pytest.fixture(scope="module")
def items():
    wide, two_nodes = stale_hit(35), first_found("offers-in-reverse")
    return {
        "wide": wide,
        "old write": stale_hit(MAX_COLUMNS),
        "many blocks": with_violation(two_nodes, blocks=tuple(range(1, 80)), writer=""),
        "long message": with_violation(two_nodes, message="KeyError: " + "x" * 3000),
        "no journal": replace(with_violation(wide, blocks=()), journal=[]),
        "decode node": two_nodes,
        "prefill node": first_found("frees-before-the-send"),
        "stall": first_found("padding-waits-forever"),
        "no block": first_found("admits-one-too-many"),
    }


@pytest.fixture(scope="module")
def show(items, tmp_path_factory):
    folder, numbers, current = tmp_path_factory.mktemp("pages"), count(), None
    with chromium(folder) as tab:

        def opened(name, screen="desktop"):
            nonlocal current
            tab.resize(*SCREENS[screen])
            # Loading a large page is most of a test's time, so one that is as it opened is kept.
            if name != current or tab.each("html", "e.scrollTop") != [0]:
                page = folder / f"{next(numbers)}.html"  # A new address has no scroll to restore.
                page.write_text(html.render(items[name]), encoding="utf-8")
                tab.open(page)
                current = name
            return tab

        yield opened


def in_view(tab, selector):
    return tab.each(selector, IN_VIEW)


def scrolls_sideways(tab):
    return tab.each("html", "e.scrollWidth > e.clientWidth") != [False]


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize(
    "name", ["wide", "old write", "many blocks", "long message", "decode node", "prefill node"]
)
def test_it_opens_on_the_clashing_cells(show, items, name, screen):
    tab = show(name, screen)
    assert in_view(tab, "h1, .message") == [True, True]
    assert set(in_view(tab, "#fault .clash-read")) == {True}
    assert all(in_view(tab, "#fault .pool td, #fault .pool th"))
    shown = tab.each("#fault .pool tbody th", "Number(e.textContent.split(' ')[1])")
    assert shown == sorted(items[name].finding.violation.blocks[:4])
    assert not scrolls_sideways(tab)


@pytest.mark.parametrize("screen", SCREENS)
@pytest.mark.parametrize(("name", "what"), [("stall", "nothing"), ("no block", "admitted")])
def test_with_no_guilty_block_it_opens_on_the_failing_step(show, items, name, what, screen):
    tab = show(name, screen)
    assert in_view(tab, ".message, #fault .failing") == [True, True]
    assert tab.each(".message", "e.scrollHeight <= e.clientHeight") == [True]
    [text] = tab.each("#fault .failing", "e.innerText")
    assert text.startswith(items[name].history[-1].title) and what in text
    named = set(re.findall(r"'(\w)'", items[name].message))
    assert named & set(tab.each("#fault .request", "e.textContent"))
    assert not scrolls_sideways(tab)


def test_a_write_long_before_the_read_is_marked_in_both_charts(show, items):
    tab, violation = show("old write"), items["old write"].finding.violation
    [block], writer = violation.blocks, violation.writer
    describe = "[e.parentNode.cells[0].textContent, e.title.split('written by ')[1]]"
    assert writer and tab.each(".pool .clash-write", describe) == [[f"block {block}", writer]] * 2
    assert len(tab.each("main .pool thead span", "0")) == MAX_COLUMNS + 1
    assert tab.each("main .pool .gap", "e.textContent")[1:] == ["abort"]


def test_a_wide_chart_starts_at_its_end_with_the_names_of_its_blocks(show):
    tab = show("wide", "phone")
    assert len(tab.each("main .pool tbody tr", "0")) > MAX_BLOCKS
    assert len(tab.each("main .pool thead span", "0")) == MAX_COLUMNS
    assert tab.each(".scroll", "e.scrollWidth > e.clientWidth") == [True]
    tab.each(".scroll", "scrollTo(0, e.offsetTop)")
    row = "main .pool tbody tr:first-child"
    assert in_view(tab, f"{row} th, {row} td:last-child") == [True, True]


@pytest.mark.parametrize("name", ["wide", "decode node", "stall", "no journal"])
def test_the_legend_explains_all_that_is_drawn(show, items, name):
    tab = show(name)
    assert in_view(tab, "#legend") == [True]
    drawn = tab.each(".pool td, .pool th, tbody, .request", "[...e.classList]")
    keys = tab.each("#legend .key, #legend .request", "[...e.classList]")
    assert set().union(*drawn) <= set().union(*keys)

    colours = dict(tab.each("#legend .request", COLOUR))
    assert list(colours) == [each.request for each in items[name].finding.scenario.arrivals]
    assert len(set(colours.values())) == min(len(colours), 8)
    for text, colour in tab.each(".pool td:not(:empty), .steps .request", COLOUR):
        assert colour == colours[text.split("+")[0]]
    assert ("P, D" in tab.each("#legend dt", "e.textContent")) == (name == "decode node")


def test_the_page_forbids_itself_scripts_and_requests(show):
    tab = show("no block")
    inject = """{
      e.append(Object.assign(document.createElement("script"), {text: "window.ran = true"}));
      return "ran" in window;
    }"""
    assert tab.each("script, [src], [href]", "e.outerHTML") == []
    assert tab.each("body", inject) == [False]


@pytest.mark.parametrize(
    "mutant",
    ["never-zeroes", "copies-only-states", "store-does-not-pin", "unguarded-warm-up", "unclipped"],
)
def test_what_no_request_did_is_not_put_down_to_one_called_none(mutant):
    """Zeroing, copies, transfers and warm-up write blocks, and have no request or no step."""
    item = first_found(mutant)
    # The flags may give None, which is how vLLM spells "unset".
    page = html.render(item).partition("<h2>Matching flags")[0]
    assert not re.search(r"\bNone\b", page)
    names = set(re.findall(r'class="request [^>]*>(.*?)<', page))
    assert names == {each.request for each in item.finding.scenario.arrivals}
