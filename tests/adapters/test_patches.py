"""Patches: where they go, and their application to a module that is already imported."""

import importlib
import sys

import pytest

from pagedcheck.adapters.trees.patches import DoesNotApply, Patch, edits_between, patched
from pagedcheck.adapters.trees.patching import applied

SOURCE = """\
class Base:
    def size(self):
        return 1


class Pool(Base):
    def size(self):
        usual = super().size()
        return usual

    def name(self):
        return "pool"
"""


def patch_to(new, old=SOURCE, file="pool.py"):
    return Patch(tuple(edits_between(file, old.splitlines(True), new.splitlines(True))))


LARGER = patch_to(SOURCE.replace("return usual", "return usual + 1"))
RENAMED = patch_to(SOURCE.replace('"pool"', '"heap"'))


def test_a_patch_holds_no_line_of_the_tree_and_finds_its_place_after_a_move(tmp_path):
    assert [edit.adds for edit in LARGER.edits] == ["        return usual + 1\n"]
    (tmp_path / "pool.py").write_bytes(("import os\n" * 9 + SOURCE).replace("\n", "\r\n").encode())
    text = patched(tmp_path, [LARGER, RENAMED])["pool.py"]
    assert text.endswith(SOURCE.replace("return usual", "return usual + 1").replace("pool", "heap"))


def test_it_does_not_apply_to_other_code_or_across_another_patch(tmp_path):
    with pytest.raises(DoesNotApply, match="there is no pool"):
        patched(tmp_path, [LARGER])
    (tmp_path / "pool.py").write_text(SOURCE)
    with pytest.raises(DoesNotApply, match="two edits change line 9"):
        patched(tmp_path, [LARGER, patch_to(SOURCE.replace("return usual", "return 0"))])
    (tmp_path / "pool.py").write_text(SOURCE.replace("super().size()", "2"))
    with pytest.raises(DoesNotApply, match="has changed where line 9 was"):
        patched(tmp_path, [LARGER])


def test_an_imported_module_runs_the_patch_and_then_its_own_code_again(tmp_path, monkeypatch):
    (tmp_path / "a_pool.py").write_text(SOURCE)
    (tmp_path / "its_sizes.py").write_text("ONE = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    pool = importlib.import_module("a_pool").Pool()
    new = SOURCE.replace("return usual", "return usual + self.spare()")
    new += "\n    def spare(self, times=2):\n        return times * more() + super().size()\n"
    texts = {
        "a_pool.py": "from its_sizes import more\n" + new,
        "its_sizes.py": "ONE = 1\n\n\ndef more():\n    return 10 * ONE\n",
    }
    with applied(tmp_path, texts):
        assert pool.size() == 22
    assert pool.size() == 1 and not hasattr(pool, "spare")
