"""A gate passes only if everything that it names was really measured."""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import graphrobust
from graphrobust.runner.cells import CellStep
from graphrobust.support.errors import NotApplicableError, WorkError
from tests.helpers import cli, shell
from tests.runner.support import measured, stored, write_spec

RUN = "run spec.yaml --out results"
EASY = "{dataset: csbm, nodes: 120, features: 8, degree: 6, feature_strength: 5, split: 30/20/50}"
LEAVING = """
import atexit, os, sys, torch

class Net(torch.nn.Linear):
    def __init__(self, in_channels, out_channels):
        super().__init__(in_channels, out_channels)

    def forward(self, x, edge_index):
        exec(os.environ.get("ACTION", ""))
        return super().forward(x.index_add(0, edge_index[1], x[edge_index[0]]))
"""

pytestmark = pytest.mark.usefixtures("without_figures")


@pytest.fixture
def leaving(small_file):
    """A trained model that does what the variable ACTION says."""
    Path("net.py").write_text(LEAVING)
    write_spec(models="[net.py:Net, mlp]", seeds="[1]", gates="[{min_accuracy: 0}]")
    return cli(f"train {small_file} --model net.py:Net --set epochs=2").out


@pytest.mark.parametrize("action", ["sys.exit()", "sys.exit('msg')", "raise BaseException"])
def test_a_model_that_ends_the_process_is_failed_work(leaving, monkeypatch, action):
    monkeypatch.setenv("ACTION", action)
    for command in ("evaluate - --min-accuracy 0", "audit - --min-accuracy 0 --effort quick", RUN):
        run = cli(command, leaving)
        assert (run.code, run.records[0]["status"]) == (3, "failed")
        assert "tried to end the process" in run.records[0]["reason"]
    assert graphrobust.run("spec.yaml").exit_status == 3


def test_a_file_that_exits_when_it_is_imported_is_failed_work(small_file):
    Path("script.py").write_text("import sys\nsys.exit(0)\n")
    assert cli(f"train {small_file} --model script.py:Net").code == 3


def test_a_hard_exit_fails_its_cells_and_stray_output_stays_out_of_the_records(leaving):
    action = "os.write(1, b'noise'); atexit.register(lambda: os._exit(0)); os._exit(0)"
    run = shell(f'ACTION="{action}" graphrobust {RUN}')
    assert run.code == 3 and "noise" in run.err
    assert [record["status"] for record in run.records] == ["failed", "ok"] * 3


@pytest.mark.parametrize("selection", ["--only mlp", "--without dice", "--seed 2", "--seed 9"])
def test_a_selection_never_narrows_the_results_or_the_gates(selection):
    write_spec(gates="[{model: gcn, method: dice, min_accuracy: 1}]")
    assert cli(RUN).code == 1
    before = {record["cell"] for record in stored("results")}
    assert cli(f"{RUN} {selection}").code == cli("report results --check").code == 1
    assert before <= {record["cell"] for record in stored("results")}


def test_a_selection_in_a_new_folder_leaves_the_rest_missing():
    write_spec(gates="[{min_accuracy: 0}]")
    assert cli(f"{RUN} --only mlp").code == 1 and cli("report results --check").code == 3
    assert cli("evaluate - --min-accuracy 0", Path("results/results.jsonl").read_text()).code == 2
    assert cli(f"{RUN} --only gcn").code == cli("report results --check").code == 0


@pytest.mark.parametrize("key", ["min_accuracy", "model", "ratio"])
def test_a_blank_key_in_a_gate_is_refused(key):
    write_spec(gates=f"\n  - max_drop: 1\n    {key}:")
    assert cli(RUN).refused("line 8", f"nothing in '{key}'")


def test_a_run_whose_cells_were_all_skipped_fails():
    write_spec(datasets="[{dataset: absent, optional: true}]")
    assert cli(RUN).code == cli("report results --check").code == 3


@pytest.mark.parametrize("attack", ["--method lazy.py:none", "--from one.csv --threat evasion"])
def test_an_unspent_attack_is_marked_and_misses_its_gate(attack):
    Path("lazy.py").write_text("def none(task):\n    return []\n")
    Path("one.csv").write_text("source,target\n0,1\n")
    stages = f"generate --nodes 120 --phi 0.8 | attack - {attack} --ratio 0.25"
    trained = cli(f"{stages} | train - --model gcn").out
    run = cli("evaluate - --max-drop 0.5", trained)
    assert run.code == 1 and "--allow-unspent" in run.err
    assert "unspent" in cli("evaluate - --table", trained).out
    allowed = cli("evaluate - --max-drop 0.5 --allow-unspent", trained).record
    assert allowed["passed"] and allowed["warnings"][0]["code"] == "budget-unspent"


