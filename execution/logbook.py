"""A campaign's file in `--out`: what `check` resumes from, and what `merge` joins.

It is JSON, and data only. Its suffix keeps it apart from the traces beside it.
"""

import hashlib
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from pagedcheck.adapters.trees.plugins import Plugins
from pagedcheck.adapters.trees.releases import Tree
from pagedcheck.properties.search.batch import decode_counter
from pagedcheck.properties.search.budget import Search, Shard
from pagedcheck.properties.search.campaign import Checkpoint
from pagedcheck.properties.target import Target
from pagedcheck.simulator.journal import Entry
from pagedcheck.simulator.life import Lifetime
from pagedcheck.spec.errors import UsageError
from pagedcheck.spec.features import features_of
from pagedcheck.spec.files import write_whole
from pagedcheck.spec.finding import Finding
from pagedcheck.spec.legality import first_problem
from pagedcheck.spec.trace import dumps

FORMAT = 1
SUFFIX = ".logbook"


class CampaignKey(Struct, frozen=True):
    """What makes two runs parts of one campaign."""

    code: str
    """A digest of the tree, the user's classes and pagedcheck."""
    features: tuple[str, ...] | None
    seed: int
    episodes: int | None
    seconds: float | None
    known: str
    """A digest of the traces that excuse findings."""


class ReportedFinding(Struct):
    """A finding as it was reported, so that `merge` can explain it without vLLM."""

    finding: Finding
    path: str
    journal: list[Entry] = []
    life: Lifetime = Lifetime()


class Logbook(Struct, rename={"key": "brief", "reported": "told"}):  # As format 1 spells them.
    format: int
    key: CampaignKey
    shard: Shard
    tree: tuple[str, str] | None
    plugins: Plugins
    lacks: dict[str, str]
    checkpoint: Checkpoint
    reported: list[ReportedFinding] | None = None
    """None until the campaign has ended."""
    started: str = ""
    """The date and time. Older logbooks have none."""

    @property
    def target(self) -> Target:
        return Target(self.tree and Tree(self.tree[0], Path(self.tree[1])), self.plugins)

    def continued_by(self, key: CampaignKey) -> tuple[Checkpoint, bool]:
        """Where a new run starts, and whether that is the same campaign.

        Any other campaign inherits the corpus and the findings, and none of the credit.
        """
        old = self.checkpoint
        if self.reported is None and key == self.key:
            return old, True

        def is_wanted(finding: Any) -> bool:
            return key.features is None or set(features_of(finding.scenario)) <= {*key.features}

        return Checkpoint(
            next_episode=old.next_episode if key.seed == self.key.seed else 0,
            findings=list(filter(is_wanted, old.findings)),
            unshrunk=list(filter(is_wanted, old.unshrunk)),
            guide=old.guide,
        ), False


def key_of(search: Search, code: str) -> CampaignKey:
    episodes = search.episodes if search.seconds is None else None
    known = hashlib.sha256("".join(sorted(map(dumps, search.known.values()))).encode()).hexdigest()
    return CampaignKey(code, search.features, search.seed, episodes, search.seconds, known[:24])


def logbook_path(folder: Path, search: Search) -> Path:
    """A run of so many episodes never takes the place of a nightly campaign's corpus."""
    stem = f"episodes-seed{search.seed}" if search.seconds is None else "campaign"
    number, total = search.shard
    return folder / f"{stem}{f'-{number}-of-{total}' * (total > 1)}{SUFFIX}"


def write_logbook(path: Path, logbook: Logbook) -> None:
    write_whole(path, msgspec.json.encode(logbook).decode())


class _Version(Struct):
    format: int


def read_logbook(path: Path) -> Logbook:
    try:
        data = path.read_bytes()
        if (version := msgspec.json.decode(data, type=_Version).format) != FORMAT:
            raise UsageError(
                f"{path} has format {version}, and this pagedcheck reads {FORMAT}. Upgrade it."
            )
        logbook = msgspec.json.decode(data, type=Logbook, dec_hook=decode_counter)
        _validate(logbook)
    except OSError as error:
        raise UsageError(f"Could not read {path}: {error.strerror}.") from error
    except (msgspec.MsgspecError, ValueError, RecursionError) as error:
        raise UsageError(
            f"{path} is not a whole logbook ({str(error)[:200]}). Move it away to start afresh."
        ) from error
    return logbook


def _validate(logbook: Logbook) -> None:
    at = logbook.checkpoint
    if not 1 <= logbook.shard.number <= logbook.shard.total:
        raise ValueError(f"there is no shard {logbook.shard}")
    at.guide.meetings_array()
    reported = [each.finding for each in logbook.reported or ()]
    holders: list[Any] = [*at.findings, *at.unshrunk, *at.guide.corpus, *reported]
    for holder in holders:
        if problem := first_problem(holder.scenario):
            raise ValueError(problem)
