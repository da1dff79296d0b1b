"""A stand-in for a request's grammar, and the masks that a scheduler asks for."""

from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from functools import cache
from typing import Any

from vllm.v1.outputs import DraftTokenIds
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar
from vllm.v1.structured_output.request import StructuredOutputRequest

from pagedcheck.adapters.crashes import under_test
from pagedcheck.spec.config import NodeConfig
from pagedcheck.spec.errors import Unsupported
from pagedcheck.spec.scenario import Arrive

NEEDED_BY = ("structured-output",)
_DRAFT = 1
"""Where the scheduler must be shown drafts. Our grammars allow any."""


class Grammar(StructuredOutputGrammar):  # type: ignore[misc]
    """Allows any text or none, and remembers what it is fed. A real one takes a tokenizer."""

    def __init__(self, allows: bool, rules_out: Callable[[int], int] | None) -> None:
        self.allows, self.rules_out = allows, rules_out
        self.tokens: list[int] = []

    def accept_tokens(self, request_id: str, tokens: Sequence[int]) -> bool:
        self.tokens += tokens
        return self.allows

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens

    def rollback(self, num_tokens: int) -> None:
        del self.tokens[len(self.tokens) - num_tokens :]

    def is_terminated(self) -> bool:
        return False

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        bitmask[batch_index] = -1
        if self.rules_out is not None:
            word, bit = divmod(self.rules_out(len(self.tokens)), 32)
            bitmask.numpy().view("uint32")[batch_index, word] -= 1 << bit

    def reset(self) -> None:
        self.tokens.clear()


def begin_compiling(
    request: Any, arrive: Arrive, rules_out: Callable[[int], int] | None
) -> Callable[[], Sequence[int]]:
    """Returns what ends the compiling, and gives the list of the tokens that the grammar is fed."""
    if arrive.grammar_failure == "compiling" and not _survives_a_bad_grammar():
        raise Unsupported("this vLLM leaves it to its front end to reject a bad grammar")
    request.structured_output_request.grammar = future = Future[Grammar]()

    def end() -> Sequence[int]:
        grammar = Grammar(arrive.grammar_failure == "none", rules_out)
        if arrive.grammar_failure == "compiling":
            future.set_exception(ValueError("The grammar does not compile."))
        else:
            future.set_result(grammar)
        return grammar.tokens

    return end


@cache
def _survives_a_bad_grammar() -> bool:
    """Whether the scheduler is handed the error as a value, for it to fail that one request."""
    return "Exception" in str(StructuredOutputRequest.grammar.fget.__annotations__["return"])


def mask(scheduler: Any, output: Any, node: NodeConfig, bound: Collection[str]) -> Sequence[str]:
    """The requests that the step masks. Under async scheduling a grammar must see the worker's
    drafts before it can mask them.
    """
    names = list(output.num_scheduled_tokens)
    if node.async_steps and any(name in bound for name in output.scheduled_spec_decode_tokens):
        drafts = DraftTokenIds(names, [[_DRAFT] * node.num_drafts for _ in names])
        fill = scheduler.update_draft_token_ids_in_output
        under_test("update_draft_token_ids_in_output", fill, drafts, output)
    masks = under_test("get_grammar_bitmask", scheduler.get_grammar_bitmask, output)
    return masks.structured_output_request_ids if masks else ()
