"""No result of a user's code is reused once that code does something else, whatever the cause."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphrobust
from graphrobust.compute.runtime import Runtime
from graphrobust.runner.fingerprints import is_alike, of_checkpoint, sketch
from tests.helpers import cli, random_graph
from tests.runner.support import measured, stored, write_spec, written

pytestmark = pytest.mark.usefixtures("without_figures")

RUN = "run spec.yaml --out results"
CODE = """
import json, os, numpy as np, torch
from torch.nn import functional as F

def setting(name, default=0):
    with open("settings.json") as file:
        return json.load(file).get(name, float(os.environ.get(f"NET_{name}", default)))

class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first = torch.nn.Linear(in_channels, int(setting("hidden", 4)))
        self.second = torch.nn.Linear(int(setting("hidden", 4)), out_channels)
        self.epoch = 0

    def forward(self, x, edge_index):
        h = F.dropout(self.first(x), setting("dropout"), self.training)
        h = h.index_add(0, edge_index[1], setting("mix", 1) * h[edge_index[0]])
        out = self.second(h)
        if self.training:
            self.epoch += 1
            late = setting("late_penalty") * (self.epoch > 3)
            return out, (setting("penalty") + late) * out.square().mean()
        if edge_index.shape[1] > 1.2 * 6 * len(x):
            out = out + setting("on_dense_graphs") * torch.arange(2)
        if self.second.weight.abs().max() > 5:
            out = out + setting("on_large_weights") * torch.arange(2)
        if setting("seeded_noise"):
            out = out + torch.rand_like(out) + float(np.random.rand())
        if setting("noise"):
            out = out + torch.from_numpy(np.random.default_rng().random(out.shape)).float()
        return out

