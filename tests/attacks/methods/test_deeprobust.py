import pytest

import graphrobust
from graphrobust.attacks.methods.deeprobust import deeprobust
from tests.helpers import cli


@pytest.mark.parametrize("method", ["dice", "random", "metattack", "minmax", "pgd"])
@pytest.mark.slow
def test_deeprobusts_attacks_give_ordinary_records_and_repeat(method):
    attack = f"attack - --method {method} --ratio 0.05 --backend deeprobust"
    command = f"generate --nodes 60 --degree 4 | {attack}"
    run = cli(command)
    assert run.record["backend"] == "deeprobust" and f"DeepRobust's {method}" in run.err
    assert 0 < len(graphrobust.load(run.record["graph"]).perturbation.flips) <= run.record["budget"]
    assert cli(command).record["graph"] == run.record["graph"]


def test_the_library_stays_silent_on_standard_output(small, capsys):
    graphrobust.attack(small, "dice", ratio=0.1, backend="deeprobust")
    assert capsys.readouterr().out == ""


def test_what_deeprobust_cannot_do_is_refused(small_file, monkeypatch):
    command = f"attack {small_file} --backend deeprobust --method"
    assert cli(f"{command} metattack --ratio 0.1 --set flips_per_step=2").refused("flips_per_step")
    assert cli(f"{command} dice --ratio 100").refused("Too few pairs")
    monkeypatch.setattr("graphrobust.attacks.interface.find_spec", lambda name: None)
    assert cli(f"{command} dice --ratio 0.1").refused("pip install", "[deeprobust]")


@pytest.mark.parametrize("seed", [15, 26])
def test_the_cora_split_is_deeprobusts(datasets, seed):
    graph = graphrobust.generate("cora", seed=seed)
    expected = deeprobust("utils").get_train_val_test(
        graph.num_nodes, 0.1, 0.8, stratify=graph.y, seed=seed
    )
    ours = [graph.split.train, graph.split.val, graph.split.test]
    assert [part.tolist() for part in expected] == [part.tolist() for part in ours]
    assert [len(part) for part in expected] == [247, 249, 1988]
