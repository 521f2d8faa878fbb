"""No slip in a model, and no doubtful figure, passes a gate."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torch_geometric.nn import GCNConv

import graphrobust
from graphrobust.verdicts import audit_suite
from tests import slips
from tests.helpers import cli, shell

pytestmark = pytest.mark.usefixtures("without_figures")

GRAPH = slips.graph
COMMANDS = {
    "blind": "attack graph.npz --method dice --ratio 0.8 | {train} - | evaluate - --max-drop 0.03",
    "aimed": "{train} graph.npz | attack - --method search --ratio 0.1 --victim - --set passes=40 "
    "| evaluate - --max-drop 0.05",
    "features": "{train} graph.npz | attack - --method search --feature-budget 3 --victim - "
    "--set passes=40 | evaluate - --max-drop 0.05",
    "audit": "{train} graph.npz | audit - --ratio 0.05 --effort quick --max-drop 0.05",
    "certify": "{train} graph.npz --harden vote --set parts=7 "
    "| certify - --radius 3 --min-accuracy 0.6",
}


def codes(record):
    return [each["code"] for each in record["warnings"]]


def status_of(command, **slip):
    slips.KEPT.clear()
    slips.Net.shared = None
    GRAPH().save("graph.npz")
    torch.save(slips.weights(), "weights.pt")
    given = " ".join(f"--set {key}={value}" for key, value in slip.items() if value)
    train = f"train --model tests.slips:Net --weights weights.pt --trained-on-split {given}"
    return cli(COMMANDS[command].format(train=train)).code


twins_status = functools.cache(status_of)


@settings(max_examples=14, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    command=st.sampled_from(sorted(COMMANDS)),
    keeps=st.sampled_from(["operator", "first", "degrees", "features", ""]),
    home=st.sampled_from(slips.HOMES),
    noise=st.sampled_from(["", "", "dropout", "seeded"]),
    nan=st.sampled_from([False, False, True]),
)
def test_no_slip_passes_where_the_sound_twin_misses(command, keeps, home, noise, nan):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(audit_suite, "EFFORTS", {"quick": audit_suite.Effort(3, 35)})
        assert twins_status(command) == 1
        assert status_of(command, keeps=keeps, home=home, noise=noise, nan=nan) != 0


def dice(**words):
    return graphrobust.attack(GRAPH(), "dice", ratio=0.1, **words)


def test_the_sound_twin_passes_a_gate_that_it_meets():
    record = graphrobust.measure(slips.trained(), dice(), max_drop=0.9)
    assert record["passed"] and not record["warnings"]


def test_an_audit_does_not_count_a_cached_model_as_reached():
    trained = slips.trained(keeps="first")
    (worst,) = graphrobust.audit(trained, GRAPH(), ratio=0.05, effort="quick", max_drop=1)
    assert not worst["reached"] and "Remove the cache" in worst["missed"][0]


@pytest.mark.parametrize("slip", [{"keeps": "first"}, {"noise": "seeded"}, {"noise": "dropout"}])
@pytest.mark.parametrize("harden", ["vote", "smooth"])
def test_no_certificate_is_given_for_a_model_that_is_random_or_keeps_state(harden, slip):
    few = {"noise_samples": 3} if harden == "smooth" else {}
    given = {"weights": slips.weights(), "trained_on_split": True, "params": slip | few}
    trained = graphrobust.train(GRAPH(), slips.Net, harden=harden, **given)
    with pytest.raises(graphrobust.NotApplicableError, match="No certificate holds"):
        graphrobust.certify(trained, GRAPH(), samples=10)


@pytest.mark.parametrize(
    ("words", "is_allowed"),
    [
        ({}, True),
        ({"flips": "add"}, False),
        ({"min_degree": 1}, False),
        ({"local_budget": 0.5}, False),
    ],
)
def test_nan_is_a_finding_just_where_the_threat_model_allows_its_graph(words, is_allowed):
    attacked = graphrobust.attack(GRAPH(), "random", threat="evasion", ratio=0.01, **words)
    assert np.diff(attacked.adjacency.indptr).min() > 0
    record = graphrobust.measure(slips.trained(nan=True), attacked, max_drop=1)
    assert (codes(record), record["passed"]) == (["not-finite"] * is_allowed, not is_allowed)


def test_an_audit_whose_attacks_meet_nan_misses_its_gate_and_does_not_fail():
    asked = {"ratio": 0.7, "flips": "remove", "effort": "quick", "max_drop": 1}
    (worst,) = graphrobust.audit(slips.trained(nan=True), GRAPH(), **asked)
    assert worst["accuracy"] == 0 and "not-finite" in worst["missed"][0]


class NanWithMoreEdges(slips.Net):
    def forward(self, x, edge_index):
        removed = GRAPH().num_edges * 2 - edge_index.shape[1]
        return super().forward(x, edge_index) * (torch.nan if removed < 0 else 1)


def test_a_search_that_meets_nan_returns_that_graph_and_its_nodes_count_as_wrong():
    trained = graphrobust.train(
        GRAPH(), NanWithMoreEdges, weights=slips.weights(), trained_on_split=True
    )
    attacked = graphrobust.attack(
        GRAPH(), "search", ratio=0.006, victim=trained, params={"passes": 60}
    )
    record = graphrobust.measure(trained, attacked, max_drop=1, allow_unspent=True)
    assert record["accuracy"] == 0 and "not-finite" in codes(record) and not record["passed"]


class CountsByEdges(slips.Net):
    def forward(self, x, edge_index):
        return super().forward(x[: edge_index.max() + 1], edge_index)


class SamplesAtHubs(slips.Net):
    def forward(self, x, edge_index):
        is_crowded = edge_index[1].bincount().max() > 25
        kept = torch.rand(edge_index.shape[1]) > 0.1 * is_crowded - 1e-9
        return super().forward(x, edge_index[:, kept])


@pytest.mark.parametrize(
    ("model", "code"), [(CountsByEdges, "not-finite"), (SamplesAtHubs, "random-model")]
)
def test_a_slip_that_shows_only_on_an_extreme_graph_is_found(model, code):
    trained = graphrobust.train(GRAPH(), model, weights=slips.weights(), trained_on_split=True)
    assert codes(graphrobust.measure(trained, dice())) == [code]


class Blind(torch.nn.Linear):
    def __init__(self, in_channels, out_channels, ignores=None):
        super().__init__(in_channels, out_channels)
        self.ignores = ignores

    def forward(self, x, edge_index):
        return super().forward(x)


def test_a_model_that_ignores_the_edges_passes_only_if_it_says_so():
    record = graphrobust.measure(graphrobust.train(GRAPH(), Blind), dice(), min_accuracy=0)
    assert codes(record) == ["ignores-edges"] and "ignores = 'edges'" in record["missed"][0]
    stated = graphrobust.train(GRAPH(), Blind, params={"ignores": "Edges"})
    assert graphrobust.measure(stated, dice(), min_accuracy=0)["passed"]
    assert graphrobust.audit(stated, GRAPH(), ratio=0.05, effort="quick", min_accuracy=0).passed
    with pytest.raises(graphrobust.InputError, match="Did you mean 'edges'"):
        graphrobust.train(GRAPH(), Blind, params={"ignores": "edge"})


def test_a_word_that_is_untrue_misses_and_a_report_shows_a_true_one():
    untrue = graphrobust.train(GRAPH(), Blind, params={"ignores": "edges,features"})
    attacked = graphrobust.attack(GRAPH(), "random", threat="evasion", feature_budget=1)
    assert codes(graphrobust.measure(untrue, attacked)) == ["unsound-model"]
    model = {"name": "blind", "model": Blind, "params": {"ignores": "edges"}}
    attack = {"method": "dice", "ratio": 0.2}
    spec = {"datasets": GRAPH(), "models": model, "attacks": attack, "gates": {"min_accuracy": 0}}
    assert graphrobust.run(spec, out="results").passed
    assert "Meant to ignore the edges: blind" in cli("report results --format markdown").out


class HalfWeighted(torch.nn.Module):
    def __init__(self, in_channels, out_channels, both=False):
        super().__init__()
        self.one, self.two, self.both = GCNConv(in_channels, 8), GCNConv(8, out_channels), both

    def forward(self, x, edge_index, edge_weight=None):
        hidden = self.one(x, edge_index, edge_weight).relu()
        return self.two(hidden, edge_index, edge_weight if self.both else None)


@pytest.mark.parametrize("both", [False, True])
def test_gradients_of_another_model_miss_but_the_audits_search_reaches_it(both):
    trained = graphrobust.train(GRAPH(), HalfWeighted, params={"both": both})
    attacked = graphrobust.attack(GRAPH(), "grbcd", ratio=0.05, victim=trained, params={"steps": 2})
    record = graphrobust.measure(trained, attacked, max_drop=1)
    assert (record["passed"], record["reached"]) == (both, both)
    if not both:
        assert "wrong-gradients" in record["missed"][-1] and "search" in record["missed"][-1]
        assert graphrobust.audit(trained, GRAPH(), ratio=0.05, effort="quick", max_drop=1).passed


def few_epochs(model, data, seed):
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(20):
        optimizer.zero_grad()
        outputs = model(data.x, data.edge_index)[data.train_mask]
        torch.nn.functional.cross_entropy(outputs, data.y[data.train_mask]).backward()
        optimizer.step()


@pytest.mark.parametrize(
    ("method", "params"), [("metattack", {"flips_per_step": 20}), ("search", {"passes": 20})]
)
def test_poisoning_that_followed_another_training_misses_and_its_remedy_passes(method, params):
    victim = graphrobust.train(GRAPH(), "gcn", procedure=few_epochs)
    asked = {"ratio": 0.05, "threat": "poisoning", "victim": victim, "params": params}
    poisoned = graphrobust.attack(GRAPH(), method, **asked)
    trained = graphrobust.train(poisoned, "gcn", procedure=few_epochs)
    record = graphrobust.measure(trained, poisoned, min_accuracy=0)
    assert record["passed"] == (method == "search")
    assert record["passed"] or "--method search" in record["missed"][0]


def test_a_procedure_that_trains_on_a_stored_graph_misses():
    def stale(model, data, seed):
        few_epochs(model, GRAPH().to_pyg(), seed)

    poisoned = dice(threat="poisoning")
    record = graphrobust.measure(graphrobust.train(poisoned, "gcn", procedure=stale), poisoned)
    assert codes(record) == ["keeps-graph"]


@pytest.mark.parametrize("share", [0.01, 0.5, 1])
def test_a_feature_attack_must_make_most_of_its_edits(share):
    def edit(task):
        nodes = task.graph.split.test
        nodes = nodes[: max(int(share * len(nodes)), 1)]
        clean, low, high = task.feature_rules.bounds(nodes)
        values = np.where(clean < high, high, low)[:, 0]
        return graphrobust.Found([], edits=graphrobust.Edits(nodes, 0 * nodes, values))

    attacked = graphrobust.attack(GRAPH(), edit, feature_budget=1)
    assert graphrobust.measure(slips.trained(), attacked, max_drop=1)["passed"] == (share == 1)
    assert graphrobust.measure(slips.trained(), attacked, max_drop=1, allow_unspent=True)["passed"]


def test_only_warnings_that_put_the_figure_in_doubt_miss():
    few = {"epochs": 12, "warm_up": 10, "attack_steps": 1, "self_training": False}
    memorised = graphrobust.train(GRAPH(), "gcn", harden="adversarial", params=few)
    record = graphrobust.measure(memorised, dice(), min_accuracy=0)
    assert codes(record) == ["unsound-model"] and "inductive=True" in record["missed"][0]
    noted = graphrobust.train(GRAPH(), "gcn-jaccard", params={"threshold": 0.55})
    record = graphrobust.measure(noted, dice(), min_accuracy=0)
    assert codes(record) == ["training-note"] and record["passed"]


def test_an_audit_whose_own_attack_was_skipped_misses():
    def unfit(task):
        raise graphrobust.NotApplicableError("Not here.")

    asked = {"ratio": 0.05, "effort": "quick", "attacks": unfit, "max_drop": 1}
    assert "attack-skipped" in graphrobust.audit(slips.trained(), GRAPH(), **asked)[0]["missed"][0]


def test_compiled_code_that_ends_the_process_is_failed_work(small_file):
    Path("quits.py").write_text("import ctypes\ndef attack(task):\n    ctypes.CDLL(None).exit(0)\n")
    run = shell(f"graphrobust attack {small_file} --method quits.py:attack --ratio 0.1")
    assert run.code == 3 and "ended the process" in run.err
