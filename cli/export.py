"""Turns a trace into a pytest regression test that needs only vLLM.

The templates hold a small copy of the simulator's loop. A piece of it is kept only if the trace
has its feature, or if something already kept reads it (`uses.NAME`).
"""

import ast
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

import jinja2
from jinja2.ext import Extension

from pagedcheck.simulator.checks.reuse import retained_points
from pagedcheck.spec import rules
from pagedcheck.spec.config import (
    STORE_CONNECTORS,
    CacheGroup,
    Config,
    ConnectorConfig,
    Data,
    NodeConfig,
    plain,
)
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.features import RARE_FEATURES, RIDERS, SIDE_FEATURES, preconditions_of
from pagedcheck.spec.invariants import CATALOGUE
from pagedcheck.spec.layout import Layout
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.scenario import (
    STOP_TOKEN,
    Abort,
    Arrive,
    Land,
    ResetCache,
    Tick,
    WarmUp,
    text_token,
)
from pagedcheck.spec.trace import Trace

# Named one by one, so that a new invariant is refused until a template checks it.
_CLAIMS = {
    "transfer": "counts-match clipped-covers-computed",
    "hash": "lookahead-known equal-means-equal",
    "content": "target-kv draft-kv state cached sent zeroed",
    "ownership": "exclusive held load-is-alone",
    "holding": "bounded idle-is-empty",
    "step": "within-budget drafts-fit within-context slots-reserved rows-available continues",
    "output": "same-as-alone stops-on-time",
    "progress": "finishes preemption-frees call-returns",
    "reuse": "hits-in-full",
    "events": "well-formed mirror-cache",
    "connector": "claim-fits",
    "crash": "no-exception process-survives",
}
EXPORTABLE = {f"{family}.{claim}" for family in _CLAIMS for claim in _CLAIMS[family].split()}

_NOT_IN_THE_TEMPLATES = {
    *SIDE_FEATURES,
    *RARE_FEATURES,
    *RIDERS,
    "stored-decodes",
    "one-sided-drafter",
}
# The keys that the templates follow. Any other is refused, and so is a new one.
_KEYS: dict[type[Data], str] = {
    Config: "max_model_len groups main prefill drafter connector match_unit",
    CacheGroup: "kind block_size window",
    NodeConfig: "num_blocks token_budget max_requests prefix_cache chunked_prefill priority"
    " long_prefill_threshold async_steps pipeline_stages num_drafts admit_whole_prompt"
    " retention_interval kv_events",
    ConnectorConfig: "kind role recompute_failures host_buffer store_blocks sync_loads rounding"
    " delay_sends",
    Arrive: "event request prompt max_tokens min_tokens samples stop_at priority salt accepts"
    " proposes disaggregated external_tokens deferred_lookups load_failure",
    Tick: "event times node",
    Land: "event pick",
    Abort: "event request mid_step",
    ResetCache: "event preempt node",
}

WIDTH = 100
_PIECE = 66
"""The longest string literal that fits on a line beside its indent and its keyword."""


def render(trace: Trace, invariant: str) -> str:
    """The text of a test file that fails on a vLLM on which the trace breaks `invariant`."""
    if problem := first_problem(trace.scenario):
        raise UsageError(f"Illegal scenario: {problem}.")
    if reason := _refusal(trace, invariant):
        raise CouldNotCheck(f"No test can be exported: {reason}.")
    template, context = _template(), _context(trace, invariant)

    def render_for(names: set[str]) -> str:
        return template.render(context, uses=defaultdict(bool, dict.fromkeys(names, True)))

    # Each piece may read further names, so render until no new one turns up.
    names: set[str] = set()
    while not (read := set(_names_read(render_for(names)))) <= names:
        names |= read
    return _with_even_spacing(render_for(read))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pagedcheck.cli"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        extensions=[_LineConditions],
    )
    return environment.get_template("export.py.jinja")


class _LineConditions(Extension):
    """A template line that ends in `#? CONDITION` is kept only if the condition holds."""

    def preprocess(self, source: str, name: str | None, filename: str | None = None) -> str:
        source = re.sub(r"(?m)^(.*?)  #\? (.*)\n", r"{% if \2 %}\n\1\n{% endif %}\n", source)
        # `% STATEMENT`, as in Jinja, whose own form would swallow the blank lines after it.
        return re.sub(r"(?m)^% (.*)$", r"{% \1 %}", source)


