"""What the worker halves of a node have told the scheduler."""

from typing import Any

from pagedcheck.spec.protocols.engine import StepResult

NEEDED_BY = ("connector-workers",)


def read_reports(output: Any, result: StepResult) -> None:
    """`output` is a `KVConnectorOutput`, or None."""
    result.handle = output
    if output is not None:
        result.loaded = sorted(output.finished_recving or ())
        result.sent = sorted(output.finished_sending or ())
        result.failed_requests = sorted(output.failed_recving)
        result.invalid_blocks = sorted(output.invalid_block_ids)
