"""The report's figures."""

from collections.abc import Iterator
from textwrap import fill
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from graphrobust.experiments.results import Panel, Results
from graphrobust.reports import plots
from graphrobust.reports.scores import METRIC_NAMES

MOST_FIGURES = 60  # of each kind, since each takes a fifth of a second


class Picture(NamedTuple):
    title: str
    figure: Figure


def curves(results: Results) -> Iterator[Picture]:
    """The score against the ratio in each panel, with 95% bands and the MLP as the floor."""
    panels = [
        panel
        for panel in results.panels
        if panel.attack and any(group.done for group in panel.groups)
    ]
    for panel in panels[:MOST_FIGURES]:
        figures: list[Figure] = []
        with plots.drawing(figures) as (axes,):
            for number, model in enumerate(results.models):
                _draw_curve(axes, results, panel, model, number)
            title = f"{panel.dataset} under {panel.attack}"
            axes.set(
                title=f"{fill(title, 50)}\n{panel.attacker}",
                xlabel="Flips as a fraction of the edges",
            )
            axes.set_ylabel(f"{METRIC_NAMES[results.metric]} (%)")
        yield Picture(title, figures[0])


def _draw_curve(axes: Any, results: Results, panel: Panel, model: str, number: int) -> None:
    points = {
        ratio: results.group(panel.dataset, panel.attack, ratio, model)
        for ratio in (0, *panel.ratios)
    }
    found = {
        ratio: value for ratio, group in points.items() if (value := group.estimate(results.metric))
    }
    if len(found) < 2:
        return
    means, margins = 100 * np.array([(value.mean, value.margin or 0) for value in found.values()]).T
    is_floor = model == results.mlp
    look = plots.FLOOR if is_floor else plots.style(number)
    plots.line(axes, f"{model} (floor)" if is_floor else model, list(found), means, **look)
    low, high = np.clip([means - margins, means + margins], 0, 100)
    axes.fill_between(list(found), low, high, color=look["color"], alpha=0.12, linewidth=0)


def spectra(results: Results) -> Iterator[Picture]:
    """For each panel at its largest ratio: the learned filters, and where the labels' energy lies."""
    for panel in results.panels[:MOST_FIGURES]:
        groups = [group for group in panel.groups if group.place.ratio == panel.ratios[-1]]
        views = [
            (g.place.model, r["spectrum"]) for g in groups for r in g.done if r.get("spectrum")
        ]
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