def _names_read(text: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            yield node.attr


def _with_even_spacing(text: str) -> str:
    """Pieces that were left out leave their blank lines behind."""
    text = re.sub(r"\n{3,}", "\n\n", text)
    return re.sub(r"\n\n(?=def |class |@)", "\n\n\n", text).rstrip() + "\n"


# What can be exported


def _refusal(trace: Trace, invariant: str) -> str | None:
    config, arrivals = trace.config, trace.scenario.arrivals
    if invariant not in CATALOGUE:
        return f"{invariant[:80]!a} is not a built-in invariant"
    if invariant == "content.warm-up" or any(isinstance(event, WarmUp) for event in trace.events):
        return "vLLM's warm-up lies in its model runner, which an exported test does not start"
    if invariant not in EXPORTABLE:
        return f"there is no stand-alone check for {invariant}"
    if beyond := sorted(_NOT_IN_THE_TEMPLATES & preconditions_of(trace.scenario)):
        return f"an exported test can't drive {', '.join(beyond)}"
    if keys := sorted(set(_other_keys(trace))):
        return f"an exported test can't drive {', '.join(keys)}"
    if gap := _blind_spot(trace, invariant):
        return gap
    if not arrivals:
        return "no request arrives in the trace"
    connector, nodes = config.connector, config.nodes.values()
    kind = connector.kind if connector else None
    caches = any(node.prefix_cache for node in nodes)
    loads = _has_transfers(trace)
    sends = loads and (kind != "simulated" or _keeps_blocks(connector))
    requirements = {
        "transfer.counts-match": (_has_remote_request(trace), "a disaggregated request"),
        "transfer.": (kind, "a connector"),
        "connector.": (kind, "a connector"),
        "ownership.load-is-alone": (
            loads and connector and not connector.sync_loads,
            "async loads",
        ),
        "content.sent": (sends, "a connector that sends or stores"),
        "content.draft-kv": (Layout(config, "main").lookahead.has_kv, "a drafter with KV"),
        "content.state": (config.has_group("mamba"), "a mamba group"),
        "content.zeroed": (config.has_group("mamba"), "a mamba group"),
        "hash.": (caches or kind, "prefix caching or a connector"),
        "content.cached": (caches, "prefix caching"),
        "reuse.": (caches, "prefix caching"),
        "events.": (any(node.kv_events for node in nodes), "KV events"),
        "progress.preemption-frees": (kind not in STORE_CONNECTORS, "blocks that no store pins"),
    }
    for prefix, (met, what) in requirements.items():
        if invariant.startswith(prefix) and not met:
            return f"{invariant} can't fail without {what}"
    return None


def _other_keys(trace: Trace) -> Iterator[str]:
    config = trace.config
    for part in (config, *config.groups, *config.nodes.values(), config.connector, *trace.events):
        if part is not None:
            yield from plain(part).keys() - _KEYS.get(type(part), "").split()


def _blind_spot(trace: Trace, invariant: str) -> str | None:
    """Where the simulator can see what the templates' worker and checks would miss."""
    config, connector = trace.config, trace.config.connector
    # Only a recurrent model has blocks zeroed, copied and moved before the forward pass.
    races = connector and (connector.sync_loads or connector.kind == "offloading")
    if invariant.startswith("content.") and races and config.has_group("mamba"):
        return (
            "the outcome depends on the order in which vLLM's model runner loads, flushes and"
            " moves states, which an exported test does not follow"
        )
    if invariant == "content.cached" and any(isinstance(e, ResetCache) for e in trace.events):
        return "an exported test does not check what a reset leaves in the cache"
    fails = any(arrive.load_failure != "none" for arrive in trace.scenario.arrivals)
    if invariant == "output.stops-on-time" and fails:
        return "an exported test does not check the policy for failed loads"
    return None


def _keeps_blocks(connector: ConnectorConfig | None) -> bool:
    """Whether the simulated connector ever sends."""
    return bool(connector and connector.delay_sends != "never" and connector.role != "kv_consumer")


def _has_transfers(trace: Trace) -> bool:
    return _has_remote_request(trace) if trace.config.prefill else bool(trace.config.connector)


def _has_remote_request(trace: Trace) -> bool:
    arrivals = trace.scenario.arrivals
    return trace.config.prefill is not None and any(arrive.disaggregated for arrive in arrivals)


# What the templates are told


def _context(trace: Trace, invariant: str) -> dict[str, Any]:
    """The only text of the trace's own is in `story`, and there only inside string literals."""
    config, connector = trace.config, trace.config.connector
    layouts = [Layout(config, name) for name in reversed(config.nodes)]
    plans = [_plan(arrive, config) for arrive in trace.scenario.arrivals]
    options = {name for plan in plans for name in plan}
    sync = connector is not None and connector.sync_loads
    depth = max(node.steps_in_flight for node in config.nodes.values())
    # What a step samples from a failed load depends on what memory holds.
    sync_failure = sync and "load_failure" in options
    return {
        "invariant": invariant,
        "family": invariant.partition(".")[0],
        "claim": CATALOGUE[invariant],
        "test_name": "test_" + re.sub(r"\W", "_", invariant),
        "story": list(_story(trace)),
        "config": config,
        "layouts": layouts,
        "layout": layouts[-1],
        "any_node": {name for node in config.nodes.values() for name in plain(node)},
        "page_units": math.lcm(*(group.block_size for group in config.groups)),
        "first_reads": [_first_read(group) for group in config.groups],
        "retained": retained_points(layouts[-1]),
        "options": options,
        "stops": any(STOP_TOKEN in plan.get("samples", ()) for plan in plans),
        "mid_step": any(isinstance(event, Abort) and event.mid_step for event in trace.events),
        "connector": connector,
        "kind": connector.kind if connector else "",
        "pd": config.prefill is not None,
        "proxied": _has_remote_request(trace),
        "sends": _keeps_blocks(connector),
        "transfers": _has_transfers(trace),
        "sync": sync,
        "sync_failure": sync_failure,
        "memory": invariant.startswith("content.") or sync_failure,
        "queued": depth > 1,
        # Enough for every request to recompute its context several times, a token a step.
        "rounds": 24 + 4 * config.max_model_len * depth * len(plans) * len(layouts),
        "call": _call,
    }


def _first_read(group: CacheGroup) -> str:
    """`CacheGroup.first_read`, as an expression in `position`."""
    return {
        "full": "0",
        "sliding-window": f"max(position - {group.window - 1}, 0)",
        "chunked-local": f"position // {group.window} * {group.window}",
        "mamba": "max(position - 1, 0)",
    }[group.kind]


def _plan(arrive: Arrive, config: Config) -> dict[str, Any]:
    """The options of an arrival that have an effect in this configuration."""
    connector, plan = config.connector, plain(arrive)
    idle = {"event", "request", "prompt", "disaggregated", "stop_at"}
    if config.drafter is None:
        idle.add("accepts")
    if config.drafter not in ("ngram", "suffix"):
        idle.add("proposes")
    if connector is None or connector.kind != "simulated" or connector.role == "kv_producer":
        idle |= {"external_tokens", "deferred_lookups"}
        if config.prefill is None or not arrive.disaggregated:
            idle.add("load_failure")
    elif connector.sync_loads and len(config.groups) > 1:
        idle.add("load_failure")  # A sync load has no way to fail on a hybrid model.

    length, stop = len(arrive.prompt), arrive.stop_at
    limit = rules.output_limit(length, arrive.max_tokens, config.max_model_len)
    if stop is not None and arrive.min_tokens <= stop < limit:
        samples = list(arrive.samples)
        samples += [text_token(length + index) for index in range(len(samples), stop + 1)]
        samples[stop] = STOP_TOKEN
        plan["samples"] = samples
    return {name: value for name, value in plan.items() if name not in idle}


def _story(trace: Trace) -> Iterator[str]:
    """One statement for each event that can have an effect."""
    config = trace.config
    main, prefill = ("decode", "prefill") if config.prefill else ("engine", "engine")
    engines = {"main": main, "prefill": prefill}
    is_remote: dict[str, bool] = {}
    for event in trace.events:
        match event:
            case Arrive():
                remote = is_remote[event.request] = event.disaggregated and bool(config.prefill)
                method = "prefill.add_via_proxy" if remote else f"{main}.add"
                yield _call(method, _plan(event, config), event.request, list(event.prompt))
            case Tick():
                yield f"    {engines[event.node]}.step({event.times if event.times > 1 else ''})"
            case Land() if _has_transfers(trace):
                yield _call(f"{main}.land", {} if event.pick is None else {"pick": event.pick})
            case Abort() if event.request in is_remote:
                method = "prefill.abort_via_proxy" if is_remote[event.request] else f"{main}.abort"
                yield _call(method, {"mid_step": True} if event.mid_step else {}, event.request)
            case ResetCache():
                yield _call(f"{engines[event.node]}.reset_cache", {"preempt": event.preempt})


# Python source from values


def _call(head: str, keywords: Mapping[str, Any], *arguments: Any, lead: str = "") -> str:
    """A statement of a function's body. `lead` is code, and every other argument is a value."""
    items = [("", value) for value in arguments] + [(f"{k}=", v) for k, v in keywords.items()]
    parts = [lead] * bool(lead) + [prefix + _literal(value) for prefix, value in items]
    line = f"    {head}({', '.join(parts)})"
    if len(line) <= WIDTH and "\n" not in line:
        return line
    return "\n".join([f"    {head}(", *(f"        {part}," for part in parts), "    )"])


def _literal(value: Any) -> str:
    """ASCII only, so that nothing in a name can hide or reorder the code around it."""
    text = ascii(value)
    if isinstance(value, str) and value.isascii() and re.fullmatch(r"[\w -]*", value):
        text = f'"{value}"'
    if len(text) <= _PIECE:
        return text
    if isinstance(value, str):  # An escape has up to ten characters.
        size = _PIECE if len(text) == len(value) + 2 else _PIECE // 10
        brackets, rows = "()", [ascii(value[i : i + size]) for i in range(0, len(value), size)]
    else:
        brackets, rows = (
            "[]",
            [f"{value[i : i + 10]}"[1:-1] + "," for i in range(0, len(value), 10)],
        )
    return "".join(
        [brackets[0], *(f"\n{' ' * 12}{row}" for row in rows), "\n        ", brackets[1]]
    )
