"""The proofs over Triton's IR, on vLLM's kernels and on copies of them with a fault each."""

import runpy

from pagedcheck.adapters.trees.releases import Tree, find_tree
from pagedcheck.execution.pool import Pool
from pagedcheck.proofs.kernels import theorems_of
from pagedcheck.proofs.kernels.claims import CLAIMS
from pagedcheck.proofs.kernels.contracts import CONTRACTS
from pagedcheck.proofs.kernels.theorems import prove
from pagedcheck.properties.kernel_runner import KernelRunner
from pagedcheck.properties.target import Target

_, GATHER, WRITES = CONTRACTS

# For each theorem, an edit of its kernel that must refute it.
FAULTS = {
    "slot-mappings.no-overflow": (
        "block_numbers * kv_block_size + block_offsets",
        "(block_numbers * 2 * kv_block_size) // 2 + block_offsets",
    ),
    "slot-mappings.in-bounds": ("mask=is_local & is_real_req", "mask=is_local & (offset >= 0)"),
    "slot-mappings.follows-rule": (
        "local_positions % kv_block_size",
        "local_positions % 16",
    ),
    "slot-mappings.writes-all": (
        "range(start_idx, end_idx, TRITON_BLOCK_SIZE)",
        "range(start_idx, end_idx, 2 * TRITON_BLOCK_SIZE)",
    ),
    "gather-tables.no-overflow": ("req_idx * stride", "req_idx * 4 * stride.to(tl.int32) // 4"),
    "gather-tables.in-bounds": ("batch_idx >= num_reqs", "batch_idx > num_reqs"),
    "gather-tables.follows-rule": ("first_pos - reach, 0", "first_pos - reach + 1, 0"),
    "gather-tables.writes-all": (
        "block_ids, mask=offset < num_blocks",
        "block_ids, mask=(offset >= num_null) & (offset < num_blocks)",
    ),
    "staged-writes.no-overflow": ("cu_end - cu_start", "cu_end + cu_end - cu_start - cu_end // 1"),
    "staged-writes.in-bounds": (" if pid > 0 else 0", ""),
    "staged-writes.follows-rule": ("+ cu_start + block", "+ block"),
    "staged-writes.writes-all": ("block < content_len", "block < content_len - 1"),
}
HARMLESS = ("mask = block < content_len", "mask = content_len - block > 0")
BEYOND_US = ("mask = block < content_len", "mask = block < tl.max(content_len + 0 * block)")
BROKEN = ("mask = block < content_len", "mask = block < tl.arange(0, 3)")


def edited_kernels(root, folder, edits):
    """For each name, the compiled bodies of a copy of its contract's kernel with that edit."""
    release = find_tree("0.35.0")
    edited_copy = runpy.run_path(root / "benchmarks/edits.py")["edited_copy"]
    tree = Tree("edited", edited_copy(release.root, [], folder))
    with Pool(Target(tree, kernels=True)) as pool:
        recorded, wanted = pool.submit(KernelRunner.signatures, True).result(), []
        for number, (name, (contract, (old, new))) in enumerate(edits.items()):
            for signature in filter(contract.covers, recorded):
                source = (folder / f"{signature.module.replace('.', '/')}.py").read_text()
                assert not old or source.count(old) == 1, name
                (folder / f"vllm/copy_{number}.py").write_text(source.replace(old, new))
                wanted.append((name, signature._replace(module=f"vllm.copy_{number}")))
        kernels = pool.submit(KernelRunner.compile, [each for _, each in wanted]).result()
    bodies = {name: [] for name in edits}
    for (name, _), kernel in zip(wanted, kernels, strict=True):
        bodies[name].append(kernel)
    return bodies


def results(checks):
    return {check.name: check.result for check in checks}


# One test, so that the import of vLLM is not repeated in each of pytest's processes.
def test_each_theorem_is_proved_of_the_kernel_and_refuted_by_its_fault(root, tmp_path):
    by_name = {contract.name: contract for contract in CONTRACTS}
    assert FAULTS.keys() == {f"{name}.{claim}" for name in by_name for claim in CLAIMS}
    edits = {name: (contract, ("", "")) for name, contract in by_name.items()}
    edits |= {name: (by_name[name.partition(".")[0]], edit) for name, edit in FAULTS.items()}
    edits |= {"harmless": (WRITES, HARMLESS), "beyond us": (WRITES, BEYOND_US)}
    bodies = edited_kernels(root, tmp_path, edits | {"broken": (WRITES, BROKEN)})

    for contract in CONTRACTS:
        checks = theorems_of(contract, bodies[contract.name])
        assert [check.result for check in checks] == ["proved"] * len(CLAIMS), checks
        assert all(body.cubin_bytes for body in bodies[contract.name])
        assert len(checks[0].fields["assumptions"]) >= 5
    for name in FAULTS:
        (check,) = prove(edits[name][0], bodies[name], [name.partition(".")[2]])
        assert (check.name, check.result) == (name, "refuted"), check
    assert set(results(theorems_of(WRITES, bodies["harmless"])).values()) == {"proved"}

    # What is not a proof is never taken for one.
    (check,) = prove(GATHER, bodies["gather-tables.no-overflow"], ["in-bounds"])
    assert check.result == "unknown" and "overflow is not excluded" in check.detail
    checks = theorems_of(WRITES, bodies["beyond us"])
    assert {check.result for check in checks} == {"unknown"}, checks
    assert bodies["broken"][0].is_rejected and "power of 2" in bodies["broken"][0].error
    assert results(theorems_of(WRITES, bodies["broken"])) == {WRITES.name: "not-checked"}
    assert results(theorems_of(GATHER, bodies[GATHER.name][:1])) == {GATHER.name: "not-checked"}
    assert prove(WRITES, bodies[WRITES.name], ["in-bounds"], limit=1)[0].result == "unknown"
    body = bodies[WRITES.name][0]
    renamed = body._replace(signature=body.signature._replace(constants={}, axes=2))
    assert "without BLOCK_SIZE" in prove(WRITES, [renamed], ["in-bounds"])[0].detail

    def contradictory(launch):
        output = WRITES.state(launch)
        launch.assume_each("", launch.tensors["write_starts_ptr"], lambda start, _: start < 0)
        return output

    checks = prove(WRITES._replace(state=contradictory), bodies[WRITES.name])
    assert {check.result for check in checks} == {"unknown"}
    assert "meets the assumptions" in checks[0].detail
