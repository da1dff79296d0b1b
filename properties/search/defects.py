"""Listed defects. Each is a folder of traces with a `defect.toml`, a README and often a patch."""

from pathlib import Path
from typing import Literal, NamedTuple, TypeVar, get_args

import msgspec

from pagedcheck.adapters.trees.patches import Patch
from pagedcheck.spec.errors import UsageError

SHIPPED = (Path(__file__).parents[2] / "counterexamples").resolve()
FACTS, PATCH = "defect.toml", "patch.toml"

Harm = Literal["wrong-output", "crash", "stall", "minor"]
T = TypeVar("T")


class Facts(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    harm: Harm
    effect: str
    production: Literal["yes", "narrow", "no"]
    needs: str
    avoid: tuple[str, ...] = ()
    """Flags of `vllm serve`, or "without" and a flag. Each entry is enough by itself."""
    unpatched: str = ""
    """Why it has no patch."""


class Defect(NamedTuple):
    folder: Path
    facts: Facts
    patch: Patch | None

    @property
    def report(self) -> str:
        readme = self.folder / "README.md"
        return readme.read_text("utf-8-sig") if readme.is_file() else ""


def folder_named(folder: Path) -> Path:
    """A folder that is really called `shipped` comes first."""
    return SHIPPED if str(folder) == "shipped" and not folder.exists() else folder


def defect_of(trace: Path) -> str | None:
    folder = trace.absolute().parent
    return folder.name if (folder / FACTS).is_file() else None


def read_defect(folder: Path) -> Defect:
    patch = _read(folder / PATCH, Patch) if (folder / PATCH).exists() else None
    return Defect(folder, _read(folder / FACTS, Facts), patch)


def read_defects(folder: Path) -> list[Defect]:
    """The most serious first."""
    return sorted((read_defect(path.parent) for path in folder.glob(f"*/{FACTS}")), key=_rank)


def _rank(defect: Defect) -> tuple[object, ...]:
    harm, reach = get_args(Harm).index(defect.facts.harm), defect.facts.production
    return reach == "no", defect.facts.harm == "minor", reach == "narrow", harm, defect.folder


def _read(path: Path, kind: type[T]) -> T:
    try:
        return msgspec.toml.decode(path.read_text("utf-8-sig"), type=kind)
    except (OSError, UnicodeError, msgspec.MsgspecError) as error:
        raise UsageError(f"Could not read {path}: {error}") from error
