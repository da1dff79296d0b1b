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
        for index in range(len(request.hashes), self.num_hashes(request)):
            request.hashes.append(hash((self.parent(request), *self.window(request, index))))

    def num_hashes(self, request: Request) -> int:
        return rules.num_hashes(request.known, self.lookahead, self.block_size)

    def parent(self, request: Request) -> object:
        return request.hashes[-1] if request.hashes else request.arrive.salt

    def window(self, request: Request, index: int) -> list[int]:
        start = index * self.block_size
        return request.tokens[start : start + self.block_size + self.lookahead]
