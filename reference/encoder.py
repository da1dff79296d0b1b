"""The encoder cache, with the plainest policy: it keeps what the latest step reads, and no more."""

from collections.abc import Iterable

from pagedcheck.reference.request import Request
from pagedcheck.spec.protocols.engine import Work


class Encoder:
    def __init__(self) -> None:
        self.kept: set[str] = set()

    def plan(self, step: Iterable[tuple[Request, Work]]) -> list[str]:
        """Fill in what each request encodes. Returns the outputs that the worker is to drop."""
        read: set[str] = set()
        for request, work in step:
            for index in self.items_read(request, work):
                if (name := request.arrive.media[index].name) not in self.kept | read:
                    work.encodes = (*work.encodes, index)
                read.add(name)
        dropped, self.kept = self.kept - read, read
        return sorted(dropped)

    def items_read(self, request: Request, work: Work) -> list[int]:
        """Also one that a hit or an earlier chunk ended inside."""
        items, end = enumerate(request.arrive.media), work.start + work.num_tokens
        return [index for index, item in items if item.overlaps(work.start, end)]
