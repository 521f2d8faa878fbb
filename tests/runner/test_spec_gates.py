"""A spec's gates, on invented results."""

from pathlib import Path

import pytest

from graphrobust.runner.spec_gates import apply_gates
from graphrobust.runner.store import Store
from tests.runner.support import invented


@pytest.mark.parametrize(
    ("scores", "gate", "passes"),
    [
        ([0.6, 0.8], {"min_accuracy": 0.7}, True),
        ([0.6, 0.79], {"min_accuracy": 0.7}, False),
        ([0.8, 0.8], {"max_drop": 0.1}, True),
        ([0.8, 0.7], {"max_drop": 0.1}, False),
        ([0.9, "failed"], {"min_accuracy": 0}, False),
        ([0.9, "missing"], {"min_accuracy": 0}, False),
        (["skipped"], {"min_accuracy": 0}, False),
        ([0.9], {"min_accuracy": 0, "ratio": [0.8]}, False),
        ([0.9], {"min_accuracy": 0, "threat": "poisoning"}, False),
        ([0.9], {"min_accuracy": 0, "method": ["clean"]}, False),
        ([0.9], {"min_accuracy": 0, "model": ["GCN"], "ratio": [0.4]}, True),
        ([0.66, 0.7], {"baseline": "before", "tolerance": 0.02}, True),
        ([0.65, 0.7], {"baseline": "before", "tolerance": 0.02}, False),
        ([0.9], {"baseline": "gone"}, False),
        ([0.9], {"min_accuracy": 0, "ratio": [0.4, 0.08]}, False),
        ([0.9], {"min_accuracy": 0, "model": ["gcn", "gat"]}, False),
        ([0.9], {"min_accuracy": 0, "dataset": ["d", "cora"]}, False),
        ([0.9], {"min_accuracy": 0, "method": ["dice", "pgd"]}, False),
    ],
)
def test_gates(scores, gate, passes):
    before = invented({"gcn": [0.7, 0.7, 0.99]})
    Store(Path("before")).publish(before.manifest, before.records)
    checks = apply_gates(invented({"gcn": scores}, [gate]))
    assert checks and all(check.passed for check in checks) == passes


def test_a_skipped_model_misses_a_gate_that_names_it_and_is_shown_by_others():
    scores = {"gcn": [0.9], "prognn": ["skipped"]}
    broad, named = (
        apply_gates(invented(scores, [{"min_accuracy": 0} | gate]))
        for gate in ({}, {"model": ["gcn", "prognn"]})
    )
    assert [(check.passed, check.skipped) for check in broad] == [(True, False), (True, True)]
    assert [check.passed for check in named] == [True, False]


def test_a_baseline_under_another_threat_does_not_pass():
    before = invented({"gcn": [0.5]}, threat="poisoning")
    Store(Path("before")).publish(before.manifest, before.records)
    (check,) = apply_gates(invented({"gcn": [0.9]}, [{"baseline": "before"}]))
    assert not check.passed and "another method or threat" in check.detail


def test_a_gate_on_a_metric_that_was_not_measured_is_bad_input():
    (check,) = apply_gates(invented({"gcn": [0.9]}, [{"min_accuracy": 0}], metric="roc_auc"))
    assert check.unusable and not check.passed


def test_a_model_that_was_skipped_by_chance_misses_even_a_gate_that_does_not_name_it():
    results = invented({"gcn": [0.9], "h2gcn": ["skipped"]}, [{"min_accuracy": 0}])
    assert [check.passed for check in apply_gates(results)] == [True, False]


def test_a_record_of_the_first_release_is_judged_by_its_counts():
    def passes(gate, **keys):
        return all(check.passed for check in apply_gates(invented({"gcn": [0.9]}, [gate], **keys)))

    assert passes({"max_drop": 0.1}, added=9)
    assert not passes({"max_drop": 0.1}, added=8)
    assert passes({"max_drop": 0.1, "allow_unspent": True}, added=8)
    assert not passes({"max_drop": 0.1}, clean_balanced_accuracy=0.5)
