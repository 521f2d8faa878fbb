"""Which model is best in each panel, and whether its lead is more than noise."""

import statistics
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from graphrobust.analysis.statistics import Estimate, estimate, holm, paired_p
from graphrobust.experiments.results import Panel, Results, grouped

LEVEL = 0.05


@dataclass(frozen=True)
class Rival:
    """`lead` is the best model's over this one.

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
    """`score` is the mean over the panel's ratios.

    The models that are `left_out` lack results, and the `flagged` ones have soundness warnings.
    """

    panel: Panel
    best: str
    score: Estimate
    rivals: list[Rival]
    left_out: list[str]
    flagged: list[str]
    is_mlp: bool

    @property
    def clear(self) -> bool:
        return bool(self.rivals) and all(rival.beaten for rival in self.rivals)

    @property
    def setting(self) -> str:
        panel = self.panel
        if not panel.attack:
            return f"{panel.dataset}, clean"
        ratios = ", ".join(f"{ratio:g}" for ratio in panel.ratios)
        return f"{panel.dataset}, {panel.attack} at {ratios} ({panel.attacker})"

    @property
    def sentence(self) -> str:
        score = f"{100 * self.score.mean:.1f}%"
        if len(self.panel.ratios) > 1:
            score += " averaged over the ratios"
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
        if second.p is None:
            parts.append("One seed cannot tell that from noise.")
        elif level:
            parts.append(f"Its lead over {', '.join(level)} is within noise (n = {n}).")
        else:
            parts.append(f"Its lead over every other model is more than noise (n = {n}).")
        if self.is_mlp:
            parts.append("No graph model does better than ignoring the edges.")
        return parts


def verdicts(results: Results) -> list[Verdict]:
    return [verdict for panel in results.panels if (verdict := _verdict(panel, results))]


def _verdict(panel: Panel, results: Results) -> Verdict | None:
    scores: dict[str, dict[int, float]] = {}
    flagged = []
    for model, groups in grouped(panel.groups, lambda group: group.place.model).items():
        by_ratio = [group.by_seed(results.metric) for group in groups]
        seeds = set.intersection(*map(set, by_ratio))
        if any(group.doubts for group in groups):
            flagged.append(model)
        else:
            scores[model] = {s: statistics.fmean(each[s] for each in by_ratio) for s in seeds}
    # Only models that have the same seeds are ranked, so that no lead comes from an easier split.
    seeds = max(map(set, scores.values()), key=len, default=set())
    if not seeds:
        return None
    complete = {model: own for model, own in scores.items() if seeds <= own.keys()}
    paired = {model: [own[seed] for seed in sorted(seeds)] for model, own in complete.items()}
    ranked = sorted(paired, key=lambda model: -statistics.fmean(paired[model]))
    gaps = [np.subtract(paired[a], paired[b]).tolist() for a, b in combinations(ranked, 2)]
    p_values = [p for gap in gaps if (p := paired_p(gap)) is not None]
    corrected = holm(p_values) if p_values else [None] * len(gaps)
    best, *others = ranked
    # The first pairs are those of the best model.
    rivals = [Rival(model, estimate(gaps[k]), corrected[k]) for k, model in enumerate(others)]
    left_out = [model for model in scores if model not in complete]
    is_mlp = best == results.mlp and not flagged and not left_out
    return Verdict(panel, best, estimate(paired[best]), rivals, left_out, flagged, is_mlp)
