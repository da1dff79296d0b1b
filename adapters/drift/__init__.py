"""What happens when vLLM renames, moves or drops something that the adapter uses.

`renames` is the table to edit, and `respelling` applies it. `vocabulary` asks a tree what it has,
`usage` lists what the adapter uses, and `losses` holds the two against each other. `errors` deals
with what only shows at run time. None of them imports vLLM.
"""

from pagedcheck.adapters.drift.usage import needed_by as needed_by
from pagedcheck.adapters.drift.vocabulary import has as has
