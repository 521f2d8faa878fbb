"""Which model is best in each panel, and whether its lead is more than noise."""

import statistics
from dataclasses import dataclass
from itertools import combinations

from graphrobust.analysis.statistics import Estimate, estimate, holm, paired_p
from graphrobust.experiments.results import Panel, Results, grouped

LEVEL = 0.05


@dataclass(frozen=True)
class Rival:
    """`lead` is the best model's over this one. `p` is corrected for all pairs of models, since any could have led."""

    model: str
    lead: Estimate
    p: float | None

    @property
    def beaten(self) -> bool:
        return self.p is not None and self.p < LEVEL and self.lead.mean > 0


@dataclass(frozen=True)
class Verdict:
    """`score` is the mean over the panel's ratios. `left_out` are the models without a full set of results."""

    panel: Panel
    best: str
    score: Estimate
    rivals: list[Rival]
    left_out: list[str]
    is_mlp: bool

    @property
    def clear(self) -> bool:
        return bool(self.rivals) and all(rival.beaten for rival in self.rivals)

    @property
    def setting(self) -> str:
        panel = self.panel
        ratios = ", ".join(f"{ratio:g}" for ratio in panel.ratios)
        return (
            f"{panel.dataset}, {panel.attack} at {ratios} ({panel.attacker})"
            if panel.attack
            else f"{panel.dataset}, clean"
        )

    @property
    def sentence(self) -> str:
        score = f"{100 * self.score.mean:.1f}%" + " averaged over the ratios" * (
            len(self.panel.ratios) > 1
        )
        if not self.rivals:
            return f"{self.best} scores {score}, with no other model to compare."
        second, level = self.rivals[0], [rival.model for rival in self.rivals if not rival.beaten]
        parts = [
            f"{self.best} leads with {score}, {100 * second.lead.mean:.1f} points ahead of {second.model}."
        ]
        if second.p is None:
            parts.append("One seed cannot tell that from noise.")
        elif level:
            parts.append(f"Its lead over {', '.join(level)} is within noise (n = {self.score.n}).")
        else:
            parts.append(
                f"Its lead over every other model is more than noise (n = {self.score.n})."
            )
        if self.is_mlp:
            parts.append("No graph model does better than ignoring the edges.")
        if self.left_out:
            parts.append(f"Not compared, for want of results: {', '.join(self.left_out)}.")
        return " ".join(parts)


def verdicts(results: Results) -> list[Verdict]:
    return [verdict for panel in results.panels if (verdict := _verdict(panel, results))]


def _verdict(panel: Panel, results: Results) -> Verdict | None:
    scores: dict[str, dict[int, float]] = {}
    for model, groups in grouped(panel.groups, lambda group: group.place.model).items():
        by_ratio = [group.by_seed(results.metric) for group in groups]
        seeds = set.intersection(*map(set, by_ratio))
        scores[model] = {
            seed: statistics.fmean(values[seed] for values in by_ratio) for seed in seeds
        }
    seeds = max((set(own) for own in scores.values()), key=lambda own: len(own))
    if not seeds:
        return None
    # Only models that have the same seeds are ranked, so that no lead comes from an easier split.
    full = {
        model: [own[seed] for seed in sorted(seeds)]
        for model, own in scores.items()
        if seeds <= own.keys()
    }
    best, *others = ranked = sorted(full, key=lambda model: -statistics.fmean(full[model]))
    gaps = [
        [a - b for a, b in zip(full[one], full[other], strict=True)]
        for one, other in combinations(ranked, 2)
    ]
    corrected = (
        holm([paired_p(gap) or 0.0 for gap in gaps])
        if len(seeds) > 1 and gaps
        else [None] * len(gaps)
    )
    rivals = [
        Rival(model, estimate(gap), p)
        for model, gap, p in zip(others, gaps, corrected, strict=False)
    ]
    return Verdict(
        panel,
        best,
        estimate(full[best]),
        rivals,
        [m for m in scores if m not in full],
        best == results.mlp,
    )
