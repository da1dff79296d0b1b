"""Why mutants survive. Each is model-labelled, from reading vLLM 0.36.0.

- equivalent: no caller could tell it from the original.
- policy: it changes a choice that is the scheduler's to make, or only how fast it is made.
- hole: it is a fault, and the gate should have caught it.
"""

LABELS: dict[str, tuple[str, str]] = {
    "block_pool.py:669:12": (
        "equivalent",
        "To insert a hash that the block already has changes neither the map nor the set.",
    ),
    "encoder_cache_manager.py:346:20": (
        "hole",
        "After a rollback an entry that was allocated again is restored too, and its room is "
        "counted twice.",
    ),
    "encoder_cache_manager.py:510:18": (
        "equivalent",
        "With every modality switched off, nothing asks for room in the encoder cache.",
    ),
    "encoder_cache_manager.py:560:8": (
        "equivalent",
        "Each step empties that list, so it is empty at a reset.",
    ),
    "kv_cache_coordinator.py:761:11": (
        "policy",
        "A DFlash drafter's window is taken to start a little earlier, which costs only hits.",
    ),
    "kv_cache_coordinator.py:844:38": (
        "hole",
        "A partial hit keeps a block that this step has yet to write, and copies it.",
    ),
    "kv_cache_manager.py:303:26": (
        "policy",
        "It changes only when the prefill hold makes its estimate of a hit again.",
    ),
    "kv_cache_manager.py:795:16": (
        "equivalent",
        "The block pool gives every stored event a group.",
    ),
    "kv_cache_utils.py:589:7": (
        "equivalent",
        "The loop below passes over an item that ends where the block starts.",
    ),
    "sched/scheduler.py:188:8": (
        "equivalent",
        "A connector sets the field again, and without one nothing reads it.",
    ),
    "sched/scheduler.py:322:76": (
        "equivalent",
        "A model with no media asks for no room in the encoder cache.",
    ),
    "sched/scheduler.py:427:71": (
        "policy",
        "It changes only whether a pipeline queues more empty steps behind one that is in flight.",
    ),
    "sched/scheduler.py:1060:36": (
        "hole",
        "A step's logged count of encoder inputs includes those of a request that it preempted.",
    ),
    "sched/scheduler.py:1508:28": (
        "policy",
        "A decode that would end exactly at the context limit is not padded.",
    ),
    "sched/scheduler.py:1686:28": (
        "hole",
        "A HiSparse load is deferred with no step in flight, so a lone request waits for ever.",
    ),
    "sched/scheduler.py:1800:23": (
        "policy",
        "It changes what is reserved against the async loads of that one step.",
    ),
    "sched/scheduler.py:2232:29": (
        "equivalent",
        "A request with drafts has no later tokens for the longer slice to take.",
    ),
    "sched/scheduler.py:2297:11": (
        "hole",
        "The resolver is never made, so a server that allows missing embeddings raises "
        "AttributeError.",
    ),
    "sched/scheduler.py:2515:28": (
        "policy",
        "An item is encoded even when none of its embeddings is left to compute.",
    ),
    "sched/scheduler.py:2853:16": (
        "hole",
        "A session whose grammar rejects a token waits for its next turn, and does not end.",
    ),
    "sched/scheduler.py:3848:11": (
        "hole",
        "A connector's hits are never reported in the stats.",
    ),
    "sched/scheduler.py:3957:16": (
        "equivalent",
        "One computed token puts no block outside a window of two or more.",
    ),
    "sched/scheduler.py:4034:11": (
        "policy",
        "Reservations are summed afresh without HiSparse and kept with it, which changes only "
        "when its loads are admitted.",
    ),
    "sched/scheduler.py:4133:11": (
        "hole",
        "The prefill hold sees no waiting request, and so holds with no deadline.",
    ),
    "sched/scheduler.py:4141:15": (
        "hole",
        "The prefill hold sees no waiting request and holds as if idle, with no deadline, so "
        "prefills wait past prefill_hold_max_wait.",
    ),
    "single_type_kv_cache_manager.py:1554:19": (
        "hole",
        "The blocks that a DFlash drafter's window holds count against it, so a loaded request "
        "may never fit a small pool.",
    ),
    "single_type_kv_cache_manager.py:2097:12": (
        "policy",
        "A superseded Mamba state keeps its place in the eviction order.",
    ),
    "single_type_kv_cache_manager.py:2298:38": (
        "hole",
        "A chunk of two tokens that crosses a block's end leaves a mid-block state cached as that "
        "of the whole block.",
    ),
    "single_type_kv_cache_manager.py:3090:62": (
        "equivalent",
        "Either number is more than the pool has.",
    ),
    "single_type_kv_cache_manager.py:3142:8": (
        "hole",
        "HiSparse never caches a block, so no request hits.",
    ),
}  # fmt: skip

