"""Downloads, against an index that is a local folder."""

import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from pagedcheck.adapters.trees import releases
from pagedcheck.adapters.trees.releases import find_tree
from pagedcheck.spec.errors import CouldNotCheck, UsageError


@pytest.fixture
def index(tmp_path, monkeypatch):
    folder = tmp_path / "index"
    folder.mkdir()
    with zipfile.ZipFile(folder / "vllm-1.2.3-py3-none-any.whl", "w") as wheel:
        wheel.writestr("vllm/__init__.py", "")
        wheel.writestr("vllm/_C.so", "large")
        wheel.writestr(
            "vllm-1.2.3.dist-info/METADATA", "Metadata-Version: 2.1\nName: vllm\nVersion: 1.2.3\n"
        )
        wheel.writestr("vllm-1.2.3.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("PAGEDCHECK_CACHE", str(tmp_path / "cache"))
    return folder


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
