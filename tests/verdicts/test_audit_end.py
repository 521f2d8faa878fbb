"""When an audit is done: its doublings, the gates and baselines that they decide, its time limit.

Most tests put a scripted attack in the search's place, so that what more effort gains is known.
"""

import shutil
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust.attacks.methods import search as search_module
from graphrobust.verdicts import audit_suite
from graphrobust.verdicts.audit_end import Descent
from graphrobust.verdicts.audit_suite import Effort, PoisoningEffort, Suite
from tests.helpers import cli

pytestmark = pytest.mark.usefixtures("without_figures")

GRAPH = graphrobust.generate(nodes=100, features=8, degree=4, phi=0.7, split="30/20/50", seed=1)
BRIEF = {"epochs": 30, "hidden": 8}
QUICK = {"effort": "quick"}


@pytest.fixture(scope="module")
def trained():
    return graphrobust.train(GRAPH, "gcn", params=BRIEF)


@pytest.fixture(scope="module")
def harmful(trained):
    """Flips of which each next few turn one more node."""
    params = {"passes": 20, "true_labels": True}
    found = graphrobust.attack(GRAPH, "search", ratio=0.3, victim=trained, params=params)
    task = graphrobust.AttackTask(GRAPH, 0, "evasion", np.arange(100), 0, victim=trained)

    def right(flips):
        return np.sum((task.scores(flips).argmax(1) == GRAPH.y)[GRAPH.split.test])

    ordered, left = [], found.perturbation.flips.tolist()
    for wanted in np.linspace(right([]), right(left), len(left) + 1)[1:]:
        ordered.append(min(left, key=lambda flip: abs(right([*ordered, flip]) - wanted)))
        left.remove(ordered[-1])
    return np.array(ordered)


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    efforts = {"quick": Effort(1, 14), "standard": Effort(1, 21), "thorough": Effort(1, 56)}
    monkeypatch.setattr(audit_suite, "EFFORTS", efforts)


@pytest.fixture
def script(monkeypatch, harmful):
    """Makes the search find `share(passes)` of the harmful flips, with no PRBCD beside it."""
    runs = []
    every_member = Suite._every_member

    def members(self, reach, words):
        return [each for each in every_member(self, reach, words) if each.attack.name != "prbcd"]

    def use(share, exact=False):
        def search(task, *, passes, **_):
            runs.append((passes, len(task.starts)))
            flips = harmful[: int(share(passes, task) * len(harmful))]
            return graphrobust.Found(
                max([flips, *task.starts], key=len), exhausted=True, exact=exact
            )

        monkeypatch.setattr(search_module, "search", search)
        return runs

    monkeypatch.setattr(Suite, "_every_member", members)
    return use


def audit(trained, **options):
    options = {"ratio": 0.3, "allow_unspent": True, **QUICK, **options}
    return graphrobust.audit(trained, GRAPH, **options)


def spec_with(gates=(), **params):
    attack = {"method": "audit", "ratio": 0.3, "params": QUICK | params}
    models = [{"model": "gcn", "params": BRIEF}, "mlp"]
    gates = [{"method": "audit", "model": "gcn", "allow_unspent": True} | each for each in gates]
    spec = {"datasets": GRAPH, "attacks": attack, "models": models, "seeds": 1}
    return spec | {"gates": gates} if gates else spec


def rising(passes, task):
    return min(np.log2(passes) / 6, 1)


@pytest.fixture(scope="module")
def just_out_of_reach(trained, harmful):
    """A limit right below what `rising` finds at the quick effort's cap, in a run of 22 passes."""
    flips = harmful[: int(rising(22, None) * len(harmful))]
    attacked = graphrobust.attack(GRAPH, lambda task: flips, ratio=0.3)
    return graphrobust.evaluate(trained, attacked).accuracy - 0.001


def flat(passes, task):
    return 0.5


def test_the_doublings_are_the_effort_and_a_flat_search_levels_off(trained, script):
    runs = script(flat)
    (record,) = audit(trained)
    assert runs == [(2, 0), (4, 0), (8, 1)]
    assert [each["passes"] for each in record["doublings"]] == [2, 6, 14]
    assert record["doubling_gain"] == 0 and not record["cut_short"]
    # Among 50 test nodes, so short a search may have stalled by chance.
    assert not record["levelled_off"] and audit(trained, effort="thorough")[0]["levelled_off"]


