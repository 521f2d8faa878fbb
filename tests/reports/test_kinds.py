"""Targets, constraints, hardened models and certificates: each shown as what it is."""

from graphrobust.reports.formats import TEXTS
from graphrobust.reports.html import page
from tests.reports.support import attacked, columns, grid, joined, report_of, tables_of
from tests.runner.support import invented


def on_targets(flips, score, **keys):
    words = {"target_nodes": "nettack", "flips_per_target": flips}
    about = {"attack_name": "nettack", "ratio": None, "flips_per_target": flips, "targets": 40}
    scores = {"target_accuracy": score, "clean_target_accuracy": 0.95}
    floor = {"edgeless_scores": {"accuracy": 0.7, "target_accuracy": 0.6}}
    return invented({"a": [0.81]}, threat_model=words, **about | scores | floor | keys)


def test_an_attack_on_targets_shows_their_scores_and_never_those_of_all_nodes():
    report = report_of(joined(on_targets(1, 0.5), on_targets(2, 0.25), on_targets("degree", 0.1)))
    table = report.tables[0]
    assert table.title.startswith("Accuracy on the targets") and "40 targets" in table.note
    assert [str(cell) for cell in table.rows[0][1:]] == ["95.0", "50.0", "25.0", "10.0", "60.0"]
    assert table.leaves[1:] == ["clean", "1", "2", "degree", "no edges"]
    (plot,) = report.charts[0].plots
    assert plot.x_label == "Flips for each target"
    assert [(point.x, point.y) for point in plot.series[0].points] == [(0, 95), (1, 50), (2, 25)]
    assert not any("81.0" in text for text in (TEXTS["markdown"](report), page(report)))


def test_a_constrained_attack_is_neither_the_clean_graph_nor_a_rival_of_a_free_one():
    words = {"local_budget": 1}
    results = joined(
        grid(),
        invented(
            {"a": [0.79]},
            dataset_name="x",
            attack_name="local",
            aim="adaptive",
            ratio=None,
            threat_model=words,
        ),
    )
    (table,) = tables_of(results, columns="local")
    assert columns(table)["local by node"] == ["79.0"] and "local budget 1" in table.note


def test_no_floor_is_shown_against_edited_features():
    floor = {"edgeless_scores": {"accuracy": 0.7}}
    assert "no edges" in tables_of(invented({"a": [0.5]}, **floor))[0].header
    report = report_of(invented({"a": [0.5]}, threat_model={"feature_budget": 2}, **floor))
    assert "no edges" not in report.tables[0].header and len(report.charts[0].plots[0].series) == 1


def test_adaptive_poisoning_is_compared_with_poisoning_alone():
    poisoned = [
        invented({"a": [score]}, attack_name=f"meta {aim}", aim=aim, threat="poisoning", ratio=0.1)
        for aim, score in (("transfer", 0.7), ("adaptive", 0.6))
    ]
    (table,) = tables_of(joined(attacked({"a": [0.3]}, "transfer", 0.1), *poisoned), "adaptive")
    assert table.title.endswith("under poisoning") and "before training" in table.note
    assert [str(cell) for cell in table.rows[0]] == ["a", "70.0", "60.0"]


def test_a_certificate_stands_beside_its_floors_with_its_statement():
    radii = [(0, 0.8, True), (5, 0.4, False)]
    certificate = {
        "statement": "It is exact.",
        "metric": "accuracy",
        "edgeless_score": 0.7,
        "mlp_score": 0.6,
        "certified": [{"radius": r, "score": s, "above_floor": above} for r, s, above in radii],
    }
    clean = dict.fromkeys(("attack_name", "method", "threat", "aim", "ratio"))
    results = invented({"a": [0.8]}, certificate=certificate, harden="vote", **clean)
    report = report_of(results, tables="certificates")
    assert [str(cell) for cell in report.tables[0].rows[0]] == ["a", "80.0", "40.0", "70.0", "60.0"]
    for note in (report.tables[0].note, report.charts[0].note):
        assert all(words in note for words in ("It is exact.", "a at radius 5", "by voting"))


def test_a_targeted_audit_has_the_fewest_flips_by_degree():
    bands = [
        {"degree": "11+", "targets": 4, "turned": 1, "least": 2, "median": None},
        {"degree": "2", "targets": 2, "turned": 2, "least": 1, "median": 1},
    ]
    audit = on_targets(2, 0.5, flips_by_degree=bands, fewest_flips=[{"budget": 2}])
    (table,) = tables_of(audit, "fewest-flips")
    assert [[str(cell) for cell in row[1:]] for row in table.rows] == [
        ["2", "2", "100.0", "1", "1"],
        ["11+", "4", "25.0", "2", "held"],
    ]
