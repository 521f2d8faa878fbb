"""Choosing, naming, grouping and splitting a table."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphrobust import InputError
from graphrobust.reports.formats import TEXTS
from graphrobust.reports.html import page
from graphrobust.reports.table import parts
from tests.reports.support import attacked, columns, grid, joined, report_of, tables_of
from tests.runner.support import invented


def test_the_columns_of_an_attack_stay_together_under_its_heading_and_its_datasets():
    report = report_of(grid(datasets=("x", "y")), tables="scores", width=12)
    attacks = ["clean", "transfer 0.1", "transfer 0.2", "adaptive 0.1", "adaptive 0.2"]
    assert report.tables[0].header[1:] == [f"{d}, {each}" for d in "xy" for each in attacks]
    latex = TEXTS["latex"](report)
    assert r" & \multicolumn{5}{c}{x} & \multicolumn{5}{c}{y} \\" in latex
    assert r"\cmidrule(lr){3-4} \cmidrule(lr){5-6}" in latex and r"\label{tab:scores}" in latex
    assert re.search(r'<th colspan="5"[^>]*>y</th>', page(report))


def test_rows_columns_and_the_metric_are_chosen_and_ordered():
    chosen = {"rows": ["b", "a"], "columns": ["adaptive 0.2", "clean", "transfer"], "datasets": "y"}
    (table,) = tables_of(grid(datasets=("x", "y")), spread="none", **chosen)
    assert columns(table) == {
        "Model": ["b", "a"],
        "adaptive 0.2": ["56.0", "51.0"],
        "clean": ["86.0", "81.0"],
        "transfer 0.1": ["76.0", "71.0"],
        "transfer 0.2": ["66.0", "61.0"],
    }
    (other,) = tables_of(grid(), spread="none", metric="Balanced Accuracy", columns="0.1")
    assert other.title == "Balanced accuracy (%) on x under evasion"
    assert columns(other)["adaptive 0.1"] == ["50.0"] * 3


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"rows": "gcn"}, "Unknown model 'gcn'"),
        ({"columns": "adaptive 0.3"}, "Unknown column"),
        ({"columns": "nothing 0.1"}, "Unknown attack"),
        ({"datasets": "z"}, "Unknown dataset"),
        ({"reference": "z"}, "Unknown model"),
        ({"metric": "recall"}, "no recall"),
        ({"names": {"z": "Z"}}, "Unknown name"),
        ({"names": {"a": "b"}}, "both be displayed"),
        ({"tables": ["one", "One"]}, "twice"),
        ({"tables": "../one"}, "plain letters"),
        ({"tables": {"name": "one", "sweep": "a"}}, "Nothing is swept"),
        ({"label": "a}b"}, "plain letters"),
        ({"width": 1e9}, "width"),
    ],
)
def test_a_choice_that_names_nothing_is_refused(section, words):
    with pytest.raises(InputError, match=words):
        report_of(grid(), **section)


def test_only_a_name_that_is_marked_as_latex_is_maths():
    names = {"a": {"latex": r"\textsc{Ours} ($K_{10}=5$)"}, "b": "$K=5$", "x": {"latex": r"$\phi$"}}
    report = report_of(grid(), names=names, tables="scores")
    latex, markdown, html = TEXTS["latex"](report), TEXTS["markdown"](report), page(report)
    assert "\n\\textsc{Ours} ($K_{10}=5$) & " in latex and "\n\\$K=5\\$ & " in latex
    assert r"on $\phi$ under" in latex
    assert "| Ours ($K_{10}=5$) |" in markdown and r"| \$K=5\$ |" in markdown
    assert "Ours (<i>K</i><sub>10</sub><i>=5</i>)" in html and "<td>$K=5$</td>" in html


def test_a_caption_has_the_threat_model_in_plain_words_n_and_the_tuning():
    results = invented({"a": [0.5, 0.6, 0.7]}, knows_test_labels=True)
    (table,) = report_of(results, tables={"name": "t", "caption": "Mine."}).tables
    caption = TEXTS["latex"](report_of(results, tables={"name": "t", "caption": "Mine."}))
    assert r"\caption{Mine. Mean" in caption and "n = 3" in table.note
    assert "dice: evasion (after training); the attacker looks at no model" in table.note
    assert "true labels of the test nodes" in table.note and "No model is tuned" in table.note


@given(datasets=st.integers(1, 4), ratios=st.integers(1, 9), width=st.floats(2, 9))
def test_a_wide_table_is_split_and_keeps_each_column_once(datasets, ratios, width):
    results = grid([f"d{k}" for k in range(datasets)], [(k + 1) / 100 for k in range(ratios)])
    (table,) = tables_of(results, width=width)
    found = parts(table)
    assert [name for part in found for name in part.header[1:]] == table.header[1:]
    assert all(columns(part).items() <= columns(table).items() for part in found)
    assert all(part.header[0] == "Model" and len(part.header) <= 1.7 * width + 1 for part in found)


def test_twelve_columns_are_cut_between_the_datasets_in_every_format():
    report = report_of(grid(("x", "y", "z"), (0.1, 0.2)), tables="scores")
    assert [len(part.header) for part in parts(report.tables[0])] == [6, 6, 6]
    assert TEXTS["latex"](report).count(r"\begin{tabular}") == 3
    assert TEXTS["markdown"](report).count("| Model |") == 3


def test_a_listed_table_without_results_says_so():
    (table,) = tables_of(attacked({"a": [0.5]}, "transfer", 0.1), "adaptive")
    assert (table.title, table.rows) == ("adaptive: no results", [])
    assert "no results" in TEXTS["latex"](report_of(joined(grid()), tables="certificates"))


def test_the_times_of_built_in_models_and_of_own_code_never_share_a_table():
    report = report_of(
        invented({"gcn": [0.5], "own": [0.5], "mlp": [0.5]}), tables="cost", width=12
    )
    built_in, own = map(columns, parts(report.tables[0]))
    assert (built_in["Built-in model"], own["Own model"]) == (["gcn", "mlp"], ["own"])
    assert TEXTS["latex"](report).count(r"\begin{tabular}") == 2
