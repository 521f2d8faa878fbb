"""What a figure shows, and how it is drawn."""

import csv
import io
import logging
import re
import warnings
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphrobust.reports import drawing, figure_files
from graphrobust.reports.chart import ASIDE, Chart, Look, Plot, Point, Series, in_pages
from graphrobust.reports.html import page
from graphrobust.reports.rich_text import worded
from graphrobust.reports.spreadsheets import of_charts
from graphrobust.runner.spec.report import Wording
from tests.reports.support import attacked, grid, joined, report_of
from tests.runner.support import invented


def texts(chart):
    return [label.text for label in drawing.drawn(chart).labels]


def points(chart):
    rows = csv.DictReader(io.StringIO(of_charts([chart])))
    return {(r["panel"], r["name"], r["line"], r["x"]): r["y"] and float(r["y"]) for r in rows}


def test_datasets_are_panels_with_one_legend_and_the_two_aims_are_overlaid():
    (chart,) = report_of(grid(datasets=("x", "y")), width=6).charts
    assert points(chart)["y", "b", "adaptive", "0.2"] == pytest.approx(56)
    assert points(chart)["y", "b", "transfer", "0.2"] == pytest.approx(66)
    assert [name for name, _ in chart.legend] == [*"abc", "transferred", "adaptive"]
    written = texts(chart)
    assert [written.count(each) for each in (*"xyabc", "transferred", "adaptive")] == [1] * 7
    assert chart.title not in " ".join(written)
    dashed, solid = chart.plots[0].series[:2]
    assert dashed.look == solid.look._replace(line="--") != solid.look
    assert [point.y for point in solid.points] == pytest.approx([81, 61, 51])
    shapes = drawing.drawn(chart).shapes
    dashed, solid = [s for s in shapes if s.colour == solid.look.colour and not s.fill][:2]
    assert dashed.dashes and not solid.dashes
    clean, first, second = (y for _, y in solid.corners)
    assert first - clean == pytest.approx(2 * (second - first)) and second > first
    assert re.search(rb"/MediaBox \[ 0 0 432 ", figure_files.pdf(chart))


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
    assert texts(chart).count("†") == 1
    assert "†</text>" in page(report) and "transfer-beats-adaptive" in chart.note
    assert "No edges" not in chart.note  # none was measured, so none is drawn


def test_names_in_any_script_draw_without_a_warning(caplog):
    names = ["图卷积", "모델 🙂", "نموذج", "Сеть", "मॉडल", "_$x^{$"]
    displayed = {"Сеть": {"latex": r"Сеть $\alpha_1$"}, "मॉडल": {"latex": r"मॉडल $\beta$"}}
    displayed["نموذج"] = {"latex": r"نموذج $\nosuch$"}
    (chart,) = report_of(invented(dict.fromkeys(names, (0.5,))), names=displayed).charts
    with warnings.catch_warnings(action="error"), caplog.at_level(logging.WARNING):
        figure_files.pdf(chart)
    assert not caplog.records
    legend = figure_files._figure(drawing.drawn(chart)).texts[-len(names) :]
    assert len({text.get_text() for text in legend}) == len(names)


@pytest.mark.parametrize("width", [2, 3.3, 5.5])
def test_no_text_is_printed_over_another_or_past_the_edge(width):
    words = ["propagation", "personalised PageRank", "WWW", "none at all", "0.00001", "heat"]
    points = [Point(k, word, 60 + k) for k, word in enumerate(words)]
    names = ["GPRGNN-MMM", "a name that is long enough to need a second line in a column", "b"]
    names.append(worded(Wording(latex=r"Ours, with $\gamma=2$ and a description of some length")))
    series = [Series(name, Look.numbered(k), points) for k, name in enumerate(names)]
    series.append(Series("b", Look("#000000", "o", ""), [Point(ASIDE, "no edges", 50)]))
    y_label = "Recall at precision 0.9 of fraudulent accounts (%)"
    plot = Plot("A dataset with a long name, metattack 0.25", "Kernel", y_label, series)
    maths = worded(Wording(latex=r"A model with $\phi=0.75$ and $\lambda_{max}=2$, inductive"))
    plots = [replace(plot, title=maths, x_label=maths, y_label=maths), plot, plot]
    figure = figure_files._figure(drawing.drawn(Chart("", "", plots, "", width=width)))
    figure.set_dpi(300)  # at which letters are not rounded to pixels
    boxes = {text: text.get_window_extent().padded(-2) for text in figure.texts}
    assert [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])] == []
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes.values())


@given(
    floors=st.lists(st.sampled_from([50, 50.2, 62, 75]), min_size=1, max_size=20),
    panels=st.integers(1, 12),
    width=st.floats(2, 7),
)
def test_no_marker_without_edges_hides_another_and_each_figure_fits_a_page(floors, panels, width):
    series = [Series.of("line", Look("#000000"), [(0, 80), (1, 40)])]
    for k, floor in enumerate(floors):
        look = Look.numbered(k)._replace(line="")
        series.append(Series(f"m{k}", look, [Point(ASIDE, "no edges", floor)]))
    pages = in_pages([Plot("title", "x", "y", series)] * panels, width)
    assert sum(map(len, pages)) == panels
    drawn = drawing.drawn(Chart("", "", pages[0], "", width=width), legend=False)
    assert drawn.height < 7.5 * drawing.INCH
    markers = [list(zip(*shape.corners, strict=True)) for shape in drawn.shapes if shape.tip]
    assert len(markers) == len(floors) * len(pages[0])
    for one, other in combinations(markers[: len(floors)], 2):
        assert any(max(a) < min(b) or max(b) < min(a) for a, b in zip(one, other, strict=True))


def test_a_band_is_cut_off_at_the_axes():
    points = [Point(0, "0", 50, spread=1), Point(1, "1", 50, spread=41)]
    plot = Plot("", "", "", [Series("a", Look("#000000"), points)])
    shapes = drawing.drawn(Chart("", "", [plot], "")).shapes
    (band,) = (shape.corners for shape in shapes if shape.fill)
    top = min(y for shape in shapes if not shape.fill for _, y in shape.corners)
    assert min(y for _, y in band) == top
    start, end = min(band)[0], max(band)[0]
    leaves = min(x for x, y in band if y == top)
    assert (leaves - start) / (end - start) == pytest.approx((plot.y_axis.high - 51) / 40)


def test_counts_get_whole_ticks_however_large():
    def ticks(*pairs):
        plot = Plot("", "", "", [Series.of("a", Look("#000000", "o", ""), pairs)])
        return [[text for _, text in axis.ticks] for axis in (plot.x_axis, plot.y_axis)]

    assert ticks((1, 1), (2, 2)) == [["1", "2"], ["1", "2"]]
    assert ticks((1, 1), (2, 1), (40, 300)) == [
        ["10", "20", "30", "40"],
        ["0", "100", "200", "300"],
    ]


def test_an_svg_file_keeps_names_as_text():
    name = '<script>"&$x^$\x00'
    plot = Plot("", "", "", [Series.of(name, Look.numbered(0), [(0, 1), (1, 2)])])
    figure_files.save(Chart.uncaptioned(plot), Path("plot.SVG"))
    assert name[:-1] in ElementTree.parse("plot.SVG").getroot().itertext()
