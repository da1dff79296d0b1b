"""Downloads, against an index that is a local folder."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from pagedcheck.adapters.trees import releases
from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.spec.errors import CouldNotCheck, UsageError


def test_two_runs_at_once_download_once(index):
    downloads = []
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda _: find_tree("1.2.3", downloads.append), range(2))
    assert first == second
    assert len(downloads) == 1
    assert [path.name for path in first.root.rglob("*.*")] == ["__init__.py"]


def test_an_interrupted_download_leaves_no_broken_cache(index, monkeypatch):
    def interrupted(wheel, folder):
        (folder / "vllm").mkdir()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(releases, "_unpack", interrupted)
        find_tree("1.2.3")
    assert (find_tree("1.2.3").root / "vllm" / "__init__.py").is_file()


def test_an_unknown_release_is_the_users_mistake(index):
    with pytest.raises(UsageError, match=r"no vLLM release 9\.9\.9.*1\.2\.3"):
        find_tree("9.9.9")


def test_no_index_is_not(index):
    next(index.iterdir()).unlink()
    with pytest.raises(CouldNotCheck, match="Could not download"):
        find_tree("1.2.3")


def test_a_cache_that_cannot_be_written_is_named(index, tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(CouldNotCheck, match="PAGEDCHECK_CACHE"):
        find_tree("1.2.3")


def test_a_package_that_only_this_tree_imports_is_not_blamed_on_the_extra(cli, tmp_path):
    (tmp_path / "tree/vllm").mkdir(parents=True)
    (tmp_path / "tree/vllm/__init__.py").write_text("import a_new_dependency")
    ran = cli("check", "--vllm", "tree")
    assert ran.status == 3 and "imports 'a_new_dependency', which is not installed" in ran.err


def test_a_release_does_not_take_to_the_gpu_of_the_machine(cli, edits, root, tmp_path):
    """0.24.0 chooses its platform as it is imported. This copy finds a GPU on any machine."""
    finds_one = "../platforms/__init__.py", r"is_cuda = False", "is_cuda = True"
    tree = edits.edited_copy(find_tree("0.24.0").root, [finds_one], tmp_path / "tree")
    trace = root / "counterexamples" / "placeholder-accepted-as-draft" / "v2-accepts.json"
    ran = cli("replay", trace, "--vllm", tree)
    assert ran.status == 1, ran.err
