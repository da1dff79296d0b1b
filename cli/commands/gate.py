"""The `gate` command: which two trees, and the report of what head changes."""

import difflib
import importlib.metadata
import math
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pagedcheck.adapters.trees import declarations
from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.adapters.trees.releases import Tree, cache_dir, holds_vllm, is_release
from pagedcheck.adapters.trees.revisions import find_revision
from pagedcheck.cli.commands import actions, kernel_actions
from pagedcheck.cli.reports.report import Item, Report, save
from pagedcheck.execution.archive import digest_of
from pagedcheck.execution.pool import Pool
from pagedcheck.kernels.differential import KernelTest
from pagedcheck.properties.gate.changes import Change
from pagedcheck.properties.gate.findings import Labelled
from pagedcheck.properties.gate.kernels import touched_tests
from pagedcheck.properties.gate.reasons import reasons_for
from pagedcheck.properties.gate.verdict import Gate
from pagedcheck.properties.search.budget import Search
from pagedcheck.properties.search.campaign import Progress
from pagedcheck.properties.target import Target
from pagedcheck.spec.errors import CouldNotCheck, UsageError
from pagedcheck.spec.finding import Cause
from pagedcheck.spec.trace import KernelTrace


def choose_side(name: str, vllm: str | None, plugins: Plugins, progress: Progress) -> Target:
    """With `vllm`, `name` is a revision of the plugins and not of vLLM."""
    folder = Path(os.path.expanduser(name))
    if vllm is not None:
        if not (plugins.scheduler_cls or plugins.connector):
            raise UsageError("--vllm gates a plugin. Name it with --scheduler-cls or --connector.")
        revision = find_revision(name, None)
        if revision is None and not folder.is_dir():
            raise UsageError(f"{name!r} is not a folder, or a git revision of this checkout.")
        target = actions.choose_target(vllm, plugins, progress)
        return target._replace(plugin_tree=revision or Tree(name, folder.resolve()))
    if not (name == "installed" or is_release(name) or holds_vllm(folder)):
        tree = find_revision(name, [plugin.partition(".")[0] for plugin in plugins.names])
        if tree is not None:
            actions.check_plugins(plugins)
            return Target(tree, plugins)
        if not folder.is_dir():
            raise UsageError(
                f"{name!r} is not a release, a folder, 'installed', or a git revision of the"
                " checkout that you are in."
            )
    return actions.choose_target(name, plugins, progress)


def gate(
    base: Pool,
    head: Pool,
    search: Search,
    folder: Path,
    progress: Progress,
    known_kernels: Mapping[Path, KernelTrace] = {},
    min_reached: float = 0.0,
) -> Report:
    if math.isnan(min_reached):
        raise UsageError("--min-reached takes a percentage from 0 to 100.")
    kernel_actions.validate(known_kernels)
    accepted = _accepted(head.target.checkout.root)
    old, new = base.target.tree, head.target.tree
    tests = touched_tests(old.root, new.root, search.features) if old and new else []
    report = gate_scheduler(base, head, search, folder, progress, tests)
    if tests and not (search.fail_fast and report.new):
        arguments = report, base, head, tests, search, known_kernels, accepted, folder, progress
        report.unless_interrupted(kernel_actions.gate, *arguments)
    if report.reach is not None and report.reach.percent < min_reached:
        report.add_problem(f"Less of the change ran than the {min_reached:g}% of --min-reached.")
    return report


def gate_scheduler(
    base: Pool,
    head: Pool,
    search: Search,
    folder: Path,
    progress: Progress,
    tests: Sequence[KernelTest] = (),
) -> Report:
    """The files of the kernel `tests` count as run."""
    progress("Loading both trees", 0)
    old, new = base.target.checkout.root, head.target.checkout.root
    change = Change(old, new, "" if head.target.plugin_tree else "vllm")
    tested = {f"vllm/v1/{name}" for test in tests for name in test.files}
    try:
        run = Gate(base, head, change, search, _accepted(new), _cache_of(base.target), tested)
    except CouldNotCheck as error:
        raise CouldNotCheck(_with_new_names(str(error), change)) from error
    result = run.run(progress)
    report = Report(
        f"{head.target.title} against {base.target.title}",
        problem=result.problem and _with_new_names(result.problem, change),
        coverage=result.coverage,
        seconds=result.seconds,
        was_interrupted=result.was_interrupted,
        reach=result.reach._replace(is_loaded=result.reach.is_loaded or bool(tests)),
        declared=_changed_declarations(old, new),
        remarks=result.remarks,
    )
    result.coverage.lacks = {
        n: _with_new_names(r, change) for n, r in result.coverage.lacks.items()
    }

    def add_evidence(item: Item, labelled: Labelled) -> None:
        item.evidence = reasons_for(labelled, run.base, run.head, change, result.watched)
        frames = (frame for event in item.life.events for frame in event.stack)
        if labelled.finding.status != "fixed":
            item.changed = {frame for frame in frames if change.touches(frame.file, frame.line)}

    for each in result.labelled:
        pool = base if each.finding.status == "fixed" else head
        actions.add_finding(report, pool, each.finding, save(each.finding, folder))
        report.unless_interrupted(add_evidence, report.items[-1], each)
    return report


def _accepted(root: Path) -> list[Cause]:
    causes = []
    for text in declarations.declarations_in(root).accepted:
        try:
            causes.append(Cause.from_text(text))
        except ValueError:
            raise UsageError(
                f"{root / declarations.FILE}: {text!r} is no cause. Copy the line from the report."
            ) from None
    return causes


def _changed_declarations(base: Path, head: Path) -> list[str]:
    old, new = (declarations.text_in(root).splitlines() for root in (base, head))
    return [line for line in difflib.ndiff(old, new) if line[0] in "+-" and line[1:].strip()]


def _with_new_names(text: str, change: Change) -> str:
    """Completes each suggested line, where the change shows what a lost name has become."""

    def complete(match: re.Match[str]) -> str:
        new = change.new_name(match[1])
        return declarations.line_for("renamed", match[1], new) if new else match[0]

    return re.sub(rf'renamed\."(\w+)" = "{declarations.NEW_NAME}"', complete, text)


def _cache_of(base: Target) -> Path:
    """Named after the tree, the user's classes, pagedcheck and the libraries under them."""
    versions = [sys.version]
    for name in ("msgspec", "numpy", "pydantic", "torch", "transformers", "z3-solver"):
        with suppress(importlib.metadata.PackageNotFoundError):
            versions.append(importlib.metadata.version(name))
    environment = sha256(" ".join(versions).encode()).hexdigest()[:8]
    return cache_dir() / "results" / f"{digest_of(base)}-{environment}"