def fit(model, data, seed):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(int(setting("epochs", 5))):
        optimizer.zero_grad()
        out = model(data.x, data.edge_index)[0]
        F.cross_entropy(out[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()

def star(task):
    hub = int(setting("hub"))
    return [[hub, k] for k in range(10, 10 + task.budget)]
"""


def settings(**values):
    Path("settings.json").write_text(json.dumps(values))


def spec(model="net.py:Net", **changes):
    parts = {
        "attacks": "{method: random, ratio: 0.5, threat: evasion, flips: add}",
        "seeds": "[1]",
        "params": None,
    }
    write_spec(models=f"[{model}, {{model: mlp, params: {{epochs: 2}}}}]", **parts | changes)


def to_run(command=RUN):
    before = written("results", "graphs", "checkpoints", "cells", "fingerprints/cells")
    records = cli(f"{command} --dry-run").records
    assert written("results", "graphs", "checkpoints", "cells", "fingerprints/cells") == before
    return [(r["model"], r["method"]) for r in records if r["state"] != "done"]


def assert_as_a_fresh_run():
    assert cli(RUN).code == cli("run spec.yaml --out fresh").code == 0
    assert measured("results") == measured("fresh")


@pytest.fixture(autouse=True)
def code():
    Path("net.py").write_text(CODE)
    settings()


TRAINED = "{model: 'net.py:Net', params: {epochs: 6, lr: 0.05}}"
BY_PROCEDURE = "{model: 'net.py:Net', procedure: 'net.py:fit'}"
GIVEN = "{model: 'net.py:Net', weights: w.pt, trained_on_split: true}"
OWN_CELLS = [("net.py:Net", None), ("net.py:Net", "random")]


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (TRAINED, {"mix": 0.5}),
        (TRAINED, {"hidden": 5}),
        (TRAINED, {"late_penalty": 1}),
        (TRAINED, {"on_dense_graphs": 9}),
        (BY_PROCEDURE, {"epochs": 6}),
        (GIVEN, {"on_large_weights": 9}),
    ],
)
def test_a_setting_that_the_model_reads_is_noticed(model, change):
    layers = {"first": torch.nn.Linear(8, 4), "second": torch.nn.Linear(4, 2)}
    layers["second"].weight.data[0, 0] = 6
    torch.save(torch.nn.ModuleDict(layers).state_dict(), "w.pt")
    spec(model)
    assert cli(RUN).code == 0
    before = written("results")
    assert "4 of 4 cells are reused" in cli(RUN).err and written("results") == before
    settings(**change)
    assert to_run() == OWN_CELLS
    notices = cli(RUN).err
    assert "does not do what it did" in notices and "2 of 4 cells are reused" in notices
    assert_as_a_fresh_run()


@pytest.mark.parametrize("name", ["dropout", "penalty"])
def test_training_is_checked_though_it_is_too_long_to_repeat(name, monkeypatch):
    monkeypatch.setattr("graphrobust.runner.model_steps._LONGEST_REPEAT_SECONDS", 0)
    spec(TRAINED)
    assert cli(RUN).code == 0 and to_run() == []
    monkeypatch.setenv(f"NET_{name}", "0.1")
    assert to_run() == OWN_CELLS


def test_a_module_in_a_parent_folder_is_noticed(monkeypatch):
    Path("shared_mix.py").write_text("MIX = 1\n")
    Path("models").mkdir()
    Path("models/net.py").write_text(
        CODE.replace('setting("mix", 1)', '__import__("shared_mix").MIX')
    )
    monkeypatch.syspath_prepend(Path.cwd())
    spec(TRAINED.replace("net.py", "models/net.py"))
    assert cli(RUN).code == 0
    Path("shared_mix.py").write_text("MIX = 0.25\n")
    del sys.modules["shared_mix"]  # as in a new process
    assert len(to_run()) == 2
    del sys.modules["shared_mix"]


def test_a_users_attack_is_repeated_and_takes_all_that_rests_on_it_along():
    spec(
        "{model: gcn, params: {epochs: 2}}",
        attacks="{method: 'net.py:star', ratio: 0.1, threat: poisoning}",
    )
    assert cli(RUN).code == 0 and to_run() == []
    settings(hub=1)
    assert to_run() == [("gcn", "net.py:star"), ("mlp", "net.py:star")]
    assert_as_a_fresh_run()


def test_a_random_model_is_reused_only_if_the_seed_fixes_it():
    spec(TRAINED)
    settings(seeded_noise=1)
    assert cli(RUN).code == 0 and to_run() == []
    settings(noise=1)
    assert cli(RUN).code == 0 and to_run() == OWN_CELLS


def test_a_stale_cell_passes_no_gate_though_it_is_not_selected():
    spec(TRAINED, gates="[{model: Net, method: clean, min_accuracy: 0.01}]")
    assert cli(RUN).code == cli(f"{RUN} --only mlp").code == 0
    settings(mix=0.5)
    assert cli(f"{RUN} --only mlp").code == 1 and cli("report results --check").code != 0
    assert {record["model"] for record in stored("results")} == {"mlp"}


def test_a_cell_that_the_spec_asks_for_again_is_not_older_than_the_change(monkeypatch):
    monkeypatch.setattr("graphrobust.runner.reuse._REPEATED_SECONDS", 0)
    for seeds, epochs in (("[1]", 5), ("[2]", 6), ("[2, 1]", 6)):
        spec(BY_PROCEDURE, seeds=seeds, attacks=None)
        settings(epochs=epochs)
        assert cli(RUN).code == 0
    assert_as_a_fresh_run()


@pytest.mark.parametrize("lost", ["fingerprints", "checkpoints", "graphs"])
def test_what_cannot_be_checked_is_computed_again(lost):
    spec(TRAINED)
    assert cli(RUN).code == 0
    shutil.rmtree(f"results/{lost}")
    assert to_run() == OWN_CELLS
    assert cli(RUN).code == 0 and to_run() == []


def test_an_audit_is_reused_only_while_the_model_is_the_same():
    graph = graphrobust.generate(nodes=60, features=8, degree=4, phi=0.7)
    trained = graphrobust.train(graph, "net.py:Net", params={"epochs": 6})

    def scores(out):
        result = graphrobust.audit(
            trained, graph, ratio=0.05, effort="quick", metric="recall", positive=1, out=out
        )
        return result.folder, [record["recall"] for record in stored(result.folder)]

    folder, first = scores("audits")
    before = written(folder)
    assert scores("audits") == (folder, first) and written(folder) == before
    settings(mix=1.01)
    scores("audits")
    # The MLP's cell goes too, since its threshold follows the model's precision.
    kept = written(folder).items() & before.items()
    assert not any(path.parent.name == "cells" for path, _ in kept)
    assert any("floor" in path.name for path, _ in kept)


def test_an_audit_in_a_spec_is_not_done_once_its_model_has_changed():
    attacks = "{method: audit, ratio: 0.05, params: {effort: quick}}"
    write_spec(models=f"[{TRAINED}]", attacks=attacks, seeds="[1]")
    assert cli(RUN).code == 0 and to_run() == []
    settings(mix=0.5)
    assert to_run() == [("net.py:Net", None), ("net.py:Net", "audit")]
    assert cli(f"{RUN} --without audit").code == 0
    assert [record["method"] for record in stored("results")] == [None]


@pytest.mark.parametrize("options", [{}, {"inductive": True}, {"keep": "directions,weights"}])
def test_every_part_of_a_fingerprint_is_taken_of_an_ordinary_model(options):
    data = random_graph(nodes=40, features=20, zeros=0.95 * bool(options)).to_pyg()
    data.edge_weight = 1.0 + data.edge_index[0]
    graph = graphrobust.generate(data, **options)
    params = {"hidden_channels": 4, "num_layers": 2, "epochs": 2}
    harden = None if options else "vote"
    trained = graphrobust.train(
        graph, "torch_geometric.nn.models:GCN", params=params, harden=harden
    )
    found = of_checkpoint(trained, graph, Runtime("cpu"), in_training=True)
    assert "fails" not in found.values() and len({tuple(each) for each in found.values()}) == 6


@given(st.integers(1, 5000), st.integers(0, 999), st.sampled_from([1e-3, 1, 1e6]))
def test_a_sketch_shows_a_change_in_one_output_and_hides_rounding(size, seed, scale):
    rng = np.random.default_rng(seed)
    values = scale * rng.standard_normal(size)
    before = {"outputs": sketch(values)}
    assert is_alike(before, {"outputs": sketch(values.astype(np.float32))})
    values[rng.integers(size)] = np.nan if seed % 2 else 10 * scale
    assert not is_alike(before, {"outputs": sketch(values)})


def test_built_in_models_and_attacks_have_no_fingerprint():
    write_spec(seeds="[1]")
    assert cli(RUN).code == 0 and not Path("results/fingerprints").exists()
