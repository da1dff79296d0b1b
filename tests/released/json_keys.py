"""The keys of each command's JSON.

`gate`, `kernels` and `prove` are slow, so the tests that run them anyway hold them to these.
"""

ALL = {"verdict", "findings"}
REPORT = ALL | {"problem"}
SEARCH = REPORT | {"episodes", "steps", "seconds"}
SEARCH |= {"checked", "not_checked", "not_run", "situations"}
CHECK_OUT = SEARCH | {"resumed"}
MERGE = SEARCH | {"shards"}
GATE = SEARCH | {"changed_lines", "unreached_lines"}
PROVE = REPORT | {"theorems"}
EXHAUST = REPORT | {"scopes", "states"}
EXPORT = REPORT | {"test"}
INVARIANTS = ALL | {"invariants"}
KERNELS = REPORT | {"kernels", "kernels_not_checked", "checks", "ran_on", "device"}
KERNELS |= {"cases", "situations", "seconds"}

_FINDING = {"invariant", "status", "features", "events", "trace", "signature", "fault", "message"}
FINDING = _FINDING | {"serve"}
KERNEL_FINDING = _FINDING | {"test", "ran_on"}
THEOREM = {"name", "result", "detail", "assumptions", "statement", "counterexample"}
SCOPE = {"name", "result", "states", "transitions", "depth", "bounds", "situations"}
KERNEL = {"name", "result", "tests", "cases"}