def test_a_search_that_still_gains_says_how_much_is_marked_and_never_leads(trained, script):
    script(rising)
    result = audit(trained)
    *_, before, last = (each["accuracy"] for each in result[0]["doublings"])
    assert result[0]["doubling_gain"] == before - last > 0.02 and last == result[0]["accuracy"]
    assert result[0]["levelled_off"] is False and "%" + " †" in str(result)
    run = graphrobust.run(spec_with(), out="results")
    assert f"{100 * last:.1f} †" in run.text() and "not-levelled-off" in run.text()
    assert "Not compared, for their warnings: gcn" in run.text() and "dagger" in run.text("latex")


def test_an_exact_search_is_run_once_and_decides_any_gate(trained, script):
    runs = script(flat, exact=True)
    score = audit(trained)[0]["accuracy"]
    result = audit(trained, min_accuracy=score)
    assert result.passed and result[0]["levelled_off"] and len(runs) == 1


def test_a_gate_goes_on_only_while_its_limit_is_within_reach(trained, script):
    runs = script(rising)
    quick = audit(trained)[0]["accuracy"]
    assert audit(trained, min_accuracy=quick + 0.01).passed is False and len(runs) == 3
    assert audit(trained, min_accuracy=0).passed and len(runs) == 3
    (record,) = audit(trained, min_accuracy=quick - 0.01)
    assert record["accuracy"] < quick - 0.01 and "undecided" not in record["missed"][0]
    assert runs[3:] == [(5, 0), (11, 1)] and len(record["doublings"]) == 4


def test_a_gate_is_undecided_at_the_cap_and_passes_there_if_nothing_is_gained(
    trained, script, just_out_of_reach
):
    script(rising)
    (record,) = audit(trained, min_accuracy=just_out_of_reach)
    assert record["at_cap"] and record["doublings"][-1]["passes"] == 62
    assert not record["passed"] and "undecided" in record["missed"][0]
    script(flat)
    score = audit(trained, out="flat")[0]["accuracy"]
    assert audit(trained, out="flat", min_accuracy=score)[0]["at_cap"]
    assert audit(trained, out="flat", min_accuracy=score).passed


@pytest.mark.parametrize("shard", [None, "1/1"])
def test_a_specs_gate_goes_on_too(trained, script, shard):
    script(rising)
    quick = audit(trained)[0]["accuracy"]
    graphrobust.run(spec_with([{"min_accuracy": quick - 0.01}]), out="results", shard=shard)
    result = graphrobust.report("results")
    assert result.exit_status == 1 and "undecided" not in result.missed[0]


@pytest.mark.parametrize(
    ("then", "now", "gated"),
    [("quick", "quick", "now"), ("quick", "standard", "then"), ("standard", "quick", "now")],
)
def test_an_unchanged_model_keeps_its_baseline_at_any_effort(
    script, just_out_of_reach, then, now, gated
):
    script(rising)
    further = [{"min_accuracy": just_out_of_reach}]
    graphrobust.run(spec_with(further * (gated == "then"), effort=then), out="old")
    shutil.copytree(
        "old", "baseline", ignore=lambda _, names: {*names} - {"run.json", "results.jsonl"}
    )
    gates = [{"baseline": "baseline", "name": "same"}, *further * (gated == "now")]
    result = graphrobust.run(spec_with(gates, effort=now), out="new")
    lengths = [
        len(each["doublings"])
        for each in graphrobust.report("old" if gated == "then" else "new")
        if each["model"] == "gcn" and each["ratio"]
    ]
    assert lengths[0] > 3
    assert "+0.0000 from the baseline" in result.text()
    assert not any(miss.startswith("same") for miss in result.missed)
    script(lambda passes, task: 1)  # which stands for a weaker model
    worse = graphrobust.run(spec_with(gates[:1], effort=now), out="worse")
    assert "from the baseline" in worse.missed[0]


def test_a_spec_with_an_earlier_suite_or_a_misplaced_limit_is_told_what_to_do():
    with pytest.raises(graphrobust.InputError, match=r"pinned to suite 2.*suite: 3"):
        graphrobust.run(spec_with(suite=2), dry_run=True)
    misplaced = spec_with() | {"attacks": {"method": "audit", "ratio": 0.1, "time_limit": 5}}
    with pytest.raises(graphrobust.InputError, match=r"params: \{time_limit"):
        graphrobust.run(misplaced, dry_run=True)


