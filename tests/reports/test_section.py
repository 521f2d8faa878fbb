"""The spec's `report` section on real runs: its files, its flags, and joining folders."""

import csv
import json
import shutil
from pathlib import Path

import pytest

import graphrobust
from tests.helpers import cli, shell
from tests.runner.support import SMALL, stored, write_spec, written

OWN = """
import torch

class Base(torch.nn.Module):
    def __init__(self, in_channels, out_channels, hidden=3, act=torch.relu, lr=0.5):
        super().__init__()
        self.first, self.act = torch.nn.Linear(in_channels, hidden), act
        self.second = torch.nn.Linear(hidden, out_channels)

    def forward(self, x, edge_index):
        return self.second(self.act(self.first(x.index_add(0, edge_index[1], x[edge_index[0]]))))

class Net(Base):
    def __init__(self, in_channels, out_channels, sizes=(1, 2), mix=0.25, **rest):
        super().__init__(in_channels, out_channels, **rest)
"""
SMALLEST = {"attacks": "{method: dice, ratio: 0.4}", "seeds": "1", "params": "{epochs: 2}"}
MODELS = "[mlp, {name: own, model: 'own.py:Net', sweep: {mix: [0.5, 1]}}]"
GATE = "{model: mlp, min_accuracy: 1}"


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("section")
    (folder / "own.py").write_text(OWN)
    spec = write_spec(folder / "spec.yaml", models=MODELS, gates=GATE, **SMALLEST)
    assert cli(f"run {spec} --out {folder / 'a'} --seed 1,2").code == 1
    return folder


@pytest.fixture(autouse=True)
def copied(ran, isolated):
    shutil.copytree(ran, ".", dirs_exist_ok=True)


def rows(path):
    with Path(path).open() as file:
        return list(csv.DictReader(file))


def test_a_new_section_recomputes_nothing_and_flags_outrank_it():
    before = written("a")
    section = "{spread: sd, tables: [{name: main, rows: mlp}, sweep], figures: sweep}"
    write_spec(models=MODELS, gates=GATE, report=section, **SMALLEST)
    assert cli("run spec.yaml --out a").code == 1 and written("a") == before
    assert {record["seed"] for record in stored("a")} == {1, 2}
    document = Path("a/evaluation.tex").read_text()
    assert all(rf"\input{{{name}}}" in document for name in ("tables/main", "figures/sweep"))
    assert "standard deviation" in Path("a/tables/main.tex").read_text()

    scores = [r["accuracy"] for r in stored("a") if r["params"].get("mix") == 1 and r["ratio"]]
    in_table = {(r["own"], r["column"]): r["mean"] for r in rows("a/tables/sweep.csv")}
    in_figure = {(r["panel"], r["name"], r["x"]): r["y"] for r in rows("a/figures/sweep.csv")}
    assert float(in_table["mix=1", "dice 0.4"]) == pytest.approx(50 * sum(scores))
    assert in_figure["dice 0.4", "own", "1"] == in_table["mix=1", "dice 0.4"]

    flags = "--show main --rows 'own (mix=1)' --spread ci --name 'own (mix=1)=Full' --label t:1"
    run = cli(f"report a --format latex {flags} --check")
    assert "\nFull & " in run.out and "mlp" not in run.out and "interval" in run.out
    assert r"\label{t:1}" in run.out
    assert run.code == 1 and "gate missed: gate 1, mlp" in run.err
    same = {"rows": "own (mix=1)", "spread": "ci", "names": {"own (mix=1)": "Full"}, "label": "t:1"}
    assert graphrobust.report("a", show="main", **same).text("latex") == run.out


def test_a_fault_in_the_section_is_found_before_any_work():
    for section, words in (("{rows: gcn}", "Unknown model"), ("{metric: recall}", "one class")):
        write_spec(models=MODELS, report=section, **SMALLEST)
        assert cli("run spec.yaml --out new").refused("spec.yaml, line 6", words)
    assert not Path("new").exists()
    assert cli("report a --reference own").refused("own (mix=0.5), own (mix=1)")


def test_cost_and_the_appendix_have_what_the_users_own_code_chose():
    text = cli("report a --format markdown --show cost,settings --width 12").out
    assert f"| own (mix=1) | dense | {8 * 3 + 3 + 3 * 2 + 2} |" in text.replace("fast", "dense")
    assert r"mix=1, sizes=\[1, 2\], hidden=3, act=relu, own lr=0.5" in text
    assert all(r["inference_seconds"] > 0 for r in stored("a") if not r["attack_name"])


def test_a_report_loads_neither_torch_nor_the_users_code():
    Path("own.py").unlink()
    program = "import graphrobust, sys; graphrobust.report('a', format=['html', 'latex', 'csv'])"
    run = shell(f"python -c \"{program}; print({{*sys.modules}} & {{'torch', 'matplotlib'}})\"")
    assert run.out == "set()\n", run.err


def test_folders_of_two_specs_join_and_each_keeps_its_own_gates():
    other = SMALLEST | {"models": "[mlp, gcn]", "hops": "1", "gates": "{min_accuracy: 0}"}
    assert cli(f"run {write_spec('b.yaml', **other)} --out b").code == 0
    Path("paper.yaml").write_text("report: {rows: [gcn, own], tables: main}")
    run = cli("report b a --spec paper.yaml --format markdown --check")
    assert run.code == 1 and "gate missed: spec, gate 1, mlp" in run.err
    assert "14 of 14 cells done, 4 of 6 gate checks passed" in run.out
    assert run.out.index("\n| gcn |") < run.out.index("\n| own (mix=0.5) |")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"datasets": SMALL.replace("}", ", phi: -0.5}")}, "dataset 'csbm'"),
        ({"attacks": "{method: random, name: dice, ratio: 0.1}"}, "attack 'dice'"),
        ({"models": "{model: mlp, params: {hidden: 2}}"}, "model 'mlp'"),
    ],
)
def test_one_name_for_two_things_is_refused_though_no_cell_overlaps(changes, words):
    other = SMALLEST | {"models": "mlp", "seeds": "7"} | changes
    cli(f"run {write_spec('b.yaml', **other)} --out b")
    assert cli("report a b").refused(words, "not the same")


def test_two_results_for_one_cell_are_refused():
    shutil.copytree("a", "b", ignore=shutil.ignore_patterns("cells"))
    manifest = json.loads(Path("b/run.json").read_text())
    manifest["spec"] += "name: b\n"
    manifest["cells"][0]["cell"] = "edited"
    Path("b/run.json").write_text(json.dumps(manifest))
    assert cli("report a b").refused("differ on mlp on csbm, clean, seed 1")
