"""Proves vLLM's integer kernels from their IR."""

from collections.abc import Sequence

from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.kernels import ir
from pagedcheck.kernels.ir.signature import Compiled, Signature
from pagedcheck.kernels.runner.process import call_in_process
from pagedcheck.proofs.kernels.contracts import CONTRACTS, Contract
from pagedcheck.proofs.kernels.theorems import prove
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.errors import CouldNotCheck


def check_ir(tree: Tree, proofs_only: bool = False) -> list[Checked]:
    """Whether each kernel of the suite compiles for sm_90, and then the theorems."""
    try:
        kernels = compile_kernels(tree, record_signatures(tree, proofs_only))
    except CouldNotCheck as error:
        return [Checked("kernel IR", "not-checked", str(error))]
    by_name: dict[str, list[Compiled]] = {}
    for kernel in [] if proofs_only else kernels:
        by_name.setdefault(kernel.signature.path, []).append(kernel)
    checks = [_compiles(name, bodies) for name, bodies in by_name.items()]
    return checks + [check for contract in CONTRACTS for check in theorems_of(contract, kernels)]


def record_signatures(tree: Tree, proofs_only: bool = False) -> list[Signature]:
    """A kernel with a contract once for each body, and any other kernel once."""
    signatures: dict[object, Signature] = {}
    for each in call_in_process(tree, "cpu", f"{ir.__name__}.examples:record", proofs_only):
        bodies = (each.constants.get(c.switch) for c in CONTRACTS if c.covers(each))
        signatures.setdefault((each.module, each.path, *bodies), each)
    return list(signatures.values())


def compile_kernels(tree: Tree, signatures: Sequence[Signature]) -> list[Compiled]:
    return list(call_in_process(tree, "compile", f"{ir.__name__}.compiler:compile_all", signatures))


def _compiles(kernel: str, bodies: list[Compiled]) -> Checked:
    name = f"compiles for sm_90: {kernel}"
    for body in bodies:
        if body.error:
            return Checked(name, "differs" if body.is_rejected else "not-checked", body.error)
    return Checked(name, "agrees", fields={"cubin_bytes": [body.cubin_bytes for body in bodies]})


def theorems_of(contract: Contract, kernels: Sequence[Compiled]) -> list[Checked]:
    bodies = [kernel for kernel in kernels if contract.covers(kernel.signature)]
    settings = {body.signature.constants.get(contract.switch) for body in bodies}
    if not bodies:
        problem = "was never launched"
    elif settings not in ({None}, {False, True}):
        problem = f"was launched with only one setting of {contract.switch}"
    elif any(body.error for body in bodies):
        problem = "does not compile"
    else:
        return prove(contract, bodies)
    return [Checked(contract.name, "not-checked", f"{contract.kernel} {problem}.")]
