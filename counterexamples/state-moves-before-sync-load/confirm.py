"""A step loads a Mamba state into one block and runs in the next, and the runner copies first."""

import ast
import linecache
from pathlib import Path

import harness
import vllm

BLOCK = 1024
BENCH = {"kv_connector": "DecodeBenchConnector", "kv_role": "kv_both"}


def runs_in_loaded_block(prompt_len):
    engine = harness.Engine(("full", "mamba"), BLOCK, caching=True, transfer=BENCH)
    engine.add("a", prompt_len)
    step = engine.launch()
    assert step.has_sync_kv_loads
    assert step.num_scheduled_tokens == {"a": 1}
    loaded = step.kv_connector_metadata.reqs_to_fill["a"][0][1]
    running = step.scheduled_new_reqs[0].block_ids[1][(prompt_len - 1) // BLOCK]
    print(f"{prompt_len} tokens: the state is loaded into {loaded}, and runs in block {running}.")
    return running in loaded


def lines_calling(method):
    """Where `execute_model` calls it. The runner needs a GPU, so its source is read."""
    path = Path(vllm.__path__[0], "v1/worker/gpu/model_runner.py")
    tree = ast.parse("".join(linecache.getlines(str(path))))
    (body,) = (
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and node.name == "execute_model"
    )
    calls = (node for node in ast.walk(body) if isinstance(node, ast.Call))
    return [call.lineno for call in calls if method in ast.unparse(call.func)]


assert runs_in_loaded_block(2 * BLOCK)
assert not runs_in_loaded_block(2 * BLOCK + 1)
copies, loads = lines_calling(".preprocess_state"), lines_calling("kv_connector.pre_")
print(f"The runner copies the state at lines {copies}, and starts the load at lines {loads}.")
assert max(copies) < min(loads)
