"""What an audit tells its user: advice, a plot, and the table of its targets."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphrobust.data.export import guarded, write_tables
from graphrobust.graphs.items import NOUNS
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import mlp_in
from graphrobust.reports.captions import metric_title
from graphrobust.reports.chart import (
    BAR,
    BLACK,
    GREY,
    NO_LINE,
    PLOT_WIDTH,
    Baseline,
    Chart,
    Look,
    Plot,
    Point,
    Series,
    floor_lines,
)
from graphrobust.reports.table import FLAG
from graphrobust.reports.threat_caption import threat_caption
from graphrobust.reports.turned_graphs import graph_plot
from graphrobust.runner.audit_run import PAGE
from graphrobust.verdicts.audit_findings import FEWEST, Findings, size_of
from graphrobust.verdicts.grid import grouped
from graphrobust.verdicts.record_keys import ANY_DEGREE, Json
from graphrobust.verdicts.records import Record
from graphrobust.verdicts.soundness import marks

_UPPER_BOUND = "These scores are upper bounds: a stronger attack may exist."
_EXACT = "These scores are exact: every set of flips that could lower them was tried."
_MOST = 0.8  # of the flips, for a trait to be worth filtering on
_WORST = Look(GREY, width=5, opacity=0.25)  # a broad band around the attack that gives it


def budget_of(case: Record) -> str:
    """What follows 'at' in a sentence."""
    if case.ratio is not None:
        return f"ratio {case.ratio:g}"
    count = case.flips_per_target
    if count is None:
        return "the nodes' own budgets"
    return f"{'degree + 2' if count == 'degree' else count} flip{'s' * (count != 1)} per target"


def shown_score(case: Record) -> str:
    """With its mark if it has not levelled off, and a random model's with its draws."""
    text = f"{case.measured(case.metric):.1%}" + f" {FLAG}" * (case.levelled_off is False)
    if case.draw_mean is None:
        return text
    return f"{text} ({case.draw_mean:.1%} ± {case.draw_spread:.1%} over draws)"


def bound_of(worst_cases: Sequence[Record]) -> str:
    return _EXACT if all(case.exact for case in worst_cases) else _UPPER_BOUND


def where_signed_off(case: Record) -> list[str]:
    """The line that names the page of a gated audit."""
    return [f"The verdict in plain words: {case.results}/{PAGE}"] * (case.passed is not None)


def advice(worst_cases: Sequence[Record]) -> list[str]:
    """Sentences on one audit. They describe the smallest budget that did any damage."""
    sentences = [*_on_targets(worst_cases[0])]
    hurt = next((case for case in worst_cases if case.damage and case.damage["fell"]), None)
    if hurt and hurt.damage:
        sentences += [] if sentences else _on_nodes(hurt, hurt.damage)
        sentences += _on_flips(hurt.damage) if hurt.damage["flips"] else []
    if "feature_budget" not in worst_cases[0].threat_model:  # edits move a floor too
        sentences += _on_floors(worst_cases)
    sentences += _on_the_certificate(worst_cases[-1])
    return [*sentences, *_on_the_end(worst_cases)]


def _on_the_end(worst_cases: Sequence[Record]) -> Iterator[str]:
    first = worst_cases[0]
    gaining = [case for case in worst_cases if case.levelled_off is False and case.doublings]
    if gaining:
        paths = (f"at {budget_of(case)}, {_round_by_round(case)}" for case in gaining)
        more = "" if all(case.at_cap for case in gaining) else " Raise --effort to see how far."
        yield (
            f"{FLAG} The score has not levelled off, and may fall further.{more} "
            f"As the effort doubled, it was {'; '.join(paths)}."
        )
    if first.cut_short:
        floor = ", the MLP floor included" if first.mlp_score is None else ""
        yield f"The time limit left work undone{floor}. Run the audit again to go on."
    if draws := first.draw_scores.get(first.metric):
        yield (
            f"The model is random. The score is that of the call as it ships, on the graph with "
            f"the lowest mean over {len(draws)} fresh draws. Gates test the lower of the two."
        )


def _round_by_round(case: Record) -> str:
    return " → ".join(f"{each[case.metric]:.1%}" for each in case.doublings[-3:])


