"""The catalogue of invariants, each named `family.claim`."""

CATALOGUE: dict[str, str] = {
    "transfer.counts-match": (
        "The prefill and decode tables of an attention group end at the same block, and each pair"
        " of transferred blocks covers the same positions."
    ),
    "transfer.clipped-covers-computed": (
        "The block ids handed to a connector cover the computed tokens, and no more. State and"
        " cross-attention groups are handed over whole."
    ),
    "hash.lookahead-known": "A block is hashed only once it and its lookahead tokens are known.",
    "hash.equal-means-equal": (
        "Equal hashes mean an equal salt, adapter, prefix, media and lookahead; equal content has"
        " equal hashes."
    ),
    "content.target-kv": "The target model reads only KV that was written for exactly its prefix.",
    "content.draft-kv": (
        "The drafter reads only KV that was written for exactly its prefix and lookahead tokens."
    ),
    "content.state": "A recurrent layer resumes from the state of exactly its prefix.",
    "content.cached": (
        "A block in the prefix cache holds the KV or state that its hash stands for, and none"
        " outlives a reset."
    ),
    "content.sent": "What is sent or stored is the finished KV of the request that it is sent for.",
    "content.zeroed": (
        "A block that held a recurrent state, or KV of another precision, is zeroed before"
        " attention uses it."
    ),
    "content.encoder-output": (
        "The worker has the encoder's output for all media that it runs, and the input for all"
        " that it encodes."
    ),
    "content.scratch": "A request's ring or cross-attention KV holds what that request put there.",
    "content.warm-up": "A dummy run changes no block but the null block, and no block table.",
    "ownership.exclusive": (
        "A block that one request still needs enters another table only through a cache hit."
    ),
    "ownership.held": "No block is free while a table or a transfer needs it.",
    "ownership.load-is-alone": "No queued step reads or writes a block that an async load fills.",
    "holding.bounded": "A request holds no more blocks than its cache groups need.",
    "holding.idle-is-empty": (
        "When the engine is idle every block and encoder slot is free, exactly once."
    ),
    "holding.host-memory": (
        "When the engine is idle the scheduler keeps nothing for ended requests, and nothing larger"
        " than its pool accounts for."
    ),
    "step.within-budget": "A step stays within the token and encoder budgets.",
    "step.drafts-fit": (
        "A request has at most K drafts, each with a row of its own after one real token. Padding"
        " is all or nothing."
    ),
    "step.within-context": "No scheduled position lies past the context limit.",
    "step.slots-reserved": "The tables cover every scheduled position and the drafter's slots.",
    "step.within-plan": (
        "The worker's table rows, as sized at startup, hold every table, and the blocks set aside"
        " for one request are enough for its last token."
    ),
    "step.within-settings": (
        "A step keeps to the operator's limits: on active requests, on loads, on drafts by batch"
        " size, on chunking, on what an admission leaves free, and during a pause."
    ),
    "step.describes-itself": (
        "What a step says of itself is true: its totals, its relayed tokens, and the flags that"
        " order loads, polling and grammar masks."
    ),
    "step.whole-media": "Where media may not be split, no chunk ends inside an item.",
    "step.masks-grammars": "A step masks each request that samples under a grammar, and no other.",
    "step.rows-available": "The worker never holds more requests than it has rows for.",
    "step.adapters-fit": "A step needs no more LoRA adapters than the worker holds at once.",
    "step.continues": (
        "A step continues a live request where the worker left it, over tokens that are known."
    ),
    "output.same-as-alone": (
        "A request emits the tokens that it would emit alone, each position once."
    ),
    "output.stops-on-time": (
        "A request ends exactly at its stop token, its max_tokens or the context limit. After a"
        " failed load it fails or goes on, as the policy says."
    ),
    "output.delivered": (
        "An output goes to its request's client, with the logprobs of exactly its tokens. Each"
        " client is told once of each of its requests that ends."
    ),
    "stats.match-books": "The statistics that the scheduler reports equal the simulator's counts.",
    "progress.finishes": "Once arrivals stop and all transfers land, every request ends.",
    "progress.preemption-frees": "No request is preempted for memory that can't be released yet.",
    "progress.call-returns": "Every call into the scheduler returns.",
    "reuse.hits-in-full": "With no eviction in between, a request hits as far as the rules allow.",
    "reuse.verifies-drafts": "A request that decodes alone, with room, has its drafts verified.",
    "reuse.opt-out": "A request that skips the prefix cache takes nothing from it or a store.",
    "reuse.stores-in-full": (
        "A store with room saves every hashed prompt block, also one that is hashed late or at"
        " finish, and the blocks of outputs if it is told to."
    ),
    "events.well-formed": (
        "A stored event gives each hash its own parent, tokens, lookahead, adapter, group and flat"
        " extra keys."
    ),
    "events.mirror-cache": (
        "A subscriber that applies the KV or encoder events ends up with the cache's keys."
    ),
    "connector.claim-fits": "A connector claims no more tokens than the request can take.",
    "crash.no-exception": "The scheduler raises nothing on a legal history.",
    "crash.process-survives": "The scheduler does not kill its process.",
}

KERNEL_CATALOGUE: dict[str, str] = {
    "kernel.equals-reference": (
        "A kernel writes what its reference does and nothing else: integers exactly, floats to a"
        " tolerance."
    ),
    "kernel.in-bounds": "Every load and store stays inside the tensor that its pointer came from.",
    "kernel.any-order": "A launch gives the same result with its programs in reverse order.",
    "kernel.drops-placeholders": (
        "A placeholder draft is never accepted, and never becomes an input id or a drafter's token."
    ),
    "kernel.keeps-distribution": (
        "Rejection sampling emits tokens with the target model's distribution, padded or not."
    ),
}
"""These are about the worker's kernels, so no scenario breaks them."""
