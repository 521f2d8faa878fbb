"""What a figure shows, and how it is drawn."""

import csv
import io
import logging
import re
import warnings

import pytest

from graphrobust.reports import drawing, figure_files
from graphrobust.reports.chart import Look
from graphrobust.reports.html import page
from graphrobust.reports.spreadsheets import of_charts
from tests.experiments.support import invented
from tests.reports.support import attacked, grid, joined, report_of


def points(chart):
    rows = csv.DictReader(io.StringIO(of_charts([chart])))
    return {(r["panel"], r["name"], r["line"], r["x"]): r["y"] and float(r["y"]) for r in rows}


def test_datasets_are_panels_with_one_legend_and_the_two_aims_are_overlaid():
    (chart,) = report_of(grid(datasets=("x", "y")), width=6).charts
    assert points(chart)["y", "b", "adaptive", "0.2"] == pytest.approx(56)
    assert points(chart)["y", "b", "transfer", "0.2"] == pytest.approx(66)
    figure = drawing.drawn(chart)
    (legend,) = figure.legends
    assert [text.get_text() for text in legend.get_texts()] == [*"abc", "transferred", "adaptive"]
    assert [axes.get_title() for axes in figure.axes] == ["x", "y"] and not figure.texts
    dashed, solid = figure.axes[0].lines[:2]
    assert (dashed.get_linestyle(), solid.get_linestyle()) == ("--", "-")
    assert (dashed.get_color(), dashed.get_marker()) == (solid.get_color(), solid.get_marker())
    assert list(solid.get_ydata()) == pytest.approx([81, 61, 51])
    assert re.search(rb"/MediaBox \[ 0 0 432 ", figure_files.encoded(figure, "pdf"))


def test_a_model_keeps_its_look_whatever_is_chosen_and_markers_alone_tell_twelve_apart():
    looks = dict(report_of(grid()).charts[0].legend)
    for chart in report_of(grid(), rows=["c", "b"], figures=["scores", "adaptive"]).charts:
        assert [dict(chart.legend)[model] for model in "cb"] == [looks["c"], looks["b"]]
        assert chart.plots[0].title == ""
    assert len({Look.numbered(number).marker for number in range(12)}) == 12


def test_a_failed_budget_breaks_the_line_and_a_flagged_point_is_marked():
    results = joined(
        attacked({"a": [0.6]}, "transfer", 0.1),
        attacked({"a": [0.8]}, "adaptive", 0.1),
        attacked({"a": ["failed"]}, "adaptive", 0.2),
        attacked({"a": [0.5]}, "adaptive", 0.3),
    )
    report = report_of(results)
    (chart,) = report.charts
    assert [len(stretch) for stretch in chart.plots[0].series[1].stretches] == [1, 1]
    assert [text.get_text() for text in drawing.drawn(chart).axes[0].texts] == ["†"]
    assert "†</text>" in page(report) and "transfer-beats-adaptive" in chart.note


def test_names_in_any_script_draw_without_a_warning(caplog):
    names = ["图卷积", "모델 🙂", "نموذج", "Сеть", "मॉडल", "_$x^{$"]
    displayed = {"Сеть": {"latex": r"Сеть $\alpha_1$"}, "मॉडल": {"latex": r"मॉडल $\beta$"}}
    displayed["نموذج"] = {"latex": r"نموذج $\nosuch$"}
    (chart,) = report_of(invented(dict.fromkeys(names, (0.5,))), names=displayed).charts
    with warnings.catch_warnings(action="error"), caplog.at_level(logging.WARNING):
        figure_files.encoded(figure := drawing.drawn(chart), "pdf")
    assert not caplog.records
    assert len({text.get_text() for text in figure.legends[0].get_texts()}) == len(names)