@pytest.fixture
def clock(monkeypatch):
    """A wall clock that moves only when it is told to."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    return now


def test_a_time_limit_keeps_the_best_so_far_and_a_rerun_goes_on_from_it(trained, script, clock):
    def slow(passes, task):
        clock[0] += passes
        return 0.7 if task.out_of_time() else 0.1 * len(runs)

    runs = script(slow)
    (first,) = audit(trained, time_limit=5, min_accuracy=0)
    assert first["cut_short"] and first["levelled_off"] is False and first["mlp_score"] is None
    assert first["accuracy"] < first["clean_accuracy"] and "undecided" in first["missed"][0]
    assert len(runs) == 2 and graphrobust.report(first["results"]).exit_status == 3
    (whole,) = audit(trained, min_accuracy=0)
    assert runs[2][1] == 1 and len(runs) == 4 and whole["accuracy"] <= first["accuracy"]
    assert whole["passed"] and not whole["cut_short"] and whole["mlp_score"] is not None
    assert graphrobust.report(whole["results"]).exit_status == 0


def test_a_specs_audit_that_was_cut_short_is_not_done(script, clock):
    script(lambda passes, task: clock.append(clock.pop() + passes) or 0.5)
    spec = spec_with([{"min_accuracy": 0}], time_limit=5)
    assert "undecided" in graphrobust.run(spec, out="results").missed[0]
    states = graphrobust.run(spec, out="results", dry_run=True)
    assert [each["state"] for each in states if each["model"] == "gcn"] == ["done", "to run"]
    assert graphrobust.run(spec_with([{"min_accuracy": 0}]), out="results").passed


KINDS = {
    "ratios": {"ratio": [0.02, 0.05, 0.1]},
    "controlled": {"controlled": "1", "controlled_budget": 1},
    "targets": {"target_nodes": GRAPH.split.test[:2], "flips_per_target": 2},
    "joint": {"target_nodes": GRAPH.split.test[:2], "flips_per_target": 2, "joint": True},
    "features": {"feature_budget": 1},
    "new nodes": {"new_nodes": 2, "new_node_degree": 3},
    "poisoning": {"threat": "poisoning", "ratio": 0.1},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_audit_stops_in_time_and_then_ends_honestly(trained, monkeypatch, kind):
    monkeypatch.setitem(audit_suite.POISONING_EFFORTS, "quick", PoisoningEffort(1, 20, 1, 6))
    options = {"min_accuracy": 0, "allow_unspent": True, **QUICK, **KINDS[kind]}
    for record in graphrobust.audit(trained, GRAPH, time_limit=1e-3, **options):
        assert record["cut_short"] and [w["code"] for w in record["warnings"]] == ["cut-short"]
        assert len(record["missed"]) == 1 and "undecided" in record["missed"][0]
    for record in graphrobust.audit(trained, GRAPH, time_limit=600, **options):
        scores = [each[record["metric"]] for each in record["doublings"]]
        assert scores == sorted(scores, reverse=True) and scores[-1] >= record[record["metric"]]
        assert record["doubling_gain"] == pytest.approx(scores[-2] - record[record["metric"]])
        assert not record["cut_short"] and isinstance(record["levelled_off"], bool)


def test_the_command_takes_a_time_limit(trained):
    GRAPH.save("graph.npz")
    trained.save("gcn.safetensors")
    command = "audit gcn.safetensors --graph graph.npz --ratio 0.1 --time-limit"
    run = cli(f"{command} 0.001 --table")
    assert run.code == 0 and "†" in run.out and "--time-limit" in run.err
    assert cli(f"{command} 0").refused("--time-limit")


def test_small_steady_gains_are_an_end_only_for_a_long_search():
    steady = Descent(0.95, [0.679, 0.671, 0.663], 0.663)
    assert [steady.has_levelled_off(times, items=2000) for times in (1, 5)] == [False, True]


@given(st.lists(st.floats(0, 1), min_size=4, max_size=8), st.floats(1, 40))
def test_more_gain_never_reads_as_nearer_the_end(scores, times):
    clean, *rounds = sorted(scores, reverse=True)
    ended = Descent(clean, [*rounds[:-1], rounds[-2]], rounds[-2])
    gaining = ended._replace(rounds=rounds, lowest=rounds[-1])
    assert gaining.has_levelled_off(times, 2000) <= (
        ended.has_levelled_off(times, 2000) or rounds[-1] == 0
    )
    floors = [each.lowest - each.within_reach(times, False) for each in (gaining, ended)]
    assert 0 <= floors[0] <= floors[1] + 1e-12
