"""Which model is best in each panel, and whether its lead is more than noise."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from graphrobust.analysis.statistics import LEAST_SEEDS, LEVEL, Estimate, estimate, holm, paired_p
from graphrobust.reports.captions import attacker
from graphrobust.reports.table import ReportTable, Rows, Statistic
from graphrobust.runner.results import Panel, Results
from graphrobust.verdicts.grid import BY_NODE, grouped
from graphrobust.verdicts.soundness import metric_of


@dataclass(frozen=True)
class Rival:
    """A model that the best one is tested against. `lead` is the best model's over it.

    `p` is corrected for all pairs of models, since any could have led.
    """

    model: str
    lead: Estimate
    p: float | None

    @property
    def beaten(self) -> bool:
        return self.p is not None and self.p < LEVEL and self.lead.mean > 0


@dataclass(frozen=True)
class Verdict:
    """Who leads under one attack. `score` is the mean over the panel's budgets.

    The models that are `left_out` lack results, and the `flagged` ones have soundness warnings.
    """

    panel: Panel
    best: str
    score: Estimate
    rivals: list[Rival]
    left_out: list[str]
    flagged: list[str]
    is_mlp: bool
    setting: str

    @property
    def clear(self) -> bool:
        return bool(self.rivals) and all(rival.beaten for rival in self.rivals)

    @property
    def attacker(self) -> str:
        return attacker(self.panel) if self.panel.attack else ""

    @property
    def sentence(self) -> str:
        score = f"{100 * self.score.mean:.1f}%"
        if self.panel.has_targets:
            score += " on the targets"
        if len(self.panel.budgets) > 1:
            score += " averaged over the budgets"
        parts = (
            self._lead(score)
            if self.rivals
            else [f"{self.best} scores {score}, with no other model to compare."]
        )
        if self.left_out:
            parts.append(f"Not compared, for want of results: {', '.join(self.left_out)}.")
        if self.flagged:
            parts.append(f"Not compared, for their warnings: {', '.join(self.flagged)}.")
        return " ".join(parts)

    def _lead(self, score: str) -> list[str]:
        second, n = self.rivals[0], self.score.n
        ahead = f"{100 * second.lead.mean:.1f} points ahead of {second.model}"
        parts = [f"{self.best} leads with {score}, {ahead}."]
        level = [rival.model for rival in self.rivals if not rival.beaten]
        if abs(second.lead.mean) < 1e-12:
            parts = [f"{self.best} and {second.model} tie at {score}."]
        elif second.p is None:
            parts.append("Fewer than three seeds cannot tell that from noise.")
        elif level:
            parts.append(f"Its lead over {', '.join(level)} is within noise (n = {n}).")
        else:
            parts.append(f"Its lead over every other model is more than noise (n = {n}).")
        if self.is_mlp:
            parts.append("No graph model does better than ignoring the edges.")
        return parts


def verdicts(results: Results, shown: Callable[[str], str] = str) -> list[Verdict]:
    """`shown` gives a name as it is displayed."""
    return [verdict for panel in results.panels if (verdict := _verdict(panel, results, shown))]


def _setting(panel: Panel, shown: Callable[[str], str]) -> str:
    if not panel.attack:
        return f"{shown(panel.dataset)}, clean"
    if panel.budgets == [BY_NODE]:
        return f"{shown(panel.dataset)}, {shown(panel.attack)}"
    budgets = ", ".join(map(str, panel.budgets))
    unit = "" if panel.budgets[-1].per_target is None else " per target"
    return f"{shown(panel.dataset)}, {shown(panel.attack)} at {budgets}{unit}"


def _verdict(panel: Panel, results: Results, shown: Callable[[str], str]) -> Verdict | None:
    metric = metric_of(panel.planned, results.metric)
    scores: dict[str, dict[int, float]] = {}
    flagged = []
    for name, groups in grouped(panel.groups, lambda group: group.place.model).items():
        by_budget = [group.by_seed(metric) for group in groups]
        has_every_budget = len(groups) >= len(panel.budgets)
        seeds = set.intersection(*map(set, by_budget)) if has_every_budget else set()
        if any(group.doubts for group in groups):
            flagged.append(shown(name))
        else:
            scores[shown(name)] = {
                s: statistics.fmean(each[s] for each in by_budget) for s in seeds
            }
    # Only models that have the same seeds are ranked, so that no lead comes from an easier split.
    seeds = max(map(set, scores.values()), key=len, default=set())
    if not seeds:
        return None
    complete = {model: own for model, own in scores.items() if seeds <= own.keys()}
    paired = {model: [own[seed] for seed in sorted(seeds)] for model, own in complete.items()}
    ranked = sorted(paired, key=lambda model: -statistics.fmean(paired[model]))
    gaps = [np.subtract(paired[a], paired[b]).tolist() for a, b in combinations(ranked, 2)]
    p_values = [p for gap in gaps if len(gap) >= LEAST_SEEDS and (p := paired_p(gap)) is not None]
    corrected = holm(p_values) if p_values else [None] * len(gaps)
    best, *others = ranked
    # The first pairs are those of the best model.
    rivals = [Rival(model, estimate(gaps[k]), corrected[k]) for k, model in enumerate(others)]
    left_out = [model for model in scores if model not in complete]
    is_mlp = best == shown(results.mlp or "") and not flagged and not left_out
    score = estimate(paired[best])
    return Verdict(panel, best, score, rivals, left_out, flagged, is_mlp, _setting(panel, shown))


def comparison_table(found: Sequence[Verdict]) -> ReportTable:
    rows: Rows = [
        [
            verdict.setting,
            verdict.best,
            rival.model,
            Statistic.of(rival.lead),
            str(rival.lead.n),
            "–" if rival.p is None else f"{rival.p:.2g}",
            "yes" if rival.beaten else "no",
        ]
        for verdict in found
        for rival in verdict.rivals
    ]
    note = (
        "Points of lead with their 95% interval, averaged over the budgets and paired by seed. "
        "p is from a paired t-test, with Holm's correction for all pairs of models in that "
        f"setting, and counts below {LEVEL}."
    )
    header = ["Setting", "Best", "Against", "Lead", "n", "p", "More than noise"]
    return ReportTable("Comparisons", note, header, rows, 3)
