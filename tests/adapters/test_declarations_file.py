"""`.pagedcheck.toml`, as people save it."""

import pytest

from pagedcheck.adapters.trees.declarations import FILE, declarations_in, line_for
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.finding import Cause

CAUSE = Cause(("crash.no-exception", 'KeyError in "é" | _[_] \\'), frozenset({"spec", "abort"}))


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_suggested_lines_can_be_added_in_any_order(tmp_path, encoding, newline):
    lines = (
        line_for("renamed", "log_stats", "collect_stats"),
        line_for("accepted", CAUSE.text, "why"),
        line_for("irrelevant", "SchedulerOutput.note", "only logged"),
        line_for("renamed", "vllm.v1.request", "vllm.v1.requests"),
    )
    (tmp_path / FILE).write_bytes(newline.join(lines).encode(encoding))
    declared = declarations_in(tmp_path)
    assert [Cause.from_text(text) for text in declared.accepted] == [CAUSE]
    assert list(declared.renamed) == ["log_stats", "vllm.v1.request"]
    assert declared.irrelevant == {"SchedulerOutput.note": "only logged"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('renames.a = "b"', "renames"),
        ("renamed.a = b", "line 1"),
        ('renamed.a = "os.system(1)"', "neither a plain name"),
        ('renamed.a = "b"\nrenamed.b = "a"', "circle"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, cause):
    (tmp_path / FILE).write_text(text)
    with pytest.raises(UsageError, match=rf"{FILE}: .*{cause}"):
        declarations_in(tmp_path)
