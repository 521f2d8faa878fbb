"""What an audit leaves beside its results: its plot, and the table of its targets."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np

from graphrobust.data.export import guarded, write_tables
from graphrobust.experiments.audit.findings import Findings, size_of
from graphrobust.experiments.audit.targets import FEWEST
from graphrobust.experiments.records import Row, without
from graphrobust.experiments.results import grouped
from graphrobust.graphs.threat_model import TARGET_ACCURACY, caption
from graphrobust.reports.captions import metric_title

_TITLE_WIDTH = 60  # characters
_WORST: dict[str, Any] = {"color": "#dddddd", "linewidth": 7}
_CERTIFIED: dict[str, Any] = {"color": "#000000", "marker": "x", "markersize": 5}


def write_fewest_flips(findings: Findings, path: Path) -> None:
    """Only an audit of targets on their own copies has them. A blank count is one that held."""
    if targets := findings.worst_cases[0].get("fewest_flips"):
        ids = guarded([target["id"] for target in targets])
        rows = [{**target, "id": name} for target, name in zip(targets, ids, strict=True)]
        write_tables({path: [list(rows[0]), *(list(row.values()) for row in rows)]})


def draw_audit(findings: Findings, path: Path) -> None:
    from graphrobust.reports import plots

    targets = findings.worst_cases[0].get("fewest_flips")
    figures: list[plots.Figure] = []
    with plots.drawing(figures, 2 if targets else 1) as panels:
        if _has_counts(findings) or all(budget.amount is not None for budget in findings.budgets):
            _draw_curves(panels[0], findings)
        else:
            _draw_bars(panels[0], findings)
        ylabel = f"{metric_title(findings.metric, [findings.clean])} (%)"
        panels[0].set(title=_title(findings), ylabel=ylabel)
        if targets:
            _draw_targets(panels[1], targets)
    plots.save(figures[0], path)


def _title(findings: Findings) -> str:
    clean = findings.clean
    lines = [f"{clean['model_name']} on {clean['dataset']}, {findings.threat}"]
    lines.append(caption(without(findings.threat_model, ["flips_per_target"])))
    if codes := dict.fromkeys(each["code"] for each in findings.worst_cases[0]["warnings"]):
        lines.append(f"May be too good: {', '.join(codes)}")
    return "\n".join(fill(line, _TITLE_WIDTH) for line in lines if line)


def _by_kind(records: Sequence[Row]) -> dict[str, list[Row]]:
    members = (record for record in records if record["method"] != FEWEST)
    return grouped(members, lambda r: r["method"] if r["aim"] == "blind" else r["aim"])


def _draw_curves(axes: Any, findings: Findings) -> None:
    from graphrobust.reports import plots

    worst = findings.lowest(findings.worst_cases)
    if _has_counts(findings):
        worst = _share_left(findings) | worst
    curves = [("worst case", dict(sorted(worst.items())), _WORST)]
    for number, (name, own) in enumerate(_by_kind(findings.done).items()):
        if any(size_of(record).amount is not None for record in own):
            curves.append((name, findings.lowest(own), plots.style(number)))
    if certificate := findings.worst_cases[0].get("certificate"):
        level = certificate["confidence"]
        shown = [each for each in certificate["certified"] if each["radius"] <= max(worst)]
        certified = {each["radius"]: each["score"] for each in shown}
        curves.append((f"certified at {level:g}" if level else "certified", certified, _CERTIFIED))
    for name, curve, look in curves:
        plots.line(axes, name, list(curve), [100 * score for score in curve.values()], **look)
    _draw_floors(axes, findings, (0, max(worst)))
    if findings.budgets[0].ratio:
        axes.set(xlabel="Flips as a fraction of the edges")
    else:
        axes.set(xlabel="Flips per target")
        axes.locator_params(axis="x", integer=True)


def _has_counts(findings: Findings) -> bool:
    """Whether the fewest flips give the score at every budget."""
    return "fewest_flips" in findings.worst_cases[0] and findings.metric == TARGET_ACCURACY


def _share_left(findings: Findings) -> dict[float, float]:
    """For each count that turned a target, the share of the targets that held against it."""
    targets = findings.worst_cases[0]["fewest_flips"]
    counts = np.array([np.inf if each["flips"] is None else each["flips"] for each in targets])
    most = int(counts[np.isfinite(counts)].max(initial=1))
    return {count: float(np.mean(counts > count)) for count in range(most + 1)}


def _draw_bars(axes: Any, findings: Findings) -> None:
    """For a budget that is no number."""
    from graphrobust.reports import plots

    last = [record for record in findings.done if size_of(record) == findings.budgets[-1]]
    scores = {"clean": findings.clean_score}
    for name, own in _by_kind(last).items():
        scores[name] = min(record[findings.metric] for record in own)
    colours = ["#bbbbbb", *(plots.style(number)["color"] for number in range(len(scores) - 1))]
    bars = axes.bar(list(scores), [100 * score for score in scores.values()], color=colours)
    axes.bar_label(bars, fmt="%.1f")
    ends = (-0.5, len(scores) - 0.5)
    worst = 100 * findings.worst_cases[-1][findings.metric]
    plots.line(axes, "worst case", ends, [worst] * 2, **_WORST, zorder=0.9)
    _draw_floors(axes, findings, ends)


def _draw_floors(axes: Any, findings: Findings, ends: tuple[float, float]) -> None:
    from graphrobust.reports import plots

    role = "unedited" if "feature_budget" in findings.threat_model else "floor"
    for name, floor, look in (
        ("mlp", findings.floor, plots.FLOOR),
        ("no edges", findings.edgeless, plots.FLOOR | {"linestyle": ":"}),
    ):
        if floor is not None:
            plots.line(axes, f"{name} ({role})", ends, [100 * floor] * 2, **look)


def _draw_targets(axes: Any, targets: Sequence[Row]) -> None:
    from graphrobust.reports import plots

    right = [target for target in targets if target["right"]]
    turned = [(each["degree"], each["flips"]) for each in right if each["flips"] is not None]
    held = [(each["degree"], each["budget"]) for each in right if each["flips"] is None]
    for number, (name, points, marker) in enumerate(
        (("turned", turned, "o"), ("held against this many", held, "^"))
    ):
        look = plots.style(number) | {"linestyle": "none", "marker": marker, "alpha": 0.5}
        plots.line(axes, name, *np.reshape(points, (-1, 2)).T, **look)
    axes.set(title="The targets that were right", xlabel="Degree", ylabel="Fewest flips found")
    axes.set_ylim(bottom=-0.2)
    axes.locator_params(integer=True)
