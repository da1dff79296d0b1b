"""Proves vLLM's integer kernels from their IR."""

from collections.abc import Sequence

from pagedcheck.kernels.ir.signature import Compiled, Signature
from pagedcheck.proofs.kernels.contracts import CONTRACTS as CONTRACTS
from pagedcheck.proofs.kernels.contracts import Contract
from pagedcheck.proofs.kernels.theorems import prove
from pagedcheck.spec.checked import Checked


def one_for_each_body(launches: Sequence[Signature]) -> list[Signature]:
    """A kernel with a contract once for each body, and any other kernel once."""
    signatures: dict[object, Signature] = {}
    for each in launches:
        bodies = (each.constants.get(c.switch) for c in CONTRACTS if c.covers(each))
        signatures.setdefault((each.module, each.path, *bodies), each)
    return list(signatures.values())


def compile_checks(kernels: Sequence[Compiled]) -> list[Checked]:
    """Whether each compiles for sm_90."""
    by_name: dict[str, list[Compiled]] = {}
    for kernel in kernels:
        by_name.setdefault(kernel.signature.path, []).append(kernel)
    return [_compiles(name, bodies) for name, bodies in by_name.items()]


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
