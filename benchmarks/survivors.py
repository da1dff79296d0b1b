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
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:2685:11": (
        "hole",
        "Only the finalizer shuts Mooncake's worker down, so its threads, sockets and bootstrap "
        "server are never stopped.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:3722:39": (
        "hole",
        "A line of the start-up log reports twice as many collapsed views as there are.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:3865:11": (
        "hole",
        "The cache is not registered again after a sleep, so every later transfer fails.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:4457:11": (
        "policy",
        "A consumer wakes its receiver each step to send no heartbeats, and a producer never has "
        "any.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/coordinator.py:143:42": (
        "hole",
        "The store allows partial hits where the scheduler does not, so with unequal block sizes "
        "a lookup can end off the scheduler's block or fail an assertion.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/coordinator.py:320:63": (
        "equivalent",
        "A manager returns one list of blocks for each group that it is asked about.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/scheduler.py:694:8": (
        "hole",
        "A tail that is stored at finish has its Mamba state and no attention blocks, so it never "
        "hits unless an earlier save had them.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:1229:20": (
        "hole",
        "A put with failed keys counts as saved, so its blocks are never tried again and the "
        "back-off from a full store ends at once.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py:1001:12": (
        "hole",
        "NIXL's pull connector refuses to start in any configuration.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py:1759:12": (
        "hole",
        "The cache stays registered with NIXL while a sleep releases its memory, and is "
        "registered twice afterwards.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py:3239:15": (
        "policy",
        "A peer's back-off is forgotten at the very instant of the limit, and not just after it.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/base_worker.py:3277:20": (
        "hole",
        "The address of a released peer is kept for ever, so the map grows with each peer that "
        "has had an address of its own.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/scheduler.py:875:20": (
        "hole",
        "The chunk before a partial tail is not looked up, so the request waits for it to be seen "
        "as readable, or loses its whole hit if it is missing.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/store_triggers/candidates.py:151:45": (
        "hole",
        "At finish the first chunk of a window that is yet to be stored can be taken for stored, "
        "and the hits that need it are lost.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/store_triggers/candidates.py:387:40": (
        "hole",
        "A finished request counts as no longer than its prompt, so the chunks of output that are "
        "left to its finish are never stored.",
    ),
    "kv_offload/cpu/manager.py:104:48": (
        "hole",
        "One chunk too many counts as evictable, so the usage gauge is wrong and a store that "
        "would fit in part can be refused whole.",
    ),
    "kv_offload/cpu/manager.py:396:52": (
        "hole",
        "The count of evictable chunks grows with each load, so the usage gauge goes negative and "
        "a store that would fit in part can be refused whole.",
    ),
    "kv_offload/cpu/manager.py:830:8": (
        "hole",
        "The gauge of retained chunks is never reported.",
    ),
    "kv_offload/tiering/manager.py:430:8": (
        "equivalent",
        "Both callers of a tier's serve_external_requests have already marked the step as polled, "
        "so the call does nothing.",
    ),
    "kv_offload/tiering/manager.py:1403:8": (
        "equivalent",
        "The new context differs only in its token counts, which no tier reads before "
        "on_request_finished has recorded the final ones.",
    ),
    "kv_offload/tiering/manager.py:1835:8": (
        "policy",
        "A request whose promotion found no room gets no second try after a preemption, and "
        "recomputes chunks that others can still hit.",
    ),
    "simple_kv_offload/manager.py:1467:20": (
        "equivalent",
        "Both callers clean up only a request with no store events, so the loop never runs.",
    ),
    "simple_kv_offload/manager.py:741:58": (
        "hole",
        "Each stored boundary state takes two CPU blocks and never frees the second, so the pool drains and an allocation can raise.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/worker.py:291:75": (
        "hole",
        "A store that the worker refused is reported as done, so a later hit loads a CPU chunk that was never written.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:902:70": (
        "hole",
        "With group semantics on, boundary keys are grouped by the field before their hash, so unrelated prefixes share one lifecycle group and each is split from its own chunk's.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/scheduler.py:1313:12": (
        "hole",
        "When the core drops a committed hit, the tiering manager keeps its chunks pinned for as long as the request runs, so they cannot be evicted for other stores.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:2705:16": (
        "hole",
        "Shutdown leaves the producer's bootstrap server running with its port bound.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/offloading/scheduler.py:528:20": (
        "hole",
        "Ready chunks count down and never fill a window, so sliding-window and Mamba models lose their offloaded hits.",
    ),
    "kv_offload/cpu/worker.py:467:22": (
        "hole",
        "A fatal copy error is never recorded, so the direction keeps taking work and shutdown releases memory that a copy may still write.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/scheduler.py:674:23": (
        "equivalent",
        "Only Mamba groups hand off a tail at finish, and every Mamba group is one of the store's boundary-state groups, so the line is never reached.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/scheduler.py:327:29": (
        "hole",
        "Without save_decode_cache a producer stores nothing after a request's first prefill chunk and no boundary state that is handed off while it runs.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/push_worker.py:195:12": (
        "hole",
        "A replicated PCP rank above 0 never reports its sends as done, so the prefiller never frees those requests' blocks.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:3678:57": (
        "equivalent",
        "It differs only for an attention cache of one block, which is the null block, so no request could run or be transferred.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/worker.py:3018:67": (
        "policy",
        "With async lookups, one lookup at a time starts by default when its request arrives, which is a supported setting and only moves the lookup earlier.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:3548:19": (
        "hole",
        "The transfer time in Mooncake's metrics and logs is the sum of two clock readings.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake/mooncake_connector.py:3870:32": (
        "hole",
        "After the first wake the cache still counts as unregistered, so the next sleep releases its memory while Mooncake has it registered, and it is registered twice afterwards.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/mooncake_store/scheduler.py:662:11": (
        "equivalent",
        "A Mamba tail ends at a reusable prefix or a junction, both at least one token short of the end of the prefill, so the two are never equal.",
    ),
    "../distributed/kv_transfer/kv_connector/v1/nixl/push_worker.py:847:8": (
        "hole",
        "The checksums that came with a push never reach the scheduler.",
    ),
}
