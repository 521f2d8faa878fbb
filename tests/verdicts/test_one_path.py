"""A pipeline, a spec and Python are the same experiment."""

import json
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

import graphrobust
from tests.helpers import cli
from tests.runner.support import write_spec

GRAPH = {"nodes": 80, "features": 8, "degree": 6, "phi": 0.7, "split": "30/20/50"}
ATTACKS = {
    "dice": ("dice", "evasion", False, {}),
    "poison": ("random", "poisoning", False, {}),
    "meta": ("metattack", "poisoning", False, {"inner_steps": 5}),
    "aimed": ("grbcd", "evasion", True, {"steps": 2}),
}
UNSTEADY = ("graph", "checkpoint", "attack_seconds", "train_seconds", "index", "total")
OWN = """
import torch

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels, hidden=3):
        super().__init__()
        self.first = torch.nn.Linear(in_channels, hidden)
        self.second = torch.nn.Linear(hidden, out_channels)

    def forward(self, x, edge_index):
        return self.second(self.first(x.index_add(0, edge_index[1], x[edge_index[0]])))
"""

pytestmark = pytest.mark.usefixtures("without_figures")


def flags(name, values):
    return " ".join(f"{name} {key}={value}" for key, value in values.items())


def steady(record):
    return {key: value for key, value in record.items() if key not in UNSTEADY}


@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@example("poison", "net.py:Net", True, 1, 0.1, "recall")
@example("meta", "evennet", True, 4, 0.05, "accuracy")
@example("aimed", "gcn", False, 2, 0.1, "macro_f1")
@given(
    attack=st.sampled_from(list(ATTACKS)),
    model=st.sampled_from(["gcn", "evennet", "net.py:Net"]),
    tuned=st.booleans(),
    seed=st.integers(0, 99),
    ratio=st.sampled_from([0.05, 0.1]),
    metric=st.sampled_from(["accuracy", "macro_f1", "recall"]),
)
def test_all_three_give_the_same_record_and_verdict(attack, model, tuned, seed, ratio, metric):
    method, threat, aimed, attack_params = ATTACKS[attack]
    params = {"epochs": 6, "hidden": 8, "weight-decay": 0.001}
    tune = {"lr": [0.01, 0.1]} if tuned else {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        Path("net.py").write_text(OWN)
        step = {"method": method, "threat": threat, "ratio": ratio, "params": attack_params}
        result = graphrobust.run(
            {
                "datasets": {"dataset": "csbm", **GRAPH},
                "attacks": step | ({"aim": "adaptive"} if aimed else {}),
                "models": {"model": model, "tune": tune},
                "params": params,
                "seeds": seed,
                "metric": metric,
                "positive": 1,
                "gates": {"max_drop": 0.03},
            }
        )

        generate = f"generate --seed {seed} " + " ".join(f"--{k} {v}" for k, v in GRAPH.items())
        attacking = f"attack - --method {method} --threat {threat} --ratio {ratio} "
        attacking += flags("--set", attack_params)
        training = f"train - --model {model} {flags('--set', params)}"
        training += " --tune lr=0.01,0.1" if tuned else ""
        stages = [training, f"{attacking} --victim -"] if aimed else [attacking, training]
        evaluate = f"evaluate - --metric {metric} --positive 1 --max-drop 0.03"
        piped = cli(" | ".join([generate, *stages, evaluate]))
        from_files = cli(evaluate, json.dumps(result[1] | {"index": 1, "total": 1}))

        graph = graphrobust.generate(seed=seed, **GRAPH)
        victim = graphrobust.train(graph, model, params=params, tune=tune) if aimed else None
        attacked = graphrobust.attack(
            graph, method, ratio=ratio, threat=threat, params=attack_params, victim=victim
        )
        trained = victim or graphrobust.train(attacked, model, params=params, tune=tune)
        called = graphrobust.measure(trained, attacked, metric=metric, positive=1, max_drop=0.03)

    assert steady(called) == steady(piped.records[0])
    shared = steady(called).keys() - {"passed", "missed"}
    for record in (result[1], from_files.records[0]):
        assert {key: record[key] for key in shared} == {key: called[key] for key in shared}
    assert called["params"]["hidden"] == 8 and called["clean_accuracy"] is not None
    assert (result.passed, result.exit_status) == (called["passed"], piped.code)


def test_a_dry_run_finds_a_misspelt_parameter_of_a_users_model_and_a_missing_baseline():
    Path("net.py").write_text(OWN)
    write_spec(models="[{model: 'net.py:Net', params: {hiden: 3}}]")
    assert cli("run spec.yaml --dry-run").refused("line 3", "Did you mean 'hidden'")
    write_spec(gates="[{baseline: gone}]")
    assert cli("run spec.yaml --dry-run").refused("line 6", "gone")


def test_default_tuning_says_that_it_leaves_a_users_model_out():
    Path("net.py").write_text(OWN)
    write_spec(models="[gcn, 'net.py:Net']", tune="default")
    assert "net.py:Net has no default grid" in cli("run spec.yaml --dry-run").err
