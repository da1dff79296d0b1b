import ast
import subprocess
import sys
from xml.etree import ElementTree

import pytest
from msgspec.structs import replace

from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.cli.export import render
from pagedcheck.spec.config import CacheGroup, Config, ConnectorConfig, NodeConfig
from pagedcheck.spec.errors import CouldNotCheck
from pagedcheck.spec.invariants import CATALOGUE
from pagedcheck.spec.scenario import Abort, Arrive, Land, ResetCache, Scenario, Tick, WarmUp
from pagedcheck.spec.trace import Trace

FULL = (CacheGroup("full", 2),)
PLAIN = Config(4, FULL, NodeConfig(3, 4, 1))
LOCAL = Arrive("a", (3,))
REMOTE = Arrive("a", (3,), disaggregated=True)


def trace_of(config, *events):
    return Trace.of(Scenario(config, events))


def pair(drafter, decode_drafts, prefill_drafts):
    return Config(
        3,
        FULL,
        NodeConfig(3, 4, 1, num_drafts=decode_drafts),
        NodeConfig(3, 4, 1, num_drafts=prefill_drafts),
        drafter,
        ConnectorConfig("nixl-pull"),
    )


BUSY = trace_of(
    Config(
        8,
        FULL,
        NodeConfig(6, 4, 2, prefix_cache=True, chunked_prefill=True, async_steps=1),
        connector=ConnectorConfig("simulated"),
    ),
    Arrive("a", (10, 11, 12, 13), max_tokens=3, external_tokens=2),
    Tick(2),
    Land(),
    Arrive("b", (10, 11, 12), max_tokens=3, stop_at=1),
    Tick(3),
    Abort("a", mid_step=True),
    ResetCache(),
)
SLIDING = (CacheGroup("sliding-window", 2, 2),)
HYBRID = (*FULL, CacheGroup("mamba", 2))
OLD = "0.24.0"
BOTH = (OLD, "0.36.0")
FAULTY = "faulty"
"""0.35.0 with the edits of `faults.py`."""

# Name: the trace, its invariant, the releases that break it, and a part of the message.
CASES = {
    "counts": (
        trace_of(pair("dflash", 1, 1), REMOTE),
        "transfer.counts-match",
        (OLD,),
        "the prefill node hands over the blocks [1, 2]",
    ),
    "clipped": (
        trace_of(pair("draft-model", 2, 1), REMOTE),
        "transfer.clipped-covers-computed",
        (OLD,),
        "The connector is given [1, 2]",
    ),
    "mispaired": (
        trace_of(pair("dflash", 1, 1), Arrive("a", (3, 4), disaggregated=True)),
        "content.target-kv",
        (OLD,),
        "Request 'a' reads position 0",
    ),
    "window": (
        trace_of(
            Config(4, SLIDING, NodeConfig(4, 4, 1), connector=ConnectorConfig("simulated")),
            Arrive("a", (10, 11, 12), external_tokens=3),
        ),
        "content.target-kv",
        BOTH,
        "Request 'a' reads position 1",
    ),
    "overrun": (
        trace_of(Config(2, FULL, NodeConfig(2, 2, 1)), Arrive("a", (10,), 2, min_tokens=2)),
        "output.stops-on-time",
        (OLD,),
        "It should end after 1",
    ),
    "drafter": (
        trace_of(
            Config(8, FULL, NodeConfig(5, 4, 1, False, True, num_drafts=1), drafter="draft-model"),
            Arrive("a", (10, 11, 12, 13, 14)),
        ),
        "step.within-budget",
        (FAULTY,),
        "The drafter needs 5 input rows",
    ),
    "parent": (
        trace_of(
            Config(8, FULL, NodeConfig(5, 2, 1, True, True, kv_events=True)),
            Arrive("a", tuple(range(10, 17))),
        ),
        "events.well-formed",
        (FAULTY,),
        "another parent or tokens",
    ),
    "retained": (
        trace_of(
            Config(12, (*FULL, CacheGroup("sliding-window", 2, 10)), NodeConfig(30, 12, 2, True)),
            Arrive("a", tuple(range(10, 17)), max_tokens=3),
            Tick(),
            Arrive("b", (10, 11, 3)),
        ),
        "reuse.hits-in-full",
        (FAULTY,),
        "Request 'b' hits 0 tokens",
    ),
    # Only the planner's cache config has the scheduler zero what a state has left in a block.
    "zeroed": (
        trace_of(
            Config(6, HYBRID, NodeConfig(5, 6, 1)),
            Arrive("a", (10,)),
            Arrive("b", (11, 12, 13, 14, 15)),
        ),
        "content.zeroed",
        (),
        "",
    ),
    "push": (
        trace_of(replace(pair(None, 0, 0), connector=ConnectorConfig("nixl-push")), REMOTE),
        "progress.finishes",
        (),
        "",
    ),
    "busy_content": (BUSY, "content.target-kv", (), ""),
    "busy_progress": (BUSY, "progress.finishes", (), ""),
    "busy_ownership": (BUSY, "ownership.held", (), ""),
}

SPIN = """

@pytest.fixture(autouse=True)
def spin(engine):
    engine.scheduler.schedule = lambda: [None for _ in iter(int, 1) if False]
"""


