"""NIXL's bidirectional transfer, for the `confirm.py` scripts."""

NIXL = {
    "kv_connector": "NixlConnector",
    "kv_role": "kv_both",
    "kv_connector_extra_config": {"bidirectional_kv_xfer": True},
}


def last_turn(num_tokens):
    """What a proxy passes on of a turn that the decode node keeps in seven blocks."""
    return {
        "remote_block_ids": [list(range(1, 8))],
        "remote_num_tokens": num_tokens,
        "remote_engine_id": "decode",
        "remote_request_id": "a",
        "remote_host": "never contacted",
        "remote_port": 0,
    }
