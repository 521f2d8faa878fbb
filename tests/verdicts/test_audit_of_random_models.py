"""A random model is attacked and scored over its noise, and can then pass a gate."""

import statistics

import pytest
import torch

import graphrobust
from graphrobust.verdicts import audit_suite
from graphrobust.verdicts.audit_findings import Findings
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.records import Record
from tests import slips

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(audit_suite, "EFFORTS", {"standard": audit_suite.Effort(2, 35)})


def test_it_gets_the_replayed_search_its_draws_and_a_gate_that_it_can_pass():
    trained, graph = slips.trained(noise="seeded"), slips.graph()
    result = graphrobust.audit(trained, graph, ratio=0.1, min_accuracy=0.05)
    (record,) = result
    assert (
        result.passed
        and "random-model" not in str(record["warnings"])
        and "over draws" in str(result)
    )
    members = {each["attack_name"]: each for each in graphrobust.report(result.folder)}
    replayed, own = members["search (transfer)"], members["search (adaptive)"]
    means = [statistics.fmean(each["draw_scores"]["accuracy"]) for each in (own, replayed)]
    assert record["draw_mean"] <= min(means) and record["draw_spread"] > 0

    attacked = graphrobust.load(record["graph"])
    assert record["accuracy"] == graphrobust.evaluate(trained, attacked).accuracy
    data, scores = attacked.to_pyg(), []
    torch.manual_seed(0)
    for _ in range(60):
        edges = data.edge_index[:, torch.randperm(data.num_edges)]
        is_right = trained.module(data.x, edges).argmax(1) == data.y
        scores.append(float(is_right[data.test_mask].float().mean()))
    assert record["draw_mean"] == pytest.approx(
        statistics.fmean(scores), abs=1.3 * statistics.stdev(scores)
    )
    assert 0.4 < record["draw_spread"] / statistics.stdev(scores) < 2.5


def test_a_gate_that_goes_on_doubles_the_search_on_the_surrogate_too(monkeypatch):
    monkeypatch.setitem(audit_suite.EFFORTS, "thorough", audit_suite.Effort(2, 60))
    monkeypatch.setattr(Limits, "wants_more", lambda self, records: True)
    result = graphrobust.audit(slips.trained(noise="seeded"), slips.graph(), ratio=0.1)
    members = {each["attack_name"]: each for each in graphrobust.report(result.folder)}
    further = members["search (transfer, round 4)"]
    assert further["attack_params"]["passes"] == 40 and len(further["attack_params"]["start"]) == 2
    lowest = result[0]["doublings"][3]["accuracy"]
    assert lowest <= statistics.fmean(further["draw_scores"]["accuracy"])


def test_noise_lets_no_cache_and_no_other_attack_pass():
    caching = slips.trained(noise="dropout", keeps="first", home="global")
    (record,) = graphrobust.audit(caching, slips.graph(), ratio=0.1, min_accuracy=0)
    assert not record["passed"] and "keeps-graph" in record["missed"][0]
    attacked = graphrobust.attack(slips.graph(), "dice", ratio=0.1)
    record = graphrobust.measure(slips.trained(noise="seeded"), attacked, min_accuracy=0)
    assert "Use `audit`" in record["missed"][0] and record["draw_spread"] > 0
    assert graphrobust.measure(slips.trained(noise="seeded"), slips.graph(), min_accuracy=0.5)[
        "passed"
    ]


def test_noise_hides_no_output_that_is_not_a_number():
    attacked = graphrobust.attack(slips.graph(), "dice", ratio=0.1)
    record = graphrobust.measure(slips.trained(noise="dropout", nan=True), attacked)
    assert [each["code"] for each in record["warnings"]] == ["random-model", "not-finite"]


def test_one_lucky_draw_neither_chooses_the_graph_nor_passes_the_gate():
    def cell(name, shipped, draws, ratio=0.1):
        attack = {"attack_name": name, "method": name, "aim": "adaptive", "ratio": ratio}
        scores = {"accuracy": shipped, "draw_scores": {"accuracy": draws}, "clean_accuracy": 0.9}
        return Record(cell=str(name), status="ok", reached=True, **attack, **scores)

    clean = cell(None, 0.9, [0.89, 0.91], None)
    cells = [clean, clean, cell("lucky", 0.5, [0.69, 0.71]), cell("strong", 0.66, [0.59, 0.61])]
    (worst,) = Findings(cells, audit_suite.Suite(), "accuracy").worst_cases
    assert (worst.worst_attack, worst.accuracy, worst.draw_mean) == ("strong", 0.66, 0.6)
    verdicts = [Limits(min_accuracy=least).applied(worst).passed for least in (0.59, 0.62)]
    assert verdicts == [True, False]