def _on_floors(worst_cases: Sequence[Record]) -> Iterator[str]:
    metric = worst_cases[0].metric
    if (worst_cases[0].task, worst_cases[0].threat) == ("link", "poisoning"):
        return  # the edges are the labels, so flips reach an MLP too
    for key, floor in (
        ("edgeless_score", "the same model given no edges"),
        ("mlp_score", mlp_in(metric)),
    ):
        if below := [
            case for case in worst_cases if case.measured(metric) < (case.value(key) or 0)
        ]:
            yield (
                f"From {budget_of(below[0])} on, {floor} does better ({below[0].value(key):.1%}), "
                "and no flip can lower that."
            )


def _on_the_certificate(case: Record) -> Iterator[str]:
    if not (certificate := case.certificate):
        return
    shares = {each["radius"]: each["score"] for each in certificate["certified"][1:]}
    listed = [f"{share:.1%} against {count}" for count, share in shares.items() if share]
    yield f"Of the targets, certified to stay right: {', '.join(listed[:10]) or 'none'}."
    floor = max(case.edgeless_score or 0, case.mlp_score or 0)
    if below := [count for count, share in shares.items() if share <= floor]:
        yield f"From radius {below[0]} on, that is not above the floors ({floor:.1%})."
    turned = [each for each in case.fewest_flips if each["flips"] is not None]
    broken = sum(each["flips"] <= (each["certified"] or 0) > 0 for each in turned)
    if broken:
        yield (
            f"{broken:,} of them turned within their radius. The certificate is for the exact "
            "majority, so raise noise_samples, from which the model estimates that."
        )
    yield certificate["statement"]


def _on_targets(case: Record) -> Iterator[str]:
    if not (targets := case.fewest_flips):
        return
    right = sum(target["right"] for target in targets)
    kind = "graphs" if case.task == "graph" else "targets"
    yield f"Of the {len(targets):,} {kind}, {right:,} are right without an attack."
    for band in case.flips_by_degree:
        found = f"{band['turned']:,} of {band['targets']:,} turned"
        found = found if band["degree"] == ANY_DEGREE else f"Degree {band['degree']}: {found}"
        if band["turned"]:
            found += f". Flips needed: least {band['least']}"
        if band["median"] is not None:
            found += f", median {band['median']}"
        yield f"{found}."


def _on_nodes(case: Record, damage: Json) -> list[str]:
    def shares(key: str) -> str:
        groups = damage[f"by_{key}"]
        if key == "class":
            groups = sorted(groups, key=lambda group: -group["fell"] / group["right"])[:8]
        return "; ".join(f"{group[key]}: {group['fell']} of {group['right']}" for group in groups)

    nodes = "targets" if case.targets else f"test {NOUNS[case.task]}s"
    return [
        f"At {budget_of(case)}, {damage['fell']:,} of the {damage['right']:,} {nodes} "
        "that were right fell.",
        f"By degree, {shares('degree')}.",
        f"By class, {shares('class')}.",
    ]


def _on_flips(damage: Json) -> list[str]:
    flips = damage["flips"]
    sentences = [
        f"Of the flips, {flips['added']:.0%} add an edge, {flips['across_classes']:.0%} are "
        f"between nodes of different predicted classes, and {flips['at_a_fallen_node']:.0%} touch "
        f"a node that fell. Their ends have a median degree of {flips['median_degree']:g}, and the "
        f"graph's nodes of {damage['median_degree']:g}."
    ]
    if flips["between_strangers"] >= _MOST:
        sentences.append(
            f"{flips['between_strangers']:.0%} link nodes without a common neighbour. Vet such "
            "new edges, or let the model rely more on a node's own features, and audit again."
        )
    return sentences


def write_fewest_flips(findings: Findings, path: Path) -> None:
    """Only an audit of targets on their own copies has them. A blank count is one that held."""
    if targets := findings.worst_cases[0].fewest_flips:
        ids = guarded([target["id"] for target in targets])
        rows = [{**target, "id": name} for target, name in zip(targets, ids, strict=True)]
        write_tables({path: [list(rows[0]), *(list(row.values()) for row in rows)]})


