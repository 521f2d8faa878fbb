"""Which model is best in its worst case, and whether a lead is more than noise."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, combinations
from operator import attrgetter
from typing import Any

from graphrobust.analysis.statistics import LEAST_SEEDS, LEVEL, Estimate, estimate, holm, paired_p
from graphrobust.reports.captions import attacker, threat_in_words
from graphrobust.reports.selection import CLEAN, ScoreColumn
from graphrobust.reports.table import ReportTable, Rows, Sample, Samples, Statistic, ranking
from graphrobust.runner.results import Panel, Results
from graphrobust.runner.spec.entries import AUDIT
from graphrobust.verdicts.grid import BY_NODE, Budget, grouped
from graphrobust.verdicts.soundness import NOISE, metric_of

_MOST_NAMED = 5  # attacks in a verdict's heading


@dataclass(frozen=True)
class Rival:
    """A model or an attack that the best one is tested against. `lead` is the best one's over it.

    `p` is corrected for all pairs, since any could have led.
    """

    name: str
    lead: Estimate
    p: float | None

    @property
    def beaten(self) -> bool:
        return self.p is not None and self.p < LEVEL and self.lead.mean > 0


@dataclass(frozen=True)
class Verdict:
    """Which model, or with that `kind` which attack, leads under the attacks of the `panels`.

    Those that are `left_out` lack results, and the `flagged` ones have soundness warnings.
    If that is all of them, none is `best`. A model with a warning is `below` the best if even its
    doubtful score is lower on every seed. `scope` says what the `score` is of. A lead is
    `in_doubt` if it may come from knowing more, or if an unranked attack did better.
    """

    panels: Sequence[Panel]
    kind: str
    best: str
    score: Estimate | None
    rivals: list[Rival]
    left_out: list[str]
    flagged: list[str]
    setting: str = ""
    scope: str = ""
    remarks: Sequence[str] = ()
    in_doubt: bool = False
    below: Mapping[str, float] = field(default_factory=dict)

    @staticmethod
    def among(samples: Samples, panels: Sequence[Panel], kind: str) -> "Verdict":
        """From the scores by displayed name."""
        sound = {name: sample for name, sample in samples.items() if not sample.flags}
        ranked = ranking(sound, lowest_wins=kind == "attack")
        left_out = [name for name in sound if name not in ranked]
        flagged = [name for name in samples if name not in sound]
        if not ranked:
            return Verdict(panels, kind, "", None, [], left_out, flagged)
        sign, seeds = -1 if kind == "attack" else 1, sorted(samples[ranked[0]].by_seed)
        gaps = [
            [sign * (samples[a].by_seed[seed] - samples[b].by_seed[seed]) for seed in seeds]
            for a, b in combinations(ranked, 2)
        ]
        found = [p for gap in gaps if len(gap) >= LEAST_SEEDS and (p := paired_p(gap)) is not None]
        corrected = holm(found) if found else [None] * len(gaps)
        best, *others = ranked
        # The first pairs are those of the best one.
        rivals = [Rival(name, estimate(gaps[k]), corrected[k]) for k, name in enumerate(others)]
        score = estimate([samples[best].by_seed[seed] for seed in seeds])
        below = {
            name: statistics.fmean(own.values())
            for name in flagged
            if kind == "model"
            and sorted(own := samples[name].by_seed) == seeds
            and all(own[seed] < samples[best].by_seed[seed] for seed in seeds)
        }
        flagged = [name for name in flagged if name not in below]
        return Verdict(panels, kind, best, score, rivals, left_out, flagged, below=below)

    @property
    def clear(self) -> bool:
        return bool(self.rivals) and all(each.beaten for each in self.rivals) and not self.in_doubt

    @property
    def attacker(self) -> str:
        """What several attacks know is in the captions."""
        first, *others = self.panels
        return (threat_in_words if others else attacker)(first) if first.attack else ""

    @property
    def sentence(self) -> str:
        parts = [*self._lead(), *self.remarks]
        if self.below:
            bounds = (f"{name} at most {100 * score:.1f}%" for name, score in self.below.items())
            parts.append(f"Lower on every seed, even with their warnings: {', '.join(bounds)}.")
        if self.left_out:
            parts.append(f"Not compared, for want of results: {', '.join(self.left_out)}.")
        if self.flagged:
            parts.append(f"Not compared, for their warnings: {', '.join(self.flagged)}.")
        return " ".join(parts)

    def _lead(self) -> list[str]:
        if self.score is None:
            return [f"No {self.kind} has a full set of scores without a warning."]
        score = f"{100 * self.score.mean:.1f}%"
        score += " on the targets" * self.panels[0].has_targets
        score += " resistance to the trigger" * self.panels[0].planned.backdoor + self.scope
        if not self.rivals:
            verb = "leaves" if self.kind == "attack" else "scores"
            alone = "" if self.below else f", with no other {self.kind} to compare"
            return [f"{self.best} {verb} {score}{alone}."]
        second, n = self.rivals[0], self.score.n
        if second.lead.mean < 0.0005:  # it would be printed as 0.0
            return [f"{self.best} and {second.name} tie at {score}."]
        points = f"{100 * second.lead.mean:.1f} points"
        lead = f"{self.best} leads with {score}, {points} ahead of {second.name}."
        if self.kind == "attack":
            lead = f"{self.best} is the strongest: it leaves {score}, {points} below {second.name}."
        if second.p is None:
            return [lead, "Fewer than three seeds cannot tell that from noise."]
        if level := [rival.name for rival in self.rivals if not rival.beaten]:
            return [lead, f"Its lead over {', '.join(level)} is within noise (n = {n})."]
        return [lead, f"Its lead over every other {self.kind} is more than noise (n = {n})."]


def threat_of(panel: Panel) -> tuple[Any, ...]:
    """Equal for the attacks that may change the same things, and count their budgets alike."""
    adds_nodes = "new_nodes" in panel.planned.threat_model or any(r.injected for r in panel.done)
    return panel.threat_model, adds_nodes, any(size.is_per_target for size in panel.budgets)


def verdicts(results: Results, shown: Callable[[str], str] = str) -> list[Verdict]:
    """One for each dataset and threat model. `shown` gives a name as it is displayed."""
    settings = grouped(results.panels, lambda panel: (panel.dataset, threat_of(panel))).values()
    return [verdict for own in settings if (verdict := _verdict(own, results, shown))]


def _verdict(
    panels: Sequence[Panel], results: Results, shown: Callable[[str], str]
) -> Verdict | None:
    columns = _worst_case_columns(panels)
    if not columns:
        return None
    models = dict.fromkeys(group.place.model for panel in panels for group in panel.groups)
    samples = {shown(model): _worst_case(columns, results, model) for model in models}
    by_attack = grouped(columns, attrgetter("panel"))
    verdict = Verdict.among(samples, list(by_attack), "model")
    remarks = []
    has_others = verdict.rivals or verdict.below
    is_among_all = has_others and not verdict.flagged and not verdict.left_out
    if is_among_all and verdict.best == shown(results.mlp or ""):
        remarks.append("No graph model does better than ignoring the edges.")
    rising = [m for m in models if any(_rebounds(own, results, m) for own in by_attack.values())]
    if rising and verdict.best:
        names = ", ".join(map(shown, rising))
        remarks.append(f"Larger budgets raise the score of {names} again, which does not count.")
    attacks = "; ".join(_attack_at(own, shown) for own in by_attack.values())
    attacks = attacks if len(by_attack) <= _MOST_NAMED else f"{len(by_attack)} attacks"
    return replace(
        verdict,
        setting=f"{shown(panels[0].dataset)}, {attacks}",
        scope=" in its worst case" * bool(panels[0].attack),
        remarks=remarks,
    )


def _worst_case_columns(panels: Sequence[Panel]) -> list[ScoreColumn]:
    """Every attack that applies, at each of its budgets.

    Where there is an audit, the others count only within its budget. Beyond that nothing shows
    that an attack is at its worst, so a model would gain by a rebound.
    """
    if not panels[0].attack:
        return [ScoreColumn(panels[0], CLEAN)]
    audited = [size for panel in filter(_is_audit, panels) for size in _applied(panel)]
    return [
        ScoreColumn(panel, size)
        for panel in panels
        for size in _applied(panel)
        if not audited or any(map(size.within, audited))
    ]


def _is_audit(panel: Panel) -> bool:
    """Even if it failed."""
    return panel.planned.method == AUDIT or panel.is_audit


def _applied(panel: Panel) -> list[Budget]:
    sizes = {g.place.size for g in panel.groups if any(r.status != "skipped" for r in g.records)}
    return [size for size in panel.budgets if size in sizes]


def _worst_case(columns: Sequence[ScoreColumn], results: Results, model: str) -> Sample:
    """An attacker may also do nothing, so it is never above the clean score.

    That a single attack was weak casts no doubt on an audit, which has its own warnings.
    """
    worst = Sample.lowest([column.sample(results, model) for column in columns])
    if audits := [column.sample(results, model) for column in columns if _is_audit(column.panel)]:
        worst = worst._replace(flags=Sample.lowest(audits).flags)
    metric = metric_of(columns[0].panel.planned, results.metric)
    clean = results.group(*columns[0].place(model)).by_seed(f"clean_{metric}")
    lowest = {seed: min(score, clean.get(seed, score)) for seed, score in worst.by_seed.items()}
    return worst._replace(by_seed=lowest)


def _rebounds(columns: Sequence[ScoreColumn], results: Results, model: str) -> bool:
    """Whether its score rises again as one attack's budget grows."""
    own = [ScoreColumn(columns[0].panel, CLEAN), *columns]
    scores = [column.sample(results, model).by_seed.values() for column in own]
    means = [statistics.fmean(each) for each in scores if each]
    return any(mean > low + NOISE for mean, low in zip(means, accumulate(means, min), strict=True))


def _attack_at(columns: Sequence[ScoreColumn], shown: Callable[[str], str]) -> str:
    attack, largest = columns[0].panel.attack, columns[-1].budget
    if not (attack and isinstance(largest, Budget)):
        return "clean"
    if largest == BY_NODE:
        return shown(attack)
    budgets = [*(str(column.budget) for column in columns[:-1]), largest.in_words]
    return f"{shown(attack)} at {', '.join(budgets)}"


def comparison_table(found: Sequence[Verdict]) -> ReportTable:
    rows: Rows = [
        [
            verdict.setting,
            verdict.best,
            rival.name,
            Statistic.of(rival.lead),
            str(rival.lead.n),
            "–" if rival.p is None else f"{rival.p:.2g}",
            "yes" if rival.beaten else "no",
        ]
        for verdict in found
        for rival in verdict.rivals
    ]
    note = (
        "Points of lead with their 95% interval, in each seed's lowest score and paired by seed. "
        "p is from a paired t-test, with Holm's correction for all pairs in that setting, and "
        f"counts below {LEVEL}."
    )
    header = ["Setting", "Best", "Against", "Lead", "n", "p", "More than noise"]
    return ReportTable("Comparisons", note, header, rows, 3)
