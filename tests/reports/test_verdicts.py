"""Who leads, which figure is bold, and what a column's heading promises."""

from dataclasses import replace
from pathlib import Path

import pytest
from scipy.stats import binomtest

from graphrobust.analysis.statistics import paired_p
from graphrobust.experiments.results import Results
from graphrobust.reports.aims import aim_tables
from graphrobust.reports.scores import score_tables
from graphrobust.reports.verdicts import verdicts
from tests.experiments.support import invented


def joined(*parts):
    cells = [cell for part in parts for cell in part.manifest.cells]
    records = [record for part in parts for record in part.records]
    return Results.of(replace(parts[0].manifest, cells=cells), records, Path())


def attacked(scores, aim, ratio, **keys):
    return invented(scores, attack_name=aim, method="prbcd", aim=aim, ratio=ratio, **keys)


def columns(table):
    return {name: [str(row[k]) for row in table.rows] for k, name in enumerate(table.header)}


def test_a_lead_counts_only_if_it_survives_pairing_and_correction():
    splits = [0.5, 0.9, 0.6, 0.8, 0.7]
    steady = [
        score + lead for score, lead in zip(splits, [0.02, 0.021, 0.019, 0.02, 0.022], strict=True)
    ]
    assert verdicts(invented({"a": splits, "b": steady}))[0].clear
    shaky = [
        score + lead for score, lead in zip(splits, [0.01, 0.03, 0.005, 0.03, 0.02], strict=True)
    ]
    assert verdicts(invented({"a": splits, "b": shaky}))[0].clear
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
    assert not verdict.clear and "within noise" in verdict.sentence


def test_the_seeds_that_survived_are_not_bold():
    (table,) = score_tables(invented({"a": [0.5, 0.9], "b": [0.5, 0.8], "c": ["failed", 0.9]}))
    assert [row[2].best for row in table.rows] == [True, False, False]


def test_a_figure_that_a_transfer_beats_is_flagged_and_neither_bold_nor_leading():
    results = joined(
        attacked({"masked": [0.70], "plain": [0.70]}, "transfer", 0.1),
        attacked({"masked": [0.79], "plain": [0.65]}, "adaptive", 0.1),
    )
    (table,) = score_tables(results)
    masked, plain = (row[table.header.index("adaptive 0.1")] for row in table.rows)
    assert (str(masked), masked.best, plain.best) == ("79.0 †", False, True)
    assert "masked: transfer-beats-adaptive (adaptive 0.1)" in table.note
    assert (verdicts(results)[1].best, verdicts(results)[1].flagged) == ("plain", ["masked"])


def test_an_adaptive_column_is_headed_by_a_ratio_at_which_an_adaptive_attack_ran():
    (table,) = aim_tables(
        joined(
            attacked({"gcn": [0.8]}, "transfer", 0.1),
            attacked({"gcn": [0.75]}, "transfer", 0.4),
            attacked({"gcn": [0.7]}, "adaptive", 0.1),
        )
    )
    assert columns(table) == {
        "Model": ["gcn"],
        "transferred 0.1": ["80.0"],
        "adaptive 0.1": ["70.0"],
    }


def test_a_failed_adaptive_attack_leaves_no_figure_and_a_transfer_in_its_place_is_marked():
    transfer = attacked({"a": [0.8], "b": [0.8]}, "transfer", 0.1)
    adaptive = attacked({"a": ["failed"], "b": [0.8]}, "adaptive", 0.1)
    adaptive.records[1]["aim"] = "transfer"
    (table,) = aim_tables(joined(transfer, adaptive))
    assert columns(table)["adaptive 0.1"] == ["–", "80.0 †"] and "no-gradient" in table.note


def test_a_table_says_what_makes_its_tuning_unfair():
    tuned = invented({"gcn": [0.8, 0.8]}, tuning=[{}], tuning_seed=0)
    (table,) = score_tables(joined(tuned, invented({"own": [0.7, 0.7]})))
    assert "leaks" in table.note and "Not tuned, unlike the others: own" in table.note
