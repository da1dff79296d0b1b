"""Puts the evidence for a label into words."""

from collections.abc import Collection

from pagedcheck.properties.branches.sites import Branch
from pagedcheck.properties.gate.changes import Change
from pagedcheck.properties.gate.evidence import departure
from pagedcheck.properties.gate.findings import Labelled
from pagedcheck.properties.gate.side import Side
from pagedcheck.properties.gate.tasks import branches_run

MAX_PLACES = 3


def reasons_for(
    labelled: Labelled, base: Side, head: Side, change: Change, watched: Collection[Branch]
) -> list[str]:
    finding, label, regression_of = labelled
    if label is None:
        return ["Base fails this trace too."]
    if finding.status == "fixed":
        return ["Head passes this trace, and does not fail in this way near it."]
    ours, theirs = head.recorded(finding.scenario), base.recorded(finding.scenario)
    violation = next((v for v in ours.violations if v.symptom == finding.cause.symptom), None)
    moment = departure(ours, theirs, violation) if violation else None
    if not theirs.journal:
        reasons = ["Base does not run this trace."]
    elif theirs.violations:
        other = theirs.violations[0].invariant
        reasons = [f"Base breaks {other} on this trace instead, which may hide the same fault."]
    elif moment is None:
        reasons = ["Base makes the same decisions and passes, so the changed lines decide it."]
    else:
        entry = ours.journal[moment - 1].title if moment <= len(ours.journal) else "its last call"
        reasons = [f"Base passes this trace. Head first does something else in {entry}."]
    ran = head.pool.submit(branches_run, finding.scenario, watched).result()
    last = moment or (violation.moment if violation else 0)
    # What ran latest before the trees part is the likeliest to have parted them.
    steps = sorted(ran, key=lambda step: (step > last, abs(last - step)))
    places: dict[tuple[str, str], int] = {}
    for name, line, function in (place for step in steps for place in change.places(ran[step])):
        places.setdefault((name, function), line)
    if named := [f"{name}:{line} in {function}" for (name, function), line in places.items()]:
        more = f" and {len(named) - MAX_PLACES} more" * (len(named) > MAX_PLACES)
        reasons.append(
            f"Changed code that ran, nearest first: {', '.join(named[:MAX_PLACES])}{more}."
        )
    if regression_of is not None:
        reasons.append(f"It brings back the defect of {regression_of}.")
    if label.defect is not None:
        reasons.append(f"The patch of {label.defect}, which base has too, cures it.")
    elif label.elsewhere is not None:
        state, life = ", ".join(label.failure.state), "; then ".join(label.failure.life)
        alike = [f"state ({state})"] * bool(state) + [f"last steps ({life})"] * bool(life)
        same = " and ".join(alike) or "symptom and preconditions"
        reasons.append(f"Base fails on another trace, with the same {same}.")
    elif label.num_searched:
        reasons.append(f"Base does not fail in this way in {label.num_searched:,} tries near it.")
    return reasons
