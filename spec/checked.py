"""The result for one named thing that a command checks: a theorem, kernel, scope or defect."""

from typing import Any, Literal

from msgspec import Struct

Result = (
    Literal["proved", "refuted", "unknown", "agrees", "differs", "explored", "not-checked"]
    | Literal["listed", "present", "absent"]
)


class Checked(Struct, frozen=True):
    name: str
    result: Result
    detail: str = ""
    """One line for the reader: the counterexample, or why there is no answer."""
    fields: dict[str, Any] = {}
    """More keys for its JSON object."""

    @property
    def failed(self) -> bool:
        return self.result in ("refuted", "differs", "present")

    @property
    def undecided(self) -> bool:
        return self.result in ("unknown", "not-checked")
