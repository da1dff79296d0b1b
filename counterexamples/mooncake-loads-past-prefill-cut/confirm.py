"""With three drafts on one node and one on the other, Mooncake loads the wrong KV."""

from unittest.mock import Mock

from harness import Engine
from vllm.distributed.kv_transfer.kv_connector.v1.mooncake import mooncake_connector

MODEL = {"method": "mtp", "mtp_modules": 3}
MOONCAKE = {"kv_connector": "MooncakeConnector"}


class Accepted(Exception):
    """The prefill node's worker has gone on to pair the ranks."""


class Worker(mooncake_connector.MooncakeConnectorWorker):
    def __init__(self, engine):
        self.vllm_config, self.kv_cache_config = engine.config, engine.scheduler.kv_cache_config
        self.transfer_topo = Mock(handshake_target_ranks=Mock(side_effect=Accepted))

    def _build_xfer_metadata(self, blocks, **_):
        return mooncake_connector.MooncakeXferMetadata("decode", 0, 1, 0, blocks, [], [], [])


def transfer(prompt, prefill_drafts, decode_drafts):
    """The tokens computed and loaded, and by how many blocks the pairs are shifted."""
    prefill = Engine(**MODEL, drafts=prefill_drafts, transfer=MOONCAKE | {"kv_role": "kv_producer"})
    prefill.add("a", prompt, do_remote_decode=True, transfer_id="t")
    step, outputs = prefill.step()
    computed = step.num_scheduled_tokens["a"]
    _, offered = prefill.launch().kv_connector_metadata.reqs_to_send["a"]
    assert not outputs["a"].kv_transfer_params

    decode = Engine(**MODEL, drafts=decode_drafts, transfer=MOONCAKE | {"kv_role": "kv_consumer"})
    peer = {"remote_engine_id": "prefill", "remote_bootstrap_addr": "never contacted"}
    request = decode.add("a", prompt, do_remote_prefill=True, transfer_id="t", **peer)
    pulls = decode.launch().kv_connector_metadata.reqs_to_recv["prefill"]
    targets = pulls["a"].local_block_ids

    message = Worker(decode)._build_pull_metadata(pulls, include_layout=True)
    try:
        Worker(prefill).send_kv_to_decode(b"", None, message).send(None)
    except ValueError as error:
        print(f"The prefill node refuses the peer: {error}")
        return None
    except Accepted:
        pass

    groups = decode.scheduler.kv_cache_config.kv_cache_groups
    sources, _, refusal = mooncake_connector._grouped_block_pairs(offered, targets, groups, 1)
    assert refusal is None
    shift = offered[0].index(sources[0][0])
    print(f"Computed {computed} tokens, loaded {request.num_computed_tokens}, {shift=}.")
    return computed, request.num_computed_tokens, shift


results = [transfer(100, 3, 1), transfer(97, 1, 3)]
assert results == [(98, 100, 0), (97, 95, 1)], results
