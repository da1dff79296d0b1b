"""The drafter's spare block pushes the window's first block out of the copy to the host."""

from harness import Engine

STAGED = {"kv_connector": "NixlConnector", "kv_role": "kv_producer", "kv_buffer_device": "cpu"}


def offered_but_not_copied(**drafter):
    engine = Engine(groups=("full", "sliding"), window=128, transfer=STAGED, **drafter)
    engine.add("a", 1006, do_remote_decode=True)
    step, outputs = engine.step()
    copied = step.kv_connector_metadata.reqs_to_save["a"].local_block_ids[1]
    offered = outputs["a"].kv_transfer_params["remote_block_ids"][1]
    print(f"{drafter or 'No drafter'}: copies {copied}, offers {offered}")
    return set(offered) - set(copied) - {0}


assert not offered_but_not_copied()
assert offered_but_not_copied(method="eagle", drafts=3)
