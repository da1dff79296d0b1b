"""What a search explored, and what it didn't. A pass means nothing without this."""

from collections import Counter
from collections.abc import Mapping

from pagedcheck.properties.generate.pairs import Pair, have_met, legal_pairs
from pagedcheck.properties.search.batch import Tally
from pagedcheck.spec.errors import MOVED
from pagedcheck.spec.features import FEATURE, FEATURES

_ENOUGH_REFUSALS = 10
_PLUGS_INTO = {"--connector": "connector", "--prefill-connector": "pd"}


class Coverage:
    def __init__(self, asked: tuple[str, ...] | None, lacks: Mapping[str, str]) -> None:
        """`asked` is None when the user named no features, and so expects whatever there is."""
        self.asked = asked
        self.lacks = lacks
        self._wanted = FEATURES if asked is None else asked
        self.features = tuple(name for name in self._wanted if name not in self.lacks)
        self.total = Tally()

    @property
    def lacking(self) -> dict[str, str]:
        """Features that the target does not have, each with the reason."""
        lacking = {name: self.lacks[name] for name in self._wanted if name in self.lacks}
        for name, reasons in self.total.refused_features.items():
            if not self.total.episodes_with[name] and reasons.total() >= _ENOUGH_REFUSALS:
                lacking[name] = reasons.most_common(1)[0][0]
        return lacking

    @property
    def unreached(self) -> dict[str, str]:
        """Features that the target has, but that the search did not get to exercise."""
        unreached, lacking = {}, self.lacking
        for name in self.features:
            reached = self.total.situations.get(name, Counter())
            situations = (each.split(" or ") for each in FEATURE[name].exercised_by)
            missed = [each[0] for each in situations if reached.keys().isdisjoint(each)]
            if name in lacking:
                continue
            if not self.total.episodes_with[name]:
                unreached[name] = "no episode ran with it"
            elif missed:
                unreached[name] = f"no episode reached this situation: {missed[0]}"
        return unreached

    @property
    def moved(self) -> dict[str, str]:
        """What the adapter has lost track of: features, or else fields and kinds of episode."""
        moved = {
            name: reason
            for name, reason in self.lacks.items()
            if reason.startswith(MOVED) and (name in self._wanted or name not in FEATURES)
        }
        for reason, count in self.total.refusals.items():
            if reason.startswith(MOVED) and reason not in moved.values():
                refused = self.total.refused_features
                in_each = [n for n in self.features if refused.get(n, Counter())[reason] == count]
                moved |= dict.fromkeys(in_each or [f"{count} scenarios"], reason)
        return moved

    @property
    def of_plugins(self) -> dict[str, str]:
        """What is left unchecked of a user's connector."""
        exercised = set(self.features).difference(self.unreached, self.lacking)
        return {
            name: reason
            for name, reason in self.lacks.items()
            if name not in FEATURES and not reason.startswith(MOVED)
            if _PLUGS_INTO.get(name) not in exercised
        }

    @property
    def not_checked(self) -> dict[str, str]:
        return {**self.unreached, **self.lacking, **self.moved, **self.of_plugins}

    @property
    def unmet_pairs(self) -> list[Pair]:
        """Of the options that ran, the pairs that were never drawn."""
        drawn = self.total.met, self.total.met_if_run
        return [pair for pair in self._pairs if not any(have_met(pair, met) for met in drawn)]

    @property
    def refused_pairs(self) -> list[Pair]:
        """Those that were drawn only in scenarios that the target refused."""
        met, refused = self.total.met, self.total.met_if_run
        return [pair for pair in self._pairs if have_met(pair, refused) and not have_met(pair, met)]

    @property
    def _pairs(self) -> list[Pair]:
        return [pair for pair in legal_pairs(self.features) if self.total.met.keys() >= set(pair)]

    @property
    def num_pairs(self) -> int:
        return len(self._pairs)

    @property
    def checked(self) -> list[str]:
        not_checked = self.not_checked
        return [name for name in self.features if name not in not_checked]

    @property
    def shortfall(self) -> str | None:
        """Why a run without findings is still not a pass."""
        if moved := self.moved:
            return f"Not checked: {', '.join(moved)}. {next(iter(moved.values()))}"
        gaps = self.unreached if self.asked is None else self.not_checked
        gaps = {name: reason for name, reason in gaps.items() if name in FEATURES}
        for option in sorted(_PLUGS_INTO.keys() & self.of_plugins):
            if (feature := _PLUGS_INTO[option]) not in self._wanted:
                return f"No episode used {option}. Add {feature} to --features."
            return f"Not checked: {option} moved no KV. {feature}: {self.not_checked[feature]}."
        if gaps:
            advice = " Give the search more episodes." if self.unreached else ""
            return f"Not checked: {', '.join(gaps)}.{advice}"
        return None if self.total.steps else "No episode ran."
