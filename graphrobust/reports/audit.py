"""What an audit shows: its plot, and what its user should do next."""

from collections.abc import Sequence
from pathlib import Path

from graphrobust.experiments.audit.findings import Findings
from graphrobust.experiments.records import Row
from graphrobust.experiments.results import grouped
from graphrobust.reports.captions import metric_title

UPPER_BOUND = "These scores are upper bounds: a stronger attack may exist."
_MOST = 0.8  # of the flips, for a trait to be worth filtering on


def draw_audit(findings: Findings, path: Path) -> None:
    from graphrobust.reports import plots

    def kind(record: Row) -> str:
        return record["method"] if record["aim"] == "blind" else record["aim"]

    clean, worst = findings.clean, findings.worst_cases
    curves = [("worst case", findings.lowest(worst), {"color": "#dddddd", "linewidth": 7})]
    for number, (name, own) in enumerate(grouped(findings.done, kind).items()):
        curves.append((name, findings.lowest(own), plots.style(number)))
    for name, floor, look in (
        ("mlp (floor)", findings.floor, plots.FLOOR),
        ("no edges (floor)", findings.edgeless, plots.FLOOR | {"linestyle": ":"}),
    ):
        if floor is not None:
            curves.append((name, {0: floor, findings.ratios[-1]: floor}, look))
    title = f"{clean['model_name']} on {clean['dataset']}, evasion"
    if codes := dict.fromkeys(each["code"] for each in worst[0]["warnings"]):
        title += f"\nMay be too good: {', '.join(codes)}"
    figures: list[plots.Figure] = []
    with plots.drawing(figures) as (axes,):
        for name, curve, look in curves:
            plots.line(axes, name, list(curve), [100 * score for score in curve.values()], **look)
        ylabel = f"{metric_title(findings.metric, [clean])} (%)"
        axes.set(title=title, xlabel="Flips as a fraction of the edges", ylabel=ylabel)
    plots.save(figures[0], path)


def advice(worst_cases: Sequence[Row]) -> list[str]:
    """Sentences on one audit. They describe the smallest budget that did any damage."""
    hurt = [case for case in worst_cases if (case.get("damage") or {}).get("fell")]
    sentences = [*_on_nodes(hurt[0]), *_on_flips(hurt[0])] if hurt else []
    metric = worst_cases[0]["metric"]
    for key, floor in (
        ("edgeless_score", "the same model given no edges"),
        ("mlp_score", "an MLP"),
    ):
        if below := [case for case in worst_cases if case[metric] < (case[key] or 0)]:
            sentences.append(
                f"From ratio {below[0]['ratio']:g} on, {floor} does better ({below[0][key]:.1%}), "
                "and no flip can lower that."
            )
    if unfinished := [f"{c['ratio']:g}" for c in worst_cases if c["levelled_off"] is False]:
        more = "" if worst_cases[0]["effort"] == "thorough" else " Raise --effort to see how much."
        sentences.append(f"The search was still gaining at {', '.join(unfinished)}.{more}")
    return sentences


def _on_nodes(case: Row) -> list[str]:
    damage = case["damage"]

    def shares(key: str) -> str:
        groups = damage[f"by_{key}"]
        if key == "class":
            groups = sorted(groups, key=lambda group: -group["fell"] / group["right"])[:8]
        return "; ".join(f"{group[key]}: {group['fell']} of {group['right']}" for group in groups)

    return [
        f"At ratio {case['ratio']:g}, {damage['fell']:,} of the {damage['right']:,} test nodes "
        "that were right fell.",
        f"By degree, {shares('degree')}.",
        f"By class, {shares('class')}.",
    ]


def _on_flips(case: Row) -> list[str]:
    flips = case["damage"]["flips"]
    sentences = [
        f"Of the flips, {flips['added']:.0%} add an edge, {flips['across_classes']:.0%} are "
        f"between nodes of different predicted classes, and {flips['at_a_fallen_node']:.0%} touch "
        f"a node that fell. Their ends have a median degree of {flips['median_degree']:g}, and the "
        f"graph's nodes of {case['damage']['median_degree']:g}."
    ]
    if flips["between_strangers"] >= _MOST:
        sentences.append(
            f"{flips['between_strangers']:.0%} link nodes without a common neighbour. Vet such "
            "new edges, or let the model rely more on a node's own features, and audit again."
        )
    return sentences