def audit_chart(findings: Findings) -> Chart:
    """The score under each kind of attack, and beside it the fewest flips, if there are any."""
    role = "unedited" if "feature_budget" in findings.threat_model else "floor"
    baselines = floor_lines(findings.floor, findings.edgeless, role)
    has_curves = _has_counts(findings) or all(size.amount is not None for size in findings.budgets)
    if has_curves:
        x_label = "Flips per target"
        if findings.budgets[0].ratio:
            x_label = "Flips as a fraction of the edges"
        series = _curves(findings)
    else:
        x_label, series = "", _bars(findings)
        worst = findings.worst_cases[-1].measured(findings.metric)
        baselines.insert(0, Baseline("worst case", _WORST, 100 * worst))
    y_label = f"{metric_title(findings.metric, [findings.clean])} (%)"
    plots = [Plot(_title(findings), x_label, y_label, series, baselines, from_zero=not has_curves)]
    if targets := findings.worst_cases[0].fewest_flips:
        plots.append(_targets_plot(targets, len(series)))
    turned = next((case.turned_graphs for case in findings.worst_cases if case.turned_graphs), [])
    if turned:
        chart = Chart.uncaptioned(*plots, *map(graph_plot, turned))
        return replace(chart, width=PLOT_WIDTH * len(plots), columns=len(plots))
    return Chart.uncaptioned(*plots)


def _title(findings: Findings) -> str:
    clean = findings.clean
    lines = [f"{clean.model_name} on {clean.dataset}, {findings.threat}"]
    lines.append(threat_caption(findings.worst_cases))
    if codes := dict.fromkeys(m["code"] for case in findings.worst_cases for m in marks(case)):
        lines.append(f"May be too good: {', '.join(codes)}")
    return "\n".join(lines)


def _by_kind(records: Sequence[Record]) -> dict[str, list[Record]]:
    members = (record for record in records if record.method != FEWEST)
    return grouped(members, lambda r: str(r.method if r.aim == "blind" else r.aim))


def _curves(findings: Findings) -> list[Series]:
    worst = findings.lowest(findings.worst_cases)
    if _has_counts(findings):
        worst = _share_left(findings) | worst
    curves = [("worst case", dict(sorted(worst.items())), _WORST)]
    for number, (name, own) in enumerate(_by_kind(findings.done).items()):
        if any(size_of(record).amount is not None for record in own):
            curves.append((name, findings.lowest(own), Look.numbered(number)))
    if certificate := findings.worst_cases[0].certificate:
        level = certificate["confidence"]
        shown = [each for each in certificate["certified"] if each["radius"] <= max(worst)]
        certified = {each["radius"]: each["score"] for each in shown}
        name = f"certified at {level:g}" if level else "certified"
        curves.append((name, certified, Look(BLACK, "X")))
    return [
        Series.of(name, look, ((size, 100 * score) for size, score in curve.items()))
        for name, curve, look in curves
    ]


def _has_counts(findings: Findings) -> bool:
    """Whether the fewest flips give the score at every budget."""
    first = findings.worst_cases[0]
    is_by_count = bool(first.fewest_flips) and first.flips_per_target is not None
    return is_by_count and findings.metric in ("accuracy", TARGET_ACCURACY)


def _share_left(findings: Findings) -> dict[float, float]:
    """For each count that turned a target, the share of the targets that held against it."""
    targets = findings.worst_cases[0].fewest_flips
    counts = np.array([np.inf if each["flips"] is None else each["flips"] for each in targets])
    most = int(counts[np.isfinite(counts)].max(initial=1))
    return {count: float(np.mean(counts > count)) for count in range(most + 1)}


def _bars(findings: Findings) -> list[Series]:
    """For a budget that is no number."""
    last = [record for record in findings.done if size_of(record) == findings.budgets[-1]]
    bars = [("clean", "#bbbbbb", findings.clean_score)]
    for number, (name, own) in enumerate(_by_kind(last).items()):
        lowest = min(record.measured(findings.metric) for record in own)
        bars.append((name, Look.numbered(number).colour, lowest))
    return [
        Series(name, Look(colour, line=BAR), [Point(x, name, 100 * score)])
        for x, (name, colour, score) in enumerate(bars)
    ]


def _targets_plot(targets: Sequence[Json], looks_taken: int) -> Plot:
    right = [target for target in targets if target["right"]]
    size, kind = ("degree", "targets") if "degree" in targets[0] else ("edges", "graphs")
    turned = [(each[size], each["flips"]) for each in right if each["flips"] is not None]
    held = [(each[size], each["budget"]) for each in right if each["flips"] is None]
    kinds = (("turned", "o", turned), ("held against this many", "^", held))
    series = [
        Series.of(name, Look(Look.numbered(number).colour, marker, NO_LINE, opacity=0.65), points)
        for number, (name, marker, points) in enumerate(kinds, looks_taken)
    ]
    return Plot(
        f"The {kind} that were right", size.title(), "Fewest flips found", series, from_zero=True
    )
