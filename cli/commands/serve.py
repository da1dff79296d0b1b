"""`pagedcheck check --serve`."""

from dataclasses import replace
from pathlib import Path

from pagedcheck.adapters.serve.process import plan
from pagedcheck.cli.commands import actions
from pagedcheck.cli.commands.defects import entry_for
from pagedcheck.cli.reports.report import Item, Report
from pagedcheck.execution.pool import Pool
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Progress
from pagedcheck.properties.search.defects import SHIPPED, Defect, read_defects
from pagedcheck.properties.search.known import read_known
from pagedcheck.properties.serve.search import DeploymentSearch
from pagedcheck.spec.checked import Checked
from pagedcheck.spec.config import Config, plain
from pagedcheck.spec.scenario import Scenario

_ASSUMED = (
    "the pool can fill up, and has room for more than the longest request",
    "nobody resets the cache or pauses the engine",
)


def check(pool: Pool, lines: list[str], search: Search, folder: Path, progress: Progress) -> Report:
    assert pool.target.tree is not None
    progress("Planning the deployment", 0)
    served = plan(pool.target.tree, lines)
    progress("Replaying the known traces", 0)
    run = DeploymentSearch(pool, served, replace(search, known=read_known(SHIPPED)))
    result = run.run(progress)
    report = actions.report_of(pool, result, folder)
    report.title = f"this deployment of {report.title}"
    items = {item.defect: item for item in report.items if isinstance(item, Item)}
    reached = [d for d in read_defects(SHIPPED) if d.folder.name in items]
    report.failures = [_entry(defect, items[defect.folder.name]) for defect in reached]
    report.listed["defects"] = report.failures
    report.remarks.append(("Scaled down", _sizes(served.config)))
    report.remarks += [("Assumed", text) for text in _ASSUMED]
    report.extra["deployment"] = plain(served.config)
    report.add_problem(result.coverage.shortfall)
    if served.not_checked:
        report.add_problem(f"Not checked: {'; '.join(served.not_checked)}.")
    return report


def _entry(defect: Defect, item: Item) -> Checked:
    avoid = " or ".join(defect.facts.avoid) or "no flag does"
    lines = (
        f"{defect.facts.name}. {defect.facts.effect}.",
        f"Trigger: {_requests(item.finding.scenario)}",
        f"Avoid it: {avoid}",
        f"Replay: {item.replay_command}",
    )
    fields = entry_for(defect, "present").fields | {"trace": str(item.path)}
    return Checked(defect.folder.name, "present", "\n".join(lines), fields)


def _requests(scenario: Scenario) -> str:
    size = min(group.block_size for group in scenario.config.groups)
    each = (f"a prompt of {len(a.prompt)} for {a.max_tokens} more" for a in scenario.arrivals)
    return f"{', '.join(each)}, in blocks of {size} tokens"


def _sizes(real: Config) -> str:
    node, blocks = real.main, sorted({group.block_size for group in real.groups})
    sizes = [f"blocks of {' and '.join(map(str, blocks))}", f"a context of {real.max_model_len:,}"]
    sizes += [f"a window of {group.window:,}" for group in real.groups if group.window]
    sizes += [f"a budget of {node.token_budget:,}", f"{node.max_requests:,} requests"]
    return f"{', '.join(sizes)}: each to a few, with their order kept"
