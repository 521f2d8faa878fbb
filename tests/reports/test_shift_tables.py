"""The shifted score beside the unshifted one, and the accuracy by a node's own homophily."""

from statistics import fmean

import graphrobust
from tests.reports.support import columns, grid, tables_of


def test_a_report_has_both_test_sets_and_each_band(without_figures):
    shape = {"dataset": "csbm", "nodes": 120, "features": 8, "degree": 6}
    spec = {
        "datasets": [shape | {"name": "moved", "split": "shift:Degree"}, shape | {"name": "plain"}],
        "attacks": {"method": "dice", "ratio": 0.2},
        "models": "gcn",
        "params": {"epochs": 3},
        "seeds": [1, 2],
        "metric": "macro_f1",
        "report": {"spread": "none"},
    }
    result = graphrobust.run(spec, out="results")
    clean = [r for r in result if r["dataset_name"] == "moved" and not r["method"]]
    tables = {table.name: table for table in result._report.tables}
    assert columns(tables["shift"]) == {
        "Model": ["gcn"],
        "moved, unshifted": [
            f"{100 * fmean(r['unshifted_scores']['macro_f1'] for r in clean):.1f}"
        ],
        "moved, shifted": [f"{100 * fmean(r['macro_f1'] for r in clean):.1f}"],
    }
    own = [
        b["accuracy"] for r in clean for b in r["accuracy_by_homophily"] if b["band"] == "0.4-0.6"
    ]
    assert columns(tables["own-homophily"])["0.4-0.6"][0].startswith(f"{100 * fmean(own):.1f}")
    page = (result.folder / "report.html").read_text()
    assert "under a shift" in page and "own homophily" in page


def test_results_without_these_figures_have_no_such_table():
    for kind in ("shift", "own-homophily"):
        assert not tables_of(grid(), kind)[0].rows
