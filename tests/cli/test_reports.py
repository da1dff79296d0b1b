"""Text from a trace stays text in every format."""

import json
import re
import shlex
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from scenarios import arrive, node, scenario

from pagedcheck.cli.reports import html, junit, markdown, terminal
from pagedcheck.cli.reports.report import Item, Report
from pagedcheck.cli.reports.serve_flags import serve_commands
from pagedcheck.properties.runner import Runner
from pagedcheck.properties.target import Target
from pagedcheck.spec.config import ConnectorConfig
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.scenario import Arrive, Tick
from pagedcheck.spec.trace import loads

HOSTILE = "<script>x</script>\x1b[2J\x00[red]````\n# @a"
PATH = Path("it's $(here).json")


@pytest.fixture(scope="module")
def report():
    # The second request takes over the first one's blocks, which the mutant leaves cached.
    events = (arrive("a", 5), Tick(), Arrive("b", (1,) * 31), Tick(), arrive(HOSTILE, 5))
    episode = scenario(*events, main=node(num_blocks=9, prefix_cache=True))
    target = Target(mutant="reused-block-stays-cached")
    outcome = Runner(target).play(episode, record=True)
    [violation] = outcome.violations
    assert violation.invariant == "content.target-kv"
    return Report("test", [Item(Finding(episode, violation), PATH, target, outcome.journal)])


def test_the_terminal_gets_no_control_codes_or_markup(report):
    text = terminal.as_text(report)
    assert "\x1b" not in text and "\x00" not in text
    assert "[red]" in text
    assert "written by 'b' in step 2" in " ".join(text.split())


def test_the_replay_command_quotes_its_path(report):
    assert shlex.split(report.items[0].replay_command)[:3] == ["pagedcheck", "replay", str(PATH)]


def test_markdown_keeps_it_inside_code_and_carries_a_trace_that_loads(report):
    text = markdown.render(report)
    blocks = re.findall(r"^(`{3,})(\w+)\n(.*?)\n\1$", text, re.DOTALL | re.MULTILINE)
    outside = text
    for _, _, body in blocks:
        outside = outside.replace(body, "")
    assert "<script>" in text and "<script>" not in outside and "@a" not in outside
    [saved] = [body for _, language, body in blocks if language == "json"]
    assert loads(saved.encode()).scenario == report.items[0].finding.scenario


def test_junit_is_well_formed_and_counts_the_failure(report):
    suite = ElementTree.fromstring(junit.render(report))
    assert suite.get("failures") == "1"
    assert "<script>" in suite.find("testcase/failure").get("message")


def test_html_is_inert(report):
    tags = set()

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.add(tag)

    text = html.render(report.items[0])
    Page().feed(text)
    assert "td" in tags and tags.isdisjoint({"script", "link", "img"})
    assert "\x1b" not in text and "\x00" not in text


def test_serve_flags_describe_each_node():
    connector = ConnectorConfig("nixl-pull", host_buffer=True)
    episode = scenario(
        main=node(num_drafts=2), prefill=node(), drafter="ngram", connector=connector
    )
    decode, prefill = map(shlex.split, serve_commands(episode.config).values())
    speculation = json.loads(decode[decode.index("--speculative-config") + 1])
    assert speculation == {"method": "ngram", "num_speculative_tokens": 2}
    assert "--speculative-config" not in prefill
    assert json.loads(prefill[-1]) == {
        "kv_connector": "NixlConnector",
        "kv_role": "kv_producer",
        "kv_buffer_device": "cpu",
    }