def test_every_format_shows_an_unspent_attack_and_a_spec_can_allow_it():
    Path("lazy.py").write_text("def one(task):\n    return [[0, 1]]\n")
    parts = {"datasets": EASY, "attacks": "{method: 'lazy.py:one', ratio: 0.25}"}
    write_spec(**parts, gates="{max_drop: 1}")
    assert cli(RUN).code == 1
    for kind in ("markdown", "latex", "csv", "table --table"):
        assert "budget-unspent" in cli(f"report results --format {kind}").out
    assert "budget-unspent" in Path("results/report.html").read_text()
    assert "made 1 of" in cli("report results --format junit").out
    write_spec(**parts, gates="{max_drop: 1, allow_unspent: true}")
    assert cli(RUN).code == 0
    write_spec(**parts, gates="{max_drop: 1}", allow_unspent="true")
    assert cli(RUN).code == 0


def test_weights_with_their_classes_in_another_order_cannot_pass_a_drop_gate():
    Path("net.py").write_text(LEAVING)
    graph = graphrobust.generate(nodes=120, features=8, phi=0.8, feature_strength=5)
    graph.save("graph.npz")
    weights = graphrobust.train(graph, "net.py:Net").module.state_dict()
    torch.save({name: tensor.flip(0) for name, tensor in weights.items()}, "swapped.pt")
    train = "train graph.npz --model net.py:Net --weights swapped.pt"
    assert cli(train).refused("--trained-on-split")
    for stages in ("attack - --method dice --ratio 0.1 | evaluate -", "audit - --effort quick"):
        run = cli(f"{train} --trained-on-split | {stages} --max-drop 1")
        assert run.code == 1 and "no better than chance" in run.err


def test_a_transfer_in_place_of_an_aimed_attack_misses_a_pipelines_gate(leaving):
    stages = "attack - --method grbcd --ratio 0.1 --set steps=2 --victim - | evaluate -"
    run = cli(f"{stages} --min-accuracy 0", leaving)
    assert run.code == 1 and "no adaptive attack reached" in run.err


@pytest.fixture(scope="module")
def passing(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passing")
    attacks = "[{method: dice, ratio: 0.2}, {method: random, ratio: 0.2}]"
    with chdir(folder):
        write_spec(datasets=EASY, attacks=attacks, gates="[{min_accuracy: 0}, {max_drop: 1}]")
        assert cli(RUN).code == 0
    return folder


def spoil(kind, record):
    cell = Path("results/cells", f"{record['cell']}.json")
    if kind in ("graph", "checkpoint", "cell", "results.jsonl", "run.json"):
        file = {"cell": cell}.get(kind) or Path(record.get(kind) or f"results/{kind}")
        if file.exists():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2 + 3])
        return
    cell.unlink(missing_ok=True)
    lines = Path("results/results.jsonl").read_text().splitlines(keepends=True)
    Path("results/results.jsonl").write_text("".join(x for x in lines if record["cell"] not in x))
    if kind == "emptied":
        cell.write_text("{}")
    elif kind != "removed":
        Path("results/failures").mkdir(exist_ok=True)
        Path("results/failures", cell.name).write_text(json.dumps({"status": kind, "reason": "?"}))


DAMAGE = ["removed", "emptied", "failed", "skipped", "cell", "graph", "checkpoint"]


@settings(max_examples=18, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    damage=st.lists(
        st.tuples(st.sampled_from([*DAMAGE, "results.jsonl", "run.json"]), st.integers(0, 11)),
        min_size=1,
        max_size=3,
    ),
    selection=st.sampled_from(
        ["", "--only mlp", "--without dice", "--seed 1", "--only gcn,random"]
    ),
    recomputing=st.sampled_from([None, WorkError, NotApplicableError, SystemExit]),
)
def test_status_0_is_never_seen_unless_the_evidence_is_whole(
    passing, damage, selection, recomputing
):
    def fail(*arguments):
        raise recomputing("")

    def scores(records):
        return [(r["cell"], r["status"], r["accuracy"], r["clean_accuracy"]) for r in records]

    with tempfile.TemporaryDirectory() as scratch, chdir(shutil.copytree(passing, f"{scratch}/x")):
        whole, expected = stored("results"), measured("results")
        for kind, number in damage:
            spoil(kind, whole[number])
        checked = cli("report results --check")
        assert checked.code or scores(checked.records) == scores(whole)
        with pytest.MonkeyPatch.context() as patch:
            if recomputing:
                patch.setattr(CellStep, "run", fail)
            statuses = [cli(f"{RUN} {selection}").code, cli("report results --check").code]
        assert (0 in statuses) == (scores(stored("results")) == scores(whole))
        assert cli(RUN).code == 0 and measured("results") == expected
