"""Needs 0.36.0. The Mamba layer has the alignments of Qwen's GDN under VLLM_BATCH_INVARIANT=1."""

from functools import partial
from unittest.mock import patch

from harness import Engine, managers
from sessions import speak

BLOCK = 1024
ALIGNED = partial(
    managers.MambaManager.layer_config,
    num_prefill_checkpoint_blocks=1,
    prefill_checkpoint_alignment=64,
    prefill_chunk_alignment=64,
)


def start():
    with patch.object(managers.MambaManager, "layer_config", ALIGNED):
        return Engine(("full", "mamba"), BLOCK, caching=True, max_num_batched_tokens=2 * BLOCK)


def is_prefilled(engine, request):
    for _ in range(100):
        engine.step()
    done, total = request.num_computed_tokens, request.num_prompt_tokens
    print(f"{done} of {total} tokens are computed, {request.status.name}.")
    return done >= total


def prompt(length):
    engine = start()
    return is_prefilled(engine, engine.add("a", length))


def session(length):
    engine = start()
    speak(engine, "a", range(100))
    engine.step()
    return is_prefilled(engine, speak(engine, "a", range(100, length)))


assert [prompt(2 * BLOCK + extra) for extra in (0, 1, 2)] == [True, False, True]
assert [session(BLOCK + extra) for extra in (0, 1, 2)] == [True, False, True]
