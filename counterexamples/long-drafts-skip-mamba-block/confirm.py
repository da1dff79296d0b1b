"""With blocks of 16, 15 drafts are safe and 16 are not."""

from harness import Engine
from vllm.v1.outputs import DraftTokenIds
from vllm.v1.worker.mamba_utils import mamba_state_copy_boundary

BLOCK = 16
DENSE = {"prefix_cache_retention_interval": None}


def start(drafts, prompt_len, **options):
    engine = Engine(
        ("full", "mamba"), BLOCK, caching=True, method="ngram", drafts=drafts, **options
    )
    return engine, engine.add("a", prompt_len, max_tokens=100)


def caches_unsaved_state(drafts):
    """One step accepts all its drafts, and its real token is the last of a block."""
    engine, request = start(drafts, BLOCK - 1, cache=DENSE)
    engine.step()
    engine.scheduler.update_draft_token_ids(DraftTokenIds(["a"], [[1] * drafts]))
    engine.retire(engine.launch(), accepting={"a"})
    end = request.num_computed_tokens
    assert end == BLOCK + drafts
    # The kernel's own choice of the one entry to save, run as plain Python.
    choose = getattr(mamba_state_copy_boundary, "fn", mamba_state_copy_boundary)
    _, _, saved = choose(BLOCK, end, BLOCK)
    engine.step()

    later = engine.add("b", request.all_token_ids[: BLOCK + 1])
    hit = engine.scheduler.kv_cache_manager.get_computed_blocks(later)[1]
    print(f"{drafts} drafts: entry {saved} is saved, and a later prompt hits {hit} tokens.")
    return hit == BLOCK and saved != 0


def lists_block_twice(drafts):
    """Two steps are scheduled as if all drafts were accepted, and the first accepts none."""
    engine, _ = start(drafts, BLOCK - 1, async_scheduling=True)
    table = list(engine.launch().scheduled_new_reqs[0].block_ids[1])
    for _ in range(2):
        (new,) = engine.launch().scheduled_cached_reqs.new_block_ids
        table += new[1] if new else []
    # The second step then starts after BLOCK tokens, and writes one entry for each of its rows.
    entry = (BLOCK + drafts) // BLOCK
    written = table[entry : entry + 1 + drafts]
    print(f"{drafts} drafts: {len(written)} states go to {len(set(written))} blocks.")
    return len(set(written)) < len(written)


assert [caches_unsaved_state(drafts) for drafts in (15, 16)] == [False, True]
assert [lists_block_twice(drafts) for drafts in (15, 16)] == [False, True]
