"""The marks of a test that needs a GPU. `pytest -m cuda` runs those."""

import shutil

import pytest

needs_gpu = [
    pytest.mark.cuda,
    pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="there is no GPU"),
]
