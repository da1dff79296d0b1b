"""After a reset of both caches, `AllBlocksCleared` follows the blocks of the next step."""

from unittest.mock import Mock

from harness import Engine

store = {"kv_connector": "SimpleCPUOffloadConnector", "kv_role": "kv_both"}
transfer = store | {"kv_connector_extra_config": {"num_cpu_blocks": 64}}
engine = Engine(caching=True, kv_events=True, transfer=transfer)
publisher = engine.scheduler.kv_event_publisher = Mock()
assert engine.scheduler.reset_prefix_cache(reset_connector=True)
engine.add("a", list(range(40)))
engine.retire(engine.launch())

events = [event for call in publisher.publish.call_args_list for event in call.args[0].events]
names = [type(event).__name__ for event in events]
cached = len(engine.scheduler.kv_cache_manager.block_pool.cached_block_hash_to_block)
print(f"Published {names}, with {cached} blocks cached.")
assert cached and names[-2:] == ["BlockStored", "AllBlocksCleared"]
