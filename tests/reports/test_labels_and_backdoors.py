"""Label budgets as an axis, and backdoors in a spec's gates and its report."""

import re

import pytest

import graphrobust
from graphrobust.reports.attack_comparison import comparisons
from graphrobust.reports.report import artefacts_of
from graphrobust.reports.selection import Layout
from graphrobust.runner.results import Results

ATTACKS = [
    {"method": "label-noise", "label_budget": [0, 0.1, "50%"]},
    {"method": "backdoor", "label_budget": [1, 4], "params": {"size": 2, "likeness": 0.3}},
]
SPEC = {
    "datasets": {"nodes": 60, "features": 16, "degree": 4, "phi": 0.7, "split": "40/20/40"},
    "attacks": ATTACKS,
    "models": ["mlp", "gcn"],
    "params": {"epochs": 40, "hidden": 8, "lr": 0.05},
}

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("labels")


def run(folder, gates=()):
    return graphrobust.run({**SPEC, "gates": list(gates)} if gates else SPEC, out=folder)


def of_the_gcn(result, budget):
    (record,) = (r for r in result if r["model"] == "gcn" and r.get("label_budget") == budget)
    return record


def test_each_budget_has_its_cell_and_its_column(folder):
    result = run(folder)
    changed = {record.get("label_budget"): record.get("labels_changed") for record in result}
    assert changed == {None: None, 0.1: 3, 0.5: 18, 1: 1, 4: 4}
    assert len({record["graph"] for record in result}) == 5
    text = str(graphrobust.report(folder, show="scores", columns=["clean", "label-noise 0.5"]))
    assert "| Model | clean | label-noise 0.5 |" in text and "by changing labels" in text
    assert "Budgets are changed labels as a share" in text


def test_a_report_never_shows_a_backdoors_accuracy_without_its_rate(folder):
    record = of_the_gcn(run(folder), 4)
    text = str(graphrobust.report(folder, show="scores", columns="backdoor 4", width=40))
    keys = ("clean_accuracy", "accuracy", "attack_success_rate", "clean_attack_success_rate")
    assert f"| gcn | {' | '.join(f'{100 * record[key]:.1f}' for key in keys)} |" in text
    assert re.search(r" [\d.]+% resistance to the trigger", text)
    compared = str(graphrobust.report(folder, compare="attacks", rows="backdoor", width=40))
    assert f"{100 - 100 * record['attack_success_rate']:.1f} |" in compared


def test_a_figure_has_the_label_budget_as_its_axis(folder, monkeypatch):
    record = of_the_gcn(run(folder), 4)
    monkeypatch.setattr("graphrobust.reports.score_charts.MOST_FIGURES", 9)
    made = artefacts_of(Results.load([folder]), show=["scores"])
    charts = {chart.name: chart.plots[0] for _, chart in made.charts}
    plot = charts["backdoor"]
    assert (plot.x_label, plot.y_label) == ("Changed labels", "Resistance to the trigger (%)")
    points = next(series.points for series in plot.series if series.name == "gcn")
    assert [point.x for point in points] == [0, 1, 4]
    assert points[0].y == pytest.approx(100 - 100 * record["clean_attack_success_rate"])
    assert [point.x for point in charts["label-noise"].series[0].points] == [0, 0.1, 0.5]


def test_label_attacks_show_their_cost_and_share_one_chart_of_their_only_trace(folder, monkeypatch):
    run(folder)
    text = str(graphrobust.report(folder, show="attack-cost", columns="label-noise 0.5"))
    assert "| Seconds | Labels | n |" in text and "| 18 | 1 |" in text
    monkeypatch.setattr("graphrobust.reports.score_charts.MOST_FIGURES", 9)
    given = {"compare": "attacks", "rows": ["label-noise"]}
    ((_, chart),) = artefacts_of(Results.load([folder]), None, given, ["noticeability"]).charts
    assert [plot.x_label for plot in chart.plots] == ["Homophily gap"] * 2


def test_backdoors_towards_different_classes_are_not_ranked_together(tmp_path):
    def towards(name, label):
        params = {"size": 1, "target_class": label}
        return {"method": "backdoor", "name": name, "label_budget": 2, "params": params}

    attacks = [towards("a", 0), towards("b", 1), towards("c", 0)]
    spec = {**SPEC, "attacks": attacks, "models": ["gcn"], "params": {"epochs": 2}}
    graphrobust.run(spec, out=tmp_path)
    found = comparisons(Layout.of(Results.load([tmp_path])))
    assert [together[0].attacks for together in found] == [["a", "c"], ["b"]]


def test_a_backdoor_passes_a_specs_gates_only_where_one_limits_its_rate(folder):
    accuracy, rate = {"min_accuracy": 0}, {"max_attack_success_rate": 1}
    assert not run(folder, [accuracy])
    assert not run(folder, [accuracy, {**rate, "label_budget": 4}])
    assert run(folder, [accuracy, rate])
    assert run(folder, [{**accuracy, "label_budget": "10%"}])
    assert not run(folder, [{"max_attack_success_rate": 0.1, "model": "gcn"}])
    assert not run(folder, [{**rate, "method": "label-noise"}])
