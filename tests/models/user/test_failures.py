"""A user's code that cannot run is told the real cause."""

import sys
from pathlib import Path

import pytest
import torch
from torch import nn

import graphrobust
from graphrobust import InputError, WorkError
from tests.helpers import cli

ABSENT = "absent_sparse"
NET = """
import torch

class Net(torch.nn.Linear):
    def __init__(self, in_channels, out_channels, num_nodes):
        super().__init__(in_channels, out_channels)
        {constructor}

    def forward(self, x, adj):
        {forward}
        return super().forward(x)
"""
IMPORT = f"import {ABSENT}"


def net(top="", constructor="pass", forward="pass"):
    return top + NET.format(constructor=constructor, forward=forward)


OPTIONAL = "try:\n    from .inner import Net\nexcept ImportError:\n    {}\n"
LACKING = {
    "the file": ("net.py:Net", {"net.py": net(IMPORT)}),
    "a neighbour": ("net.py:Net", {"net.py": net("import beside"), "beside.py": IMPORT}),
    "the constructor": ("net.py:Net", {"net.py": net(constructor=IMPORT)}),
    "forward": ("net.py:Net", {"net.py": net(forward=IMPORT)}),
    "forward on edge_index only": (
        "net.py:Net",
        {"net.py": net(forward=f"if len(adj) == 2: {IMPORT}")},
    ),
    "a module": ("theirs.inner:Net", {"theirs/inner.py": net(IMPORT)}),
    "a package that passes it over": (
        "theirs:Net",
        {"theirs/inner.py": net(IMPORT), "theirs/__init__.py": OPTIONAL.format("pass")},
    ),
    "a package whose handler fails": (
        "theirs:Net",
        {"theirs/inner.py": net(IMPORT), "theirs/__init__.py": OPTIONAL.format("warnings.warn()")},
    ),
    "a file that imports from such a package": (
        "net.py:Net",
        {
            "net.py": "from theirs import Net",
            "theirs/inner.py": net(IMPORT),
            "theirs/__init__.py": OPTIONAL.format("pass"),
        },
    ),
}


@pytest.fixture
def write(monkeypatch):
    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        monkeypatch.syspath_prepend(Path.cwd())

    yield write
    for name in ("theirs", "theirs.inner", "beside"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(("model", "files"), LACKING.values(), ids=list(LACKING))
def test_a_missing_package_is_named_wherever_it_is_imported(small_file, write, model, files):
    write(files)
    run = cli(f"train {small_file} --model {model}")
    assert run.code in (2, 3)
    assert f"imports {ABSENT}, which is not installed" in run.err
    assert "Write package" not in run.err and "--graph-input" not in run.err


@pytest.mark.parametrize(
    "command",
    ["attack {} --ratio 0.1 --method own.py:work", "train {} --model gcn --procedure own.py:work"],
)
@pytest.mark.parametrize("top", [IMPORT, ""], ids=["on loading", "at work"])
def test_so_it_is_in_an_attack_and_a_procedure(small_file, write, command, top):
    arguments = "task" if "attack" in command else "model, data, seed"
    write({"own.py": f"{top}\ndef work({arguments}):\n    {IMPORT}\n"})
    run = cli(command.format(small_file))
    assert run.code in (2, 3) and f"imports {ABSENT}, which is not installed" in run.err


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("import os; os.nothing", ["Line 1 of", "net.py", "nothing"]),
        ("int('a')", ["Line 1 of", "ValueError"]),
        ("raise OSError('undefined symbol')", ["Line 1 of", "undefined symbol"]),
        ("from os import nothing", ["An import", "nothing"]),
    ],
)
def test_another_fault_on_loading_is_not_blamed_on_the_name(small_file, write, line, words):
    write({"net.py": net(line)})
    run = cli(f"train {small_file} --model net.py:Net")
    assert run.refused(*words) and "Write package" not in run.err


