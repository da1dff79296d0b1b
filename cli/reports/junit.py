"""A report as JUnit XML. New findings fail, and the others are skipped."""

from collections import Counter
from xml.etree import ElementTree

from pagedcheck.cli.reports.report import AnyItem, KernelItem, Report, printable


def render(report: Report) -> str:
    suite = ElementTree.Element("testsuite", name="pagedcheck", time=f"{report.seconds:.2f}")
    uses: Counter[tuple[str, str]] = Counter()

    def case(group: str, name: str, outcome: str = "", message: str = "", text: str = "") -> None:
        uses[group, name] += 1
        if uses[group, name] > 1:  # CI services show only one test of each name.
            name += f" ({uses[group, name]})"
        element = ElementTree.SubElement(
            suite, "testcase", classname=f"pagedcheck.{group}", name=name
        )
        if outcome:
            ElementTree.SubElement(element, outcome, message=message).text = text

    for item in report.new + report.others:
        status = item.finding.status
        outcome = {"new": "failure", "fixed": ""}.get(status, "skipped")
        case(status, item.headline, outcome, item.message, _details(item))
    for key, entries in report.listed.items():
        for entry in entries:
            # A kernel that differs has a finding, which fails unless it is excused.
            failed = entry.result == "refuted" or entry in report.failures
            outcome = "failure" if failed else "skipped" if entry.undecided or entry.failed else ""
            case(key, printable(entry.name), outcome, printable(entry.detail))
    for path in report.passed:
        case("replay", printable(path))
    for name, reason in report.coverage.not_checked.items() if report.coverage else ():
        case("not-checked", name, "skipped", printable(reason))
    labelled = (f"{label}: {text}" for label, text in report.notes)
    notes = "\n".join([report.conclusion, *report.advice, *labelled])
    problem = printable(report.problem or "")
    outcome = "error" if problem and not report.new else ""
    case("run", printable(report.title), outcome, problem, notes)

    suite.set("tests", str(len(suite)))
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.SubElement(suite, "system-out").text = notes
    ElementTree.indent(suite)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(suite, "unicode")}\n'


def _details(item: AnyItem) -> str:
    fault = f"The fault is the {item.finding.violation.culprit}'s."
    if isinstance(item, KernelItem):
        return "\n".join([item.claim, fault, item.inputs, item.replay_command])
    rows = [*map(printable, item.evidence)]
    rows += ["  ".join(filter(None, row)) for row in (*item.rows, *item.life_rows)]
    return "\n".join([item.claim, fault, *rows, *item.serve.values(), item.replay_command])
