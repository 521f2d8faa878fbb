"""The report of a gated audit of one model opens with its verdict in plain words."""

from pathlib import Path

import pytest

import graphrobust
from graphrobust.reports.sign_off import sign_off_audit
from graphrobust.verdicts.records import Record

GRAPH = graphrobust.generate(nodes=100, features=4, degree=5, phi=0.9, split="30/20/50", seed=1)
AUDIT = {"method": "audit", "controlled": "1", "controlled_budget": 2, "flips": "add"}
SPEC = {
    "datasets": GRAPH,
    "models": {"model": "gcn", "name": "<b>shipped</b>", "params": {"epochs": 30}},
    "attacks": AUDIT | {"params": {"effort": "quick"}},
    "metric": "recall",
    "positive": 1,
}
GATES = [
    {"name": "caught", "method": "audit", "min_accuracy": 0.99},
    {"name": "precise", "method": "clean", "metric": "precision", "min_accuracy": 0.5},
]

pytestmark = pytest.mark.usefixtures("without_figures")


def test_it_tells_the_attacker_the_catch_and_the_precision_before_any_table():
    result = graphrobust.run(SPEC | {"gates": GATES}, out="results")
    worst, count = result[1], (GRAPH.y[GRAPH.split.test] == 1).sum()
    before, after = (round(count * worst[key]) for key in ("clean_recall", "recall"))
    assert before > after
    page, text = Path("results/report.html").read_text(), result.text()
    assert "<b>shipped" not in page and "<b>shipped" not in text
    for report, tables in ((page, "<table"), (text, "## Gates")):
        opening = report.partition(tables)[0]
        for words in (
            "misses 1 of its 2 gates",
            "It may add up to 2 edges at each of them.",
            f"Of the {count} test nodes",
            f"catches {before} ({worst['clean_recall']:.1%}) without an attack, and {after} (",
            f"{worst['clean_precision']:.1%} of what it flags",
            f"added {worst['added']} edges",
            "Under attack",
            "a stronger one may exist",
        ):
            assert words in opening
        assert "no other model to compare" not in report

    assert "**Passed: " in graphrobust.run(SPEC | {"gates": GATES[1]}, out="results").text()
    assert "Passed: " not in graphrobust.run(SPEC, out="results").text()


def test_a_passed_gate_beside_work_without_a_result_is_not_passed():
    result = graphrobust.run(SPEC | {"gates": GATES[1]}, out="results", without="audit")
    assert "**Not passed: some of the work" in result.text()


def test_a_gated_audit_outside_a_spec_writes_its_verdict_too():
    trained = graphrobust.train(GRAPH, "gcn", params={"epochs": 30})
    options = {"metric": "recall", "positive": 1, "effort": "quick"} | AUDIT
    del options["method"]
    folder = graphrobust.audit(trained, GRAPH, **options).folder
    assert not list(folder.glob("report.*"))
    for least, headline in ((0, "Passed: gcn keeps"), (0.99, "Not passed: gcn misses")):
        (worst,) = graphrobust.audit(trained, GRAPH, **options, min_accuracy=least)
        for name in ("report.html", "report.md"):
            text = (folder / name).read_text()
            assert headline in text and f"may be no less than {least:g}." in text
            assert f"({worst['recall']:.1%}) under the worst one found" in text


def test_it_calls_no_catch_the_worst_that_the_audit_did_not_pursue():
    scores = {"roc_auc": 0.6, "clean_roc_auc": 0.9, "recall": 0.7, "clean_recall": 0.8}
    about = {"metric": "roc_auc", "positive": "1", "positives": 10, "task": "graph"}
    case = Record(**scores, **about, ratio=0.05, budget=12, passed=True)
    facts = dict(sign_off_audit([case]).accounts[0].facts)
    assert "7 (70.0%) under this attack, though" in facts["The score"]
    assert "up to 5% of each graph's edges" in facts["What the attacker may do"]
