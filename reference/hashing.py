"""Block hashes, which cover the tokens that a drafter reads ahead (C1)."""

from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout


class Hasher:
    def __init__(self, layout: Layout) -> None:
        self.block_size = layout.hash_block_size
        self.lookahead = layout.lookahead.depth

    def extend(self, request: Request) -> None:
        """Hash each block that the request's tokens now complete."""
        request.hashes += self.next_hashes(request, self.num_hashes(request) - len(request.hashes))

    def num_hashes(self, request: Request) -> int:
        return rules.num_hashes(request.known, self.lookahead, self.block_size)

    def next_hashes(self, request: Request, count: int) -> list[int]:
        first, chain = len(request.hashes), request.hashes[-1:] or [0]
        for index in range(first, first + count):
            start = index * self.block_size
            end = start + self.block_size + self.lookahead
            content = (*request.tokens[start:end], *self.extra_keys(request, start, end))
            chain.append(hash((chain[-1], *content)))
        return chain[1:]

    def extra_keys(self, request: Request, start: int, end: int) -> tuple[object, ...]:
        return request.extra_keys(start, end)
