"""Bold, the marks against a reference, and the spreads, each against SciPy."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from graphrobust.reports.formats import TEXTS
from graphrobust.reports.html import page
from graphrobust.reports.spreadsheets import of_table
from tests.reports.support import attacked, joined, report_of, tables_of
from tests.runner.support import invented

SPLITS = np.array([0.5, 0.8, 0.6, 0.7])
JITTER = np.array([0.001, -0.001, 0.002, -0.002])
CLEAR = {"ours": SPLITS + 0.1 + JITTER, "close": SPLITS + 0.099 - JITTER, "low": SPLITS}


def scored(scores, seeds=None):
    return invented({model: list(own)[:seeds] for model, own in scores.items()})


def corrected(scores, reference):
    """Holm's step-down procedure, spelt out."""
    others = [model for model in scores if model != reference]
    raw = {model: stats.ttest_rel(scores[model], scores[reference]).pvalue for model in others}
    found, highest = {}, 0
    for rank, model in enumerate(sorted(raw, key=raw.get)):
        highest = max(highest, min(1, (len(raw) - rank) * raw[model]))
        found[model] = highest
    return raw, found


@given(seed=st.integers(0, 999), n=st.integers(3, 8), models=st.integers(2, 6))
def test_marks_bold_and_p_values_are_those_of_scipys_paired_test(seed, n, models):
    rng = np.random.default_rng(seed)
    splits = rng.uniform(0.4, 0.7, n)
    scores = {f"m{k}": splits + rng.normal(0, 0.02) + rng.normal(0, 0.01, n) for k in range(models)}
    report = report_of(scored(scores), reference="m0", tables="scores", spread="sd")
    figures = {row[0]: row[2] for row in report.tables[0].rows}
    raw, holm = corrected(scores, "m0")
    best = max(scores, key=lambda model: scores[model].mean())
    from_best = corrected(scores, best)[1]
    for model, figure in figures.items():
        sign = "↑" if scores[model].mean() > scores["m0"].mean() else "↓"
        assert figure.mark == (sign if holm.get(model, 1) < 0.05 else "")
        assert figure.best == (from_best.get(model, 1) >= 0.05)
        assert float(figure.margin) == pytest.approx(100 * scores[model].std(ddof=1), abs=0.051)
    for text, key in ((TEXTS["csv"](report), "model_name"), (of_table(report.tables[0]), "model")):
        rows = [row for row in csv.DictReader(io.StringIO(text)) if row["p_value"]]
        assert {row[key]: float(row["p_value"]) for row in rows} == pytest.approx(raw)
        assert {row[key]: float(row["p_holm"]) for row in rows} == pytest.approx(holm)


def test_a_tenth_of_a_point_is_bold_on_both_sides_and_every_format_has_the_marks():
    report = report_of(scored(CLEAR), reference="ours", tables="scores", spread="none")
    assert "| **75.0** |\n| close | – | **74.9** |\n| low | – | 65.0 ↓ |" in TEXTS["markdown"](
        report
    )
    latex = TEXTS["latex"](report)
    assert r"\mathbf{74.9}" in latex and r"$65.0$\rlap{$^{\downarrow}$}" in latex
    assert "<b>74.9</b>" in page(report) and '<span class="mark">↓</span>' in page(report)


@pytest.mark.parametrize("seeds", [1, 2])
def test_fewer_than_three_seeds_give_no_mark_no_bold_and_no_p_value(seeds):
    report = report_of(scored(CLEAR, seeds), reference="ours")
    assert not any(row[2].mark or row[2].best for row in report.tables[0].rows)
    assert {row["p_value"] for row in csv.DictReader(io.StringIO(TEXTS["csv"](report)))} == {""}
    assert "fewer than three seeds" in report.tables[0].note
    assert not report.verdicts[0].clear


def test_a_lost_seed_is_left_out_of_the_pairs_and_not_shifted():
    scores = {"ours": list(CLEAR["ours"]), "low": ["failed", *SPLITS[1:]]}
    (table,) = tables_of(invented(scores), reference="ours")
    expected = stats.ttest_rel(SPLITS[1:], CLEAR["ours"][1:]).pvalue
    assert (table.rows[1][2].n, table.rows[1][2].test.p) == (3, pytest.approx(expected))


def test_a_flagged_reference_beats_nothing():
    transfer = attacked({"ours": list(SPLITS)}, "transfer", 0.1)
    adaptive = attacked({name: list(CLEAR[name]) for name in ("ours", "low")}, "adaptive", 0.1)
    (table,) = tables_of(joined(transfer, adaptive), reference="ours", columns="adaptive")
    assert [(row[1].mark, row[1].best) for row in table.rows] == [("†", False), ("", True)]


@pytest.mark.parametrize("seeds", [1, 4])
def test_the_best_alone_can_be_bold_and_the_second_underlined_in_every_format(seeds):
    scores = {
        "low": SPLITS,
        "second": SPLITS + 0.01,
        "ours": SPLITS + 0.02,
        "alike": SPLITS + 0.0201,
    }
    report = report_of(scored(scores, seeds), bold="best", tables="scores")
    figures = [row[2] for row in report.tables[0].rows]
    assert [each.best for each in figures] == [False, False, True, True]
    assert [each.second for each in figures] == [False, True, False, False]
    second = figures[1].mean
    assert rf"\underline{{{second}}}" in TEXTS["latex"](report) and f"<u>{second}</u>" in page(
        report
    )
    assert f"<ins>{second}</ins>" in TEXTS["markdown"](report)
    assert "underlined: the second" in report.tables[0].note
