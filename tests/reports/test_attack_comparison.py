"""Attacks side by side: what is ranked, what is not, and what stands beside their strength."""

import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import graphrobust
from graphrobust.reports.formats import TEXTS
from graphrobust.reports.html import page
from graphrobust.reports.selection import MEASURES
from graphrobust.reports.spreadsheets import of_charts
from tests.reports.support import columns, grid, joined, report_of
from tests.runner.support import invented

SPLITS = np.array([0.5, 0.8, 0.6, 0.7])
JITTER = np.array([0.001, -0.001, 0.002, -0.002])
UNSPENT = {"warnings": [{"code": "budget-unspent", "message": "Few flips."}]}


def attack(name, scores, model="gcn", **keys):
    return invented({model: list(scores)}, **{"attack_name": name, "ratio": 0.1} | keys)


def compared(*parts, **section):
    return report_of(joined(*parts), **{"compare": "attacks", "tables": "scores"} | section)


def cells(table, heading="0.1"):
    return {row[0]: row[table.header.index(heading)] for row in table.rows}


def bold(table):
    return [name for name, cell in cells(table).items() if getattr(cell, "best", False)]


@given(seed=st.integers(0, 999), count=st.integers(2, 5))
def test_the_lowest_score_is_the_strongest_and_tests_are_scipys_paired_by_seed(seed, count):
    rng = np.random.default_rng(seed)
    scores = {f"a{k}": SPLITS + rng.normal(0, 0.03) + rng.normal(0, 0.01, 4) for k in range(count)}
    report = compared(*map(attack, scores, scores.values()), reference="a0", bold="best")
    strongest = min(scores, key=lambda name: scores[name].mean())
    assert strongest in bold(report.tables[0]) and report.verdicts[0].best == strongest
    expected = {n: stats.ttest_rel(scores[n], scores["a0"]).pvalue for n in list(scores)[1:]}
    tested = {name: cell.test.p for name, cell in cells(report.tables[0]).items() if cell.test}
    rows = csv.DictReader(io.StringIO(TEXTS["csv"](report)))
    written = {row["attack_name"]: float(row["p_value"]) for row in rows if row["p_value"]}
    assert tested == pytest.approx(expected) == written


def test_time_calls_and_detection_stand_beside_strength_at_the_budget_that_most_have():
    def own(name, ratio, auc):
        costs = {"attack_seconds": 10 * ratio, "model_calls": round(100 * ratio)}
        return attack(name, [0.5], ratio=ratio, noticeability={"detection_auc": auc}, **costs)

    parts = own("a", 0.1, 0.7), own("a", 0.2, 0.8), own("b", 0.2, None), own("c", 0.9, 0.9)
    found = columns(compared(*parts).tables[0])
    assert found["Seconds at 0.2"] == ["2.00", "2.00", "–"]
    assert found["Model calls at 0.2"] == ["20", "20", "–"]
    assert found["Detection AUC at 0.2"] == ["0.800", "–", "–"]


@pytest.mark.parametrize("rule", ["ties", "best"])
def test_an_attack_that_did_not_run_in_full_is_neither_beaten_nor_passed_over(rule):
    sound = attack("ours", SPLITS - 0.1 + JITTER), attack("weak", SPLITS)
    others = attack("crash", ["failed"] * 4), attack("n/a", ["skipped"] * 4)
    idle = attack("idle", SPLITS + 0.1, outcome=UNSPENT)
    (table,) = compared(*sound, *others, idle, bold=rule, reference="ours").tables
    found = cells(table)
    assert (found["crash"], found["n/a"], bold(table)) == ("failed", "skipped", ["ours"])
    assert (found["idle"].mark, found["idle"].test, found["weak"].mark) == ("†", None, "↑")
    assert "may understate the attack" in table.note
    assert bold(compared(sound[0], idle, bold=rule).tables[0]) == []
    frugal = attack("other", SPLITS - 0.3, outcome=UNSPENT)
    for lower in (frugal, attack("other", ["failed", *(SPLITS - 0.15)[1:]])):
        report = compared(*sound, lower, bold=rule)
        assert bold(report.tables[0]) == [] and not report.verdicts[0].clear
        assert "other left a lower score" in report.verdicts[0].sentence


