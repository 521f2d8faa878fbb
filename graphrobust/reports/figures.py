"""The report's figures."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from graphrobust.experiments.results import Panel, Results, estimate_of
from graphrobust.reports import plots
from graphrobust.reports.scores import edgeless_by_seed, metric_title
from graphrobust.reports.table import FLAG

MOST_FIGURES = 60  # of each kind, since each takes a fifth of a second
_EDGELESS: dict[str, Any] = {"marker": "<", "linestyle": "", "clip_on": False}


class Picture(NamedTuple):
    title: str
    figure: Figure


def curves(results: Results) -> Iterator[Picture]:
    """The score against the ratio in each panel, with 95% bands and the MLP as the floor."""
    attacked = (panel for panel in results.panels if panel.attack)
    panels = [panel for panel in attacked if any(group.done for group in panel.groups)]
    for panel in panels[:MOST_FIGURES]:
        figures: list[Figure] = []
        with plots.drawing(figures) as (axes,):
            for number, model in enumerate(results.models):
                _draw_curve(axes, results, panel, model, number)
            if any(r.get("edgeless_scores") for group in panel.groups for r in group.done):
                plots.line(axes, "no edges (floor)", [], [], **_EDGELESS, color="#777777")
            title = f"{panel.dataset} under {panel.attack}"
            axes.set_title(f"{fill(title, 50)}\n{panel.attacker}")
            axes.set_xlabel("Flips as a fraction of the edges")
            axes.set_ylabel(f"{metric_title(results.metric, results.done)} (%)")
        yield Picture(title, figures[0])


def _draw_curve(axes: Any, results: Results, panel: Panel, model: str, number: int) -> None:
    groups = [results.group(panel.dataset, panel.attack, r, model) for r in (0, *panel.ratios)]
    found = {g.place.ratio: value for g in groups if (value := g.estimate(results.metric))}
    if len(found) < 2:
        return
    means = 100 * np.array([value.mean for value in found.values()])
    margins = 100 * np.array([value.margin or 0 for value in found.values()])
    is_floor = model == results.mlp
    look = plots.FLOOR if is_floor else plots.style(number)
    name = f"{model} (floor)" if is_floor else model
    flagged = [group.place.ratio for group in groups if group.doubts and group.place.ratio in found]
    plots.line(axes, f"{name} {FLAG} flagged" if flagged else name, list(found), means, **look)
    for ratio in flagged:
        point = (ratio, 100 * found[ratio].mean)
        axes.annotate(FLAG, point, (0, 4), textcoords="offset points", color=look["color"])
    low, high = np.clip([means - margins, means + margins], 0, 100)
    axes.fill_between(list(found), low, high, color=look["color"], alpha=0.12, linewidth=0)
    edgeless = estimate_of(edgeless_by_seed([panel], model, results.metric).values())
    if edgeless and not is_floor:
        axes.plot(1.04 * panel.ratios[-1], 100 * edgeless.mean, **_EDGELESS, color=look["color"])


def spectra(results: Results) -> Iterator[Picture]:
    """For each panel at its largest ratio: the learned filters, and the labels' energy."""
    for panel in results.panels[:MOST_FIGURES]:
        groups = [group for group in panel.groups if group.place.ratio == panel.ratios[-1]]
        records = [record for group in groups for record in group.done if record.get("spectrum")]
        views = [(record["model_name"], record["spectrum"]) for record in records]
        if not views:
            continue
        setting = f"{panel.dataset}, {groups[0].place.condition}" if panel.attack else panel.dataset
        filters = [(model, results.models.index(model), view["filter"]) for model, view in views]
        energies = {
            name: np.mean([view["label_energy"][name] for _, view in views], axis=0).tolist()
            for name in views[0][1]["label_energy"]
        }
        figures: list[Figure] = []
        titles = [f"Filters, a line for each seed: {setting}", f"Labels: {setting}"]
        with plots.drawing(figures) as (axes,):
            plots.draw_filters(axes, filters, fill(titles[0], 50))
        with plots.drawing(figures) as (axes,):
            plots.draw_energies(axes, energies, fill(titles[1], 50))
        yield from map(Picture, titles, figures)