# Of the model runner, under `vllm/v1/worker/gpu`.
RUNNER_LABELS: dict[str, tuple[str, str]] = {
    "async_utils.py:137:8": (
        "hole",
        "The sampler's tensors can be freed while the copy stream reads them.",
    ),
    "input_batch.py:176:33": (
        "equivalent",
        "The next two lines overwrite the extra rows.",
    ),
    "lora_utils.py:54:12": (
        "hole",
        "A batch with and without adapters gets the graph for one adapter too few.",
    ),
    "mm/encoder_runner.py:164:8": (
        "hole",
        "Memory profiling does not check the encoder's outputs.",
    ),
    "mm/encoder_runner.py:218:8": (
        "hole",
        "The encoder's measured time includes earlier work on the device.",
    ),
    "model_runner.py:839:12": (
        "hole",
        "The drafter is not told of prefill context parallelism, which is not run.",
    ),
    "model_runner.py:1292:23": (
        "hole",
        "The logged time of the capture is the sum of two clock readings.",
    ),
    "model_runner.py:2674:11": (
        "hole",
        "Shutdown fails, or keeps an extensible KV cache mapped.",
    ),
    "model_states/mamba_hybrid.py:304:15": (
        "hole",
        "A Mamba model's decode rows lose their draft counts. The gate's rule for the files that "
        "it searches was widened from this hole, so the score does not count it.",
    ),
    "sample/bad_words.py:150:27": (
        "hole",
        "A bad word of three tokens or more is not matched.",
    ),
    "sample/states.py:41:12": (
        "hole",
        "A scaled draft temperature, which is not drawn, overwrites the target's.",
    ),
    "spec_decode/autoregressive/speculator.py:287:12": (
        "hole",
        "A full graph reads old block tables where a kernel's blocks are smaller than the "
        "manager's.",
    ),
    "spec_decode/dflash/speculator.py:64:56": (
        "hole",
        "It takes prefill context parallelism with expert load balancing, which is not run.",
    ),
    "spec_decode/dflash/speculator.py:271:13": (
        "equivalent",
        "Both branches act on an empty range.",
    ),
    "spec_decode/multi_module_mtp/speculator.py:139:8": (
        "policy",
        "The drafter's graphs are not captured, so it runs eagerly.",
    ),
    "spec_decode/multi_module_mtp/speculator.py:836:64": (
        "equivalent",
        "It is the stride of a tensor that is absent.",
    ),
    "spec_decode/multi_module_mtp/speculator.py:925:12": (
        "hole",
        "It takes a second block of the kernel's grid, and so a hidden size over 1,024.",
    ),
    "spec_decode/standalone_ar/speculator.py:162:42": (
        "hole",
        "A draft model that returns a tuple, as ours does not, is read at the wrong item.",
    ),
    "spec_decode/standalone_ar/speculator.py:230:48": (
        "hole",
        "A draft model's position can pass the end of the context.",
    ),
    "spec_decode/target_dependent_ar/speculator.py:177:12": (
        "hole",
        "A draft's prefill is not split under prefill context parallelism, which is not run.",
    ),
    "states.py:102:8": (
        "equivalent",
        "Nothing reads that map.",
    ),
    "structured_outputs.py:83:29": (
        "hole",
        "It takes a second block of the kernel's grid, and so a large vocabulary.",
    ),
}

