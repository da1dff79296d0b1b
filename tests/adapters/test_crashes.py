"""Which line an exception from the code under test is laid to."""

import pytest

from pagedcheck.adapters import crashes
from pagedcheck.spec.protocols.engine import EngineCrash


@pytest.mark.parametrize("environment", ["/home/me/vllm/.venv", "/conda/envs/vllm", "/usr"])
@pytest.mark.parametrize("library", ["queue.py", "site-packages/numpy/core.py"])
@pytest.mark.parametrize("is_installed", [False, True])
def test_a_library_is_not_taken_for_vllm(monkeypatch, environment, library, is_installed):
    stdlib = f"{environment}/lib/python3.11"
    monkeypatch.setattr(crashes, "_LIBRARIES", (stdlib, f"{stdlib}/site-packages"))
    root = f"{stdlib}/site-packages" if is_installed else "/home/me/vllm"
    names = {}
    exec(compile("def pop(): raise KeyError", f"{stdlib}/{library}", "exec"), names)
    exec(compile("\ndef schedule(): pop()", f"{root}/vllm/v1/core/sched.py", "exec"), names)
    with pytest.raises(EngineCrash) as raised:
        crashes.under_test("schedule", names["schedule"])
    assert raised.value.place == "v1/core/sched.py:2"
