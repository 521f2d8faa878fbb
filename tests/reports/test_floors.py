"""What a report calls a floor, and when it gives the area above one."""

import pytest

from graphrobust.analysis.statistics import rauc
from tests.reports.support import attacked, columns, joined, tables_of
from tests.runner.support import invented

CLEAN = {"attack_name": None, "method": None, "threat": None, "aim": None, "ratio": None}
SCORES = {"a": [0.8, 0.81, 0.82], "b": [0.7, 0.72, 0.71], "mlp": [0.6, 0.6, 0.6]}


@pytest.mark.parametrize(("ratios", "has_area"), [([0.15], False), ([0.05, 0.15], True)])
def test_rauc_needs_a_measured_budget_inside_its_range(ratios, has_area):
    parts = [attacked(SCORES, "adaptive", ratio) for ratio in ratios]
    (table,) = tables_of(joined(invented(SCORES, **CLEAN), *parts), "adaptive")
    assert any("RAUC" in heading for heading in table.header) == has_area
    assert ("RAUC needs a budget below 0.15" in str(table)) != has_area
    assert (rauc(dict.fromkeys([0, *ratios], 0.8), 0.6) is not None) == has_area


def test_in_recall_a_listed_mlp_is_no_floor_and_each_model_has_its_audits():
    about = {"positive": "1", "threshold": 0.8, "recall": 0.8, "clean_recall": 0.8}
    about["metric"] = "recall"
    parts = [invented({"mlp": [0.9]}, **CLEAN, **about | {"recall": 0.0})]
    for model, floor in (("a", 0.6), ("b", 0.75)):
        audit = {"audit_suite": 2, "effort": "quick", "mlp_score": floor}
        parts.append(invented({model: [0.9]}, **CLEAN, **about))
        parts += [attacked({model: [0.9]}, "adaptive", r, **about, **audit) for r in (0.05, 0.15)]
    results = joined(*parts)
    (table,) = tables_of(results, "adaptive")
    assert results.mlp is None and columns(table)["RAUC adaptive"][-2:] == ["0.500", "0.200"]