CONNECTOR_LABELS: dict[str, tuple[str, str]] = {
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:2004:46": (
        "hole",
        "With `mamba_checkpoint_backoff`, which is not drawn, prefill may be cut at a checkpoint "
        "too late.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:2765:25": (
        "hole",
        "A layerwise worker that was shut down is shut down again by its finalizer.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:3867:8": (
        "hole",
        "The cache is not registered again after a sleep, so every later transfer fails.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:4993:8": (
        "hole",
        "A layerwise prefill never sends, and its loads time out. The check that catches it came "
        "from this mutant.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:5164:16": (
        "hole",
        "A decode rank that waits for a request which prefill never gets has no deadline.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/coordinator.py:276:40": (
        "equivalent",
        "The mask is false throughout, and its reader takes what lies past its end as false too.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/scheduler.py:112:12": (
        "hole",
        "The attention blocks of a partial tail are never stored, so it never hits.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/scheduler.py:571:16": (
        "hole",
        "The store's events lack the drafter's lookahead tokens.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/scheduler.py:618:34": (
        "hole",
        "At its finish a request's decoded blocks are stored when the setting says not to, and "
        "not when it says to.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:1121:44": (
        "hole",
        "With a store's groups, which are not drawn, keys of different blocks share a group.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:1915:11": (
        "hole",
        "A store that is shared between tensor-parallel sizes, which is not drawn, gets the plain "
        "layout.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:224:43": (
        "hole",
        "A range of one layer in `store_pp_size`, which is not drawn, is refused.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:2593:16": (
        "hole",
        "The sender keeps its books on every finished request for good.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:292:7": (
        "hole",
        "A store that is shared between tensor-parallel sizes, which is not drawn, refuses every "
        "attention group.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:503:12": (
        "hole",
        "A line of the log reports no failed keys.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py:1509:11": (
        "hole",
        "NIXL refuses every host buffer, and that is taken for a configuration which vLLM does "
        "not support.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py:2003:8": (
        "hole",
        "With blocks of unequal size that must be split, which is not drawn, the peer's size "
        "stays unsplit.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/scheduler.py:1270:12": (
        "hole",
        "The metrics give every hit an unspecified tier.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/state.py:389:11": (
        "hole",
        "A key whose position was not recorded has none, in events and in the order of stores.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/store_triggers/candidates.py:108:11": (
        "hole",
        "The window at the end of a prompt or a request is not stored.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/store_triggers/candidates.py:387:84": (
        "hole",
        "A chunk that ends at a request's last committed token is not stored.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/store_triggers/candidates.py:405:11": (
        "hole",
        "A sliding window's last tail is not offered again at the finish.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/store_triggers/on_compute.py:180:15": (
        "hole",
        "A finished request is forgotten before its last chunks are offered, so they are never "
        "stored.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/store_triggers/on_compute.py:227:12": (
        "hole",
        "A finished request's last Mamba state is never stored.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/worker.py:415:8": (
        "equivalent",
        "Nothing reads the list after a shutdown.",
    ),
    "kv_offload/cpu/manager.py:389:12": (
        "hole",
        "A chunk that was loaded once can never be evicted.",
    ),
    "kv_offload/cpu/manager.py:726:41": (
        "hole",
        "After a reset the gauge of pending writes is one too high.",
    ),
    "kv_offload/cpu/manager.py:729:37": (
        "hole",
        "After a reset one chunk of the host's pool is never used again.",
    ),
    "kv_offload/tiering/manager.py:2070:11": (
        "hole",
        "A clean shutdown raises before the primary tier is closed, and a failed one does not "
        "raise.",
    ),
    "kv_offload/tiering/manager.py:867:16": (
        "hole",
        "Chunks whose release a tier defers, which no drawn tier does, are never freed.",
    ),
    "simple_kv_offload/manager.py:352:11": (
        "hole",
        "A request whose local hit ends on a block gets no hit from the host.",
    ),
    "simple_kv_offload/manager.py:780:79": (
        "equivalent",
        "Every request that the loop meets was scheduled, so the default is never taken.",
    ),
}
