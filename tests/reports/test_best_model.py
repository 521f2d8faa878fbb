"""Who leads, which figure is bold, and what a column's heading promises."""

import pytest
from scipy.stats import binomtest

from graphrobust.analysis.statistics import paired_p
from graphrobust.reports.best_model import verdicts
from tests.reports.support import attacked, columns, joined, report_of, tables_of
from tests.runner.support import invented


def test_a_lead_counts_only_if_it_survives_pairing_and_correction():
    splits = [0.5, 0.9, 0.6, 0.8, 0.7]
    steady = [
        score + lead for score, lead in zip(splits, [0.02, 0.021, 0.019, 0.02, 0.022], strict=True)
    ]
    assert verdicts(invented({"a": splits, "b": steady}))[0].clear
    shaky = [
        score + lead for score, lead in zip(splits, [0.01, 0.03, 0.005, 0.03, 0.02], strict=True)
    ]
    assert verdicts(invented({"a": splits, "b": shaky}, clean_accuracy=1))[0].clear
    (among_many,) = verdicts(invented({"a": splits, "b": shaky, "c": splits, "d": splits}))
    assert among_many.best == "b" and "within noise" in among_many.sentence
    (partial,) = verdicts(
        invented({"a": splits, "lucky": ["failed", 0.95, "failed", "failed", "failed"]})
    )
    assert (partial.best, partial.left_out) == ("a", ["lucky"])


@pytest.mark.parametrize("n", [2, 3, 6])
def test_equal_differences_get_the_sign_test(n):
    assert paired_p([1 / 47] * n) == pytest.approx(binomtest(n, n).pvalue)


def test_two_equal_leads_of_one_node_are_within_noise():
    (verdict,) = verdicts(invented({"a": [30 / 47, 40 / 47], "b": [31 / 47, 41 / 47]}))
    assert not verdict.clear and "cannot tell that from noise" in verdict.sentence


def test_the_seeds_that_survived_are_not_bold():
    scores = {"a": [0.5, 0.9, 0.7], "b": [0.3, 0.71, 0.5], "c": ["failed", 0.9, 0.9]}
    (table,) = tables_of(invented(scores))
    assert [row[2].best for row in table.rows] == [True, False, False]


def test_a_figure_that_a_transfer_beats_is_flagged_and_neither_bold_nor_leading():
    results = joined(
        attacked({"masked": [0.70] * 3, "plain": [0.70] * 3}, "transfer", 0.1),
        attacked({"masked": [0.79] * 3, "plain": [0.65] * 3}, "adaptive", 0.1),
    )
    (table,) = tables_of(results)
    masked, plain = (row[table.header.index("adaptive 0.1")] for row in table.rows)
    assert (str(masked), masked.best, plain.best) == ("79.0 ± 0.0 †", False, True)
    assert "masked: transfer-beats-adaptive (adaptive 0.1)" in table.note
    assert [(each.best, each.flagged) for each in verdicts(results)] == [("plain", ["masked"])]


def test_an_adaptive_column_is_headed_by_a_ratio_at_which_an_adaptive_attack_ran():
    (table,) = tables_of(
        joined(
            attacked({"gcn": [0.8]}, "transfer", 0.1),
            attacked({"gcn": [0.75]}, "transfer", 0.4),
            attacked({"gcn": [0.7]}, "adaptive", 0.1),
        ),
        "adaptive",
    )
    assert columns(table) == {
        "Model": ["gcn"],
        "transferred 0.1": ["80.0"],
        "adaptive 0.1": ["70.0"],
    }


def test_a_failed_adaptive_attack_leaves_no_figure_and_a_transfer_in_its_place_is_marked():
    transfer = attacked({"a": [0.8], "b": [0.8]}, "transfer", 0.1)
    adaptive = attacked({"a": ["failed"], "b": [0.8]}, "adaptive", 0.1, outcome={"aim": "transfer"})
    (table,) = tables_of(joined(transfer, adaptive), "adaptive")
    assert columns(table)["adaptive 0.1"] == ["–", "80.0 †"] and "no-gradient" in table.note


def test_a_table_says_what_makes_its_tuning_unfair():
    tuned = invented({"gcn": [0.8, 0.8]}, tuning=[{}], tuning_seed=0)
    (table,) = tables_of(joined(tuned, invented({"own": [0.7, 0.7]})))
    assert "leaks" in table.note and "Not tuned, unlike the others: own" in table.note


