import gzip
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def data(tmp_path):
    """A copy of `data/` and its plugins in the folder where `cli` runs."""
    folder = Path(__file__).with_name("data")
    for source in (folder, folder / "plugins"):
        shutil.copytree(source, tmp_path, dirs_exist_ok=True)
    for packed in list(tmp_path.rglob("*.gz")):  # A logbook is mostly its corpus, and packs well.
        packed.with_suffix("").write_bytes(gzip.decompress(packed.read_bytes()))
        packed.unlink()
    return tmp_path