@pytest.mark.parametrize(
    "other",
    [
        {"threat": "poisoning"},
        {"threat_model": {"local_budget": 1}},
        {"injected": 3},
        {"single_arcs": True},
    ],
)
def test_another_threat_model_has_a_table_and_a_figure_of_its_own(other):
    parts = attack("a", SPLITS), attack("b", SPLITS - 0.1), attack("c", SPLITS - 0.3, **other)
    report = compared(*parts, reference="a", bold="best", figures="scores")
    assert [list(cells(table)) for table in report.tables] == [["a", "b"], ["c"]]
    assert [bold(table) for table in report.tables] == [["b"], []]
    assert cells(report.tables[1])["c"].test is None and len(report.charts) == 2


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"aim": "adaptive"}, "adaptive"),
        ({"aim": "transfer", "knows_test_labels": True}, "transfer, labels"),
        ({"aim": None}, "unknown"),
    ],
)
def test_a_lead_that_may_come_from_knowing_more_is_marked(more, words):
    plain = attack("plain", SPLITS, aim="transfer")
    report = compared(plain, attack("told", SPLITS - 0.1 + JITTER, **more), reference="told")
    assert columns(report.tables[0])["Knows"] == ["transfer", words]
    assert [cell.mark for cell in cells(report.tables[0]).values()] == ["↑‡", "‡"]
    assert "knows more" in report.verdicts[0].sentence and not report.verdicts[0].clear
    assert r"\uparrow\ddagger" in TEXTS["latex"](report)
    beaten = compared(plain, attack("told", SPLITS + 0.1 + JITTER, **more), reference="told")
    assert [cell.mark for cell in cells(beaten.tables[0]).values()] == ["↓", ""]
    assert beaten.verdicts[0].clear


def test_an_attack_is_not_weak_for_a_rebound_and_an_unmoved_mlp_is_no_column():
    parts = [attack("dice", [0.4]), attack("dice", [0.85], ratio=0.2)]
    parts += [attack("random", [0.8]), attack("random", [0.7], ratio=0.2)]
    parts += [attack(name, [0.9], model="mlp") for name in ("dice", "random")]
    (verdict,) = (report := compared(*parts)).verdicts
    assert verdict.best == "dice" and "of gcn" in report.tables[0].title


def test_attacks_are_the_curves_of_a_panel_for_each_dataset_and_model():
    report = report_of(grid(("x", "y")), compare="attacks", columns=["b", "a"], figures="scores")
    (chart,) = report.charts
    assert [plot.title for plot in chart.plots] == ["x, b", "x, a", "y, b", "y, a"]
    curves = {each.name: [point.y for point in each.points] for each in chart.plots[0].series}
    assert curves["transfer"] == pytest.approx([86, 76, 66])
    assert curves["adaptive"] == pytest.approx([86, 66, 56])


def test_harm_is_plotted_against_each_measure_that_applies():
    def own(name, score, **measures):
        return attack(name, [score, score - 0.1], noticeability=measures)

    parts = own("a", 0.7, detection_auc=0.8, degree_ks=0.1), own("b", 0.98, degree_ks=0.3)
    (chart,) = compared(*parts, figures="noticeability").charts
    rows = csv.DictReader(io.StringIO(of_charts([chart])))
    found = {(r["x_label"], r["name"], float(r["x"]), r["budget"]): float(r["y"]) for r in rows}
    assert found == pytest.approx(
        {
            ("Detection AUC", "a", 0.8, "0.1"): 25,
            ("Degrees, KS distance", "a", 0.1, "0.1"): 25,
            ("Degrees, KS distance", "b", 0.3, "0.1"): -3,
        }
    )


def test_each_measure_of_a_record_can_be_shown():
    attacked = graphrobust.attack(graphrobust.generate(nodes=60), "dice", ratio=0.2)
    assert graphrobust.noticeability(attacked, exact=False).keys() - MEASURES.keys() == {
        "clean_cosine"
    }


def test_names_stay_text():
    name = "<i>a_&$%"
    report = compared(attack(name, SPLITS), attack("b", SPLITS - 0.1), reference=name)
    assert "<i>a" not in page(report) and "<i>a" not in TEXTS["markdown"](report)
    assert "a_&" not in TEXTS["latex"](report) and r"a\_\&\$\%" in TEXTS["latex"](report)


def test_a_sections_rows_and_reference_serve_the_tables_of_their_own_kind():
    both = ["models", {"name": "attacks", "compare": "attacks"}]
    section = {"tables": both, "rows": ["b", "adaptive"], "reference": "transfer"}
    models, attacks = report_of(grid(), **section).tables
    assert len(models.header) == 6 and [row[0] for row in models.rows] == ["b"]
    assert list(cells(attacks)) == ["adaptive"] and cells(attacks)["adaptive"].test.n == 3


@pytest.mark.parametrize(
    ("section", "words"),
    [
        ({"reference": "transfer"}, "is an attack"),
        ({"rows": "transfer"}, "is an attack"),
        ({"compare": "attacks", "reference": "a"}, "is a model"),
        ({"compare": "attacks", "reference": "z"}, "Unknown attack"),
        ({"compare": "datasets"}, "attacks"),
        ({"measures": "size"}, "Unknown measure"),
    ],
)
def test_a_choice_of_the_wrong_kind_is_refused(section, words):
    with pytest.raises(graphrobust.InputError, match=words):
        report_of(grid(), **section)