@pytest.mark.parametrize("model", ["net.py:Nett", "no_such_package:Net", "json.nothing:Net"])
def test_a_wrong_name_still_is(small_file, write, model):
    write({"net.py": net(f"try:\n    {IMPORT}\nexcept ImportError:\n    pass\n")})
    assert cli(f"train {small_file} --model {model}").refused("Write package.module:Name")


class Gated(nn.Module):
    def __init__(self, in_channels, out_channels, make="FloatTensor", used=True):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)
        self.gate = nn.Parameter(getattr(torch, make)(out_channels))
        self.used = used

    def initialize(self):
        nn.init.ones_(self.gate)

    def forward(self, x, edge_index):
        scores = self.linear(x.index_add(0, edge_index[1], x[edge_index[0]]))
        return scores * self.gate if self.used else scores


def loop(model, data, seed, initialize=False):
    if initialize:
        model.initialize()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.05)
    for _ in range(3):
        optimizer.zero_grad()
        scores = model(data.x, data.edge_index)[data.train_mask]
        nn.functional.cross_entropy(scores, data.y[data.train_mask]).backward()
        optimizer.step()


@pytest.mark.parametrize("make", ["FloatTensor", "Tensor", "empty"])
@pytest.mark.parametrize("procedure", [None, loop])
def test_a_parameter_that_was_never_set_is_named_whatever_its_memory_held(small, make, procedure):
    with pytest.raises(InputError, match=r"without values in gate.*initialize\(\)"):
        graphrobust.train(small, Gated, params={"make": make}, procedure=procedure)
    assert not torch.are_deterministic_algorithms_enabled()


def test_it_may_be_unused_or_set_by_the_procedure_or_by_given_weights(small):
    unused = graphrobust.train(small, Gated, params={"used": False, "epochs": 3})
    assert unused.weights["gate"].tolist() == [0, 0]
    fitted = graphrobust.train(small, Gated, params={"initialize": True}, procedure=loop)
    assert (fitted.weights["gate"] - 1).abs().max() < 0.2
    given = graphrobust.train(small, Gated, weights=fitted.weights, trained_on_split=True)
    assert (given.scores(small) == fitted.scores(small)).all()


def test_a_real_divergence_is_still_called_one(small):
    with pytest.raises(WorkError, match="diverged"):
        graphrobust.train(small, Gated, params={"make": "ones", "lr": 1e30})


class Stores(nn.Linear):
    def __init__(self, in_channels, out_channels, declared=True):
        super().__init__(in_channels, out_channels)
        self.best_output = None
        if declared:
            self.adj_norm = None

    def fit(self, adj):
        self.adj_norm = self.best_output = adj

    def spread(self, scores):
        return torch.spmm(self.adj_norm, scores)

    def forward(self, x, edge_index):
        return self.spread(super().forward(x))


@pytest.mark.parametrize("declared", [True, False])
def test_an_attribute_that_only_fit_sets_is_named(small, declared):
    with pytest.raises(InputError, match=r"reads self.adj_norm, which only its fit\(\) sets"):
        graphrobust.train(small, Stores, params={"declared": declared})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("GCN", None),
        ("GAT", None),
        ("SGC", None),
        ("ChebNet", None),
        ("SimPGCN", r"without values in scores.0.*initialize\(\)"),
        ("RGCN", r"self.adj_norm1.*only its fit\(\) sets"),
    ],
)
def test_deeprobusts_models_run_or_are_told_why_not(name, refusal):
    model = getattr(pytest.importorskip("deeprobust.graph.defense"), name)
    options = {
        "params": {"device": "cpu", "epochs": 20} | ({} if name == "SGC" else {"nhid": 8}),
        "graph_input": "sparse-normalized" if name in ("GCN", "SimPGCN") else None,
    }
    graph = graphrobust.generate(nodes=200, features=16, phi=0.7)
    if refusal:
        with pytest.raises(InputError, match=refusal):
            graphrobust.train(graph, model, **options)
    else:
        trained = graphrobust.train(graph, model, **options)
        attacked = graphrobust.attack(graph, "dice", ratio=0.8)
        assert graphrobust.evaluate(trained, attacked).accuracy_drop > 0
