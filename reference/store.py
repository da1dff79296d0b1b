"""The reference's own offloading connector: a store keyed by hash, which never evicts (C11)."""

from pagedcheck.reference.pool import BlockPool
from pagedcheck.reference.request import Request
from pagedcheck.spec import rules
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.protocols.transfers import Connector, Load, Store, Tables, Transfer


class StoreConnector(Connector):
    def __init__(self, layout: Layout, requests: dict[str, Request]) -> None:
        self.layout = layout
        self.block_size = layout.groups[0].block_size
        self.requests = requests
        self.stored: set[object] = set()
        self.issued: set[object] = set()
        self.jobs: dict[int, Store] = {}
        self.local_hits: dict[str, int] = {}
        self.transfers: list[Transfer] = []

    def keys(self, request: Request) -> list[int]:
        """The prefix cache's own hashes, so that they cover the lookahead too."""
        return request.hashes

    def lookup(self, request: str, known: int, local: int) -> tuple[int | None, bool]:
        keys, self.local_hits[request] = self.keys(self.requests[request]), local
        most = rules.max_claim(known, 0, is_async=False)  # So that no load has to be taken back.
        usable = keys[local // self.block_size : most // self.block_size]
        found = next((i for i, key in enumerate(usable) if key not in self.stored), len(usable))
        return found * self.block_size, found > 0

    def allocated(self, request: str, tables: Tables, external: int) -> None:
        if external:
            pairs = list(zip(self.keys(self.requests[request]), tables[0], strict=False))
            first = self.local_hits[request] // self.block_size
            self.transfers.append(Load(request, pairs[first:]))

    def save(self, request: Request, pool: BlockPool) -> None:
        """Store each block that is by now both computed and hashed."""
        depth, size = self.layout.lookahead.depth, self.block_size
        connector = self.layout.config.connector
        decoded = request.known - 1 if connector and connector.stores_decodes else 0
        wanted = max(request.prompt_len, decoded)
        end = rules.publishable(min(request.settled, wanted), request.known, depth, size)
        ready = zip(self.keys(request), request.tables[0][: end // size], strict=False)
        pairs = [(key, block) for key, block in ready if key not in self.issued]
        if pairs:
            self.issued.update(key for key, _ in pairs)
            job = len(self.issued)
            self.jobs[job] = Store(request.name, pairs, job)
            self.transfers.append(self.jobs[job])
            for _, block in pairs:
                self.pin(block, pool)

    def pin(self, block: int, pool: BlockPool) -> None:
        pool.share(block)

    def end_job(self, job: int, pool: BlockPool) -> None:
        pairs = self.jobs.pop(job).pairs
        self.stored.update(key for key, _ in pairs)
        self.unpin([block for _, block in reversed(pairs)], pool)

    def unpin(self, blocks: list[int], pool: BlockPool) -> None:
        pool.release(blocks)

    def finished(self, request: str, tables: Tables, completed: bool) -> bool:
        return False
