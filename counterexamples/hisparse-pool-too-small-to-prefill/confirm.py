"""HiSparse starts with a pool in which a lone long prompt preempts itself for ever."""

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.hisparse import connector

HISPARSE = {
    "kv_connector": "HiSparseConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"host_pool_gib": 0.01},
}
BLOCK, BUDGET, TOP_K = 64, 8192, 2048


def smallest_pool(context):
    """The null block, the indexer's blocks, one step's device pages and the hot buffer."""
    return 1 + (context + BUDGET + 2 * TOP_K) // BLOCK


def start(context, spare, caching=False):
    return Engine(
        ("sparse", "indexer"),
        BLOCK,
        num_blocks=smallest_pool(context) + spare,
        max_model_len=context,
        max_num_batched_tokens=BUDGET,
        caching=caching,
        transfer=HISPARSE,
        top_k=TOP_K,
    )


def ends(context, spare, caching=False, late=True):
    """The real worker copies a step's pages in the next step, and so is `late` to report them."""
    engine = start(context, spare, caching)
    request, previous = engine.add("a", context - 1), {}
    for _ in range(60):
        step = engine.launch()
        copies = {p.transfer_id: 1 for p in step.kv_connector_metadata.command.page_transfers}
        done, previous = previous if late else copies, copies
        report = connector.HiSparseConnectorWorkerMetadata(done, done)
        engine.retire(step, kv_connector_worker_meta=report)
        if request.is_finished():
            break
    print(
        f"{context=}, {spare=}, {caching=}, {late=}: {request.status.name}"
        f" after {request.num_preemptions} preemptions."
    )
    return request.is_finished()


try:
    start(32768, -1)
except ValueError:
    print("vLLM refuses a pool of one block fewer.")
else:
    raise AssertionError("That is not the smallest pool.")

# The last two pages of the previous chunk are never released, however fast the worker is.
assert not ends(32768, spare=0, late=False)
assert not ends(32768, spare=1)
assert ends(32768, spare=2)
assert ends(32768, spare=0, caching=True)

# The second chunk comes before the first has reached the host.
assert not ends(16384, spare=127)
assert not ends(16384, spare=0, caching=True)
assert ends(16384, spare=128)
assert ends(16384, spare=2, late=False)