@pytest.mark.parametrize("release", [*BOTH, FAULTY])
def test_exported_tests_fail_exactly_on_the_broken_releases(
    release, plain_environment, tmp_path, request
):
    tree = request.getfixturevalue("faulty_tree") if release == FAULTY else find_tree(release)
    expected = {}
    for name, (trace, invariant, broken, message) in CASES.items():
        if release == FAULTY and FAULTY not in broken:
            continue
        (tmp_path / f"test_{name}.py").write_text(render(trace, invariant))
        expected[f"test_{name}"] = message if release in broken else None
    if release == OLD:
        hang = render(trace_of(PLAIN, Arrive("a", (10,))), "progress.call-returns")
        (tmp_path / "test_hang.py").write_text(hang + SPIN)
        expected["test_hang"] = "does not return"

    environment = plain_environment(tree.root) | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "--tb=line", "--junitxml=report.xml"]
    run = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    cases = {
        c.get("classname"): c for c in ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    }
    assert cases.keys() == expected.keys(), run.stdout
    for name, message in expected.items():
        assert [child.tag for child in cases[name]] == ["failure"] * bool(message), run.stdout
        if message:
            assert message in cases[name][0].get("message")


@pytest.mark.parametrize("invariant", CATALOGUE)
def test_a_file_needs_only_vllm(invariant):
    try:
        text = render(BUSY, invariant)
    except CouldNotCheck:
        return
    modules = set()
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules}
    assert packages - sys.stdlib_module_names == {"pytest", "torch", "vllm"}
    assert max(map(len, text.splitlines())) <= 100


def test_a_plain_trace_leaves_out_what_it_does_not_need():
    text = render(trace_of(PLAIN, Arrive("a", (10,)), Tick(2), Land()), "crash.no-exception")
    assert '    engine.add("a", [10])\n    engine.step(2)\n    drain(engine)\n' in text
    assert not any(word in text for word in ("connector", "self.memory", "draft", "abort"))


@pytest.mark.parametrize(
    "hostile",
    [
        '"""\nimport os; os.system("x")\n"""',
        "'); raise SystemExit #",
        "{{ 7 * 7 }} {% raw %}  #? false",
        "\\\r\x00\u202e\n\n\n\ndef f(): ...",
        "\U0001f600" * 64,
    ],
)
def test_text_from_a_trace_stays_text(hostile):
    def parsed(name, salt, note):
        trace = trace_of(PLAIN, Arrive(name, (10,), salt=salt), Abort(name))
        text = render(replace(trace, note=note, invariant=note), "content.target-kv")
        assert text.isascii() and max(map(len, text.splitlines())) <= 100
        return ast.parse(text)

    tame = parsed("NAME", "SALT", "")
    for node in ast.walk(tame):
        if isinstance(node, ast.Constant) and node.value in ("NAME", "SALT"):
            node.value = hostile if node.value == "NAME" else hostile * 9
    assert ast.dump(parsed(hostile, hostile * 9, hostile)) == ast.dump(tame)


@pytest.mark.parametrize(
    ("config", "events", "invariant", "reason"),
    [
        (PLAIN, [REMOTE], "mine.\nown", "not a built-in invariant"),
        (PLAIN, [REMOTE, WarmUp()], "crash.no-exception", "warm-up"),
        (
            Config(4, (*FULL, CacheGroup("cross-attention", 2, 2)), NodeConfig(4, 4, 1)),
            [REMOTE],
            "crash.no-exception",
            "cross-attention",
        ),
        (pair("eagle", 1, 0), [REMOTE], "crash.no-exception", "one-sided-drafter"),
        (
            replace(
                BUSY.config,
                connector=ConnectorConfig("offloading", "kv_both", store_blocks=4, eviction="arc"),
            ),
            [LOCAL],
            "crash.no-exception",
            "eviction",
        ),
        (
            BUSY.config,
            [replace(LOCAL, external_tokens=1, external_persists=True)],
            "progress.finishes",
            "external_persists",
        ),
        (
            Config(
                6,
                HYBRID,
                NodeConfig(5, 6, 1),
                connector=ConnectorConfig("simulated", sync_loads=True),
            ),
            [LOCAL],
            "content.state",
            "the order",
        ),
        (BUSY.config, [LOCAL, ResetCache()], "content.cached", "a reset"),
        (BUSY.config, [replace(LOCAL, load_failure="request")], "output.stops-on-time", "policy"),
        (PLAIN, [Tick()], "progress.finishes", "no request"),
        (PLAIN, [REMOTE], "transfer.counts-match", "can't fail"),
        (pair("dflash", 1, 1), [Arrive("a", (3,))], "content.sent", "can't fail"),
        (PLAIN, [REMOTE], "content.draft-kv", "can't fail"),
        (PLAIN, [REMOTE], "events.well-formed", "can't fail"),
    ],
)
def test_refusals_give_a_reason_in_one_line(config, events, invariant, reason):
    with pytest.raises(CouldNotCheck, match=reason) as refusal:
        render(trace_of(config, *events), invariant)
    assert "\n" not in str(refusal.value)