def test_a_model_that_met_only_some_of_the_attacks_has_no_worst_case_and_no_lead():
    results = joined(
        attacked({"a": [0.8], "spared": [0.9]}, "transfer", 0.1),
        attacked({"a": [0.7]}, "transfer", 0.2),
        attacked({"a": [0.7]}, "adaptive", 0.1),
    )
    (table,) = tables_of(results, "adaptive")
    assert columns(table)["adaptive 0.1"] == ["70.0", "–"]
    assert (verdicts(results)[0].best, verdicts(results)[0].left_out) == ("a", ["spared"])


def test_no_choice_of_columns_takes_an_attack_out_of_the_worst_case():
    strong = invented({"a": [0.4]}, attack_name="strong", aim="adaptive", ratio=0.1)
    weak = attacked({"a": [0.7]}, "adaptive", 0.1)
    (table,) = tables_of(joined(strong, weak), "adaptive", columns="adaptive")
    assert columns(table)["adaptive 0.1"] == ["40.0"]


def test_an_audit_is_no_worst_case_in_another_metric():
    keys = {"audit_suite": 2, "metric": "accuracy", "transfer_score": 0.8, "warnings": []}
    audit = attacked({"a": [0.7]}, "adaptive", 0.1, outcome=keys)
    (table,) = tables_of(audit, "adaptive", metric="balanced_accuracy")
    assert columns(table) == {"Model": ["a"], "transferred 0.1": ["–"], "adaptive 0.1": ["50.0 †"]}
    assert "other-metric" in table.note


def test_nobody_leads_in_a_tie():
    (verdict,) = verdicts(invented({"a": [0.5, 0.7, 0.6], "b": [0.7, 0.5, 0.6]}))
    assert "tie at 60.0%" in verdict.sentence and "lead" not in verdict.sentence


def test_a_rebound_under_more_flips_never_counts_for_a_model():
    curves = {0.4: (0.5, 0.6), 0.8: (0.7, 0.6), 1.2: (0.95, 0.6)}
    parts = [invented({"bounces": [a], "steady": [b]}, ratio=r) for r, (a, b) in curves.items()]
    for choice in ({}, {"columns": "dice 1.2"}):
        (verdict,) = report_of(joined(*parts), **choice).verdicts
        assert (verdict.best, verdict.rivals[0].lead.mean) == ("steady", pytest.approx(0.1))
        assert "raise the score of bounces again" in verdict.sentence
    above_clean = invented({"bounces": [0.95]}, clean_accuracy=0.5)
    (verdict,) = verdicts(joined(above_clean, invented({"steady": [0.6]})))
    assert verdict.best == "steady"


def test_a_verdict_rests_on_the_audit_and_on_any_stronger_attack_within_its_budget():
    about = {"attack_name": "audit", "method": "audit", "aim": "adaptive", "ratio": 0.1}
    audit = invented({"a": [0.5], "b": [0.6], "c": [0.7]}, **about)
    heavy = invented({"a": [0.85], "b": [0.3], "c": [0.3]}, ratio=1.2)
    idle = {"warnings": [{"code": "budget-unspent", "message": "Few flips."}]}
    own = invented({"a": [0.8], "b": [0.8], "c": [0.4]}, attack_name="own", ratio=0.1, outcome=idle)
    poisoning = invented({"a": [0.8], "b": [0.1], "c": [0.1]}, attack_name="p", threat="poisoning")
    evaded, poisoned = verdicts(joined(audit, heavy, own, poisoning))
    assert (evaded.best, evaded.score.mean, poisoned.best) == ("b", 0.6, "a")
    assert evaded.setting == "d, audit at 0.1; own at 0.1"


def test_a_crashed_attack_leaves_no_leader_and_says_so():
    crashed = invented({"a": ["failed"], "b": ["failed"]}, attack_name="own")
    (verdict,) = verdicts(joined(invented({"a": [0.5], "b": [0.6]}), crashed))
    assert not verdict.best and "want of results: a, b" in verdict.sentence


def test_a_doubtful_score_can_lose_but_not_win():
    doubt = {"warnings": [{"code": "not-levelled-off", "message": "Invented."}]}
    doubtful = invented({"low": [0.5, 0.6], "mixed": [0.1, 0.8]}, outcome=doubt)
    (verdict,) = verdicts(joined(invented({"sound": [0.7, 0.7]}), doubtful))
    assert (verdict.best, verdict.flagged) == ("sound", ["mixed"]) and not verdict.clear
    assert "even with their warnings: low at most 55.0%." in verdict.sentence
