"""Reading specs: every fault is refused before any work, with its line."""

import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from graphrobust.runner import plan
from graphrobust.runner.cells import shard
from graphrobust.runner.spec.benchmark import Benchmark
from graphrobust.runner.spec.schema import json_schema, packaged_specs
from graphrobust.runner.spec.yaml_file import YamlFile
from tests.helpers import cli
from tests.runner.support import write_spec


def cells_of(path):
    return plan.plan(Benchmark.read(Path(path)))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"modles": "[gcn]"}, ["line 6", "Did you mean 'models'"]),
        ({"models": "\n  - gcn\n  - evenet"}, ["line 5", "Did you mean 'evennet'"]),
        ({"models": "\n  - model: gcn\n    parms: {}"}, ["line 5", "Did you mean 'params'"]),
        ({"models": "[{model: gcn, params: {hiden: 3}}]"}, ["line 3", "Did you mean 'hidden'"]),
        ({"models": "[{model: gcn, params: {hidden: true}}]"}, ["line 3", "a number"]),
        ({"models": "[{model: gcn, tune: {lr: []}}]"}, ["line 3", "one value or more"]),
        ({"models": "[gcn, GCN]"}, ["line 3", "twice"]),
        ({"models": "[missing.py:Net]"}, ["line 3", "missing.py"]),
        ({"models": "[]"}, ["line 3", "nothing in 'models'"]),
        ({"models": None}, ["'models' is missing"]),
        ({"datasets": "[coar]"}, ["line 1", "Did you mean 'cora'"]),
        ({"datasets": "[{dataset: cora, phi: 0.5}]"}, ["line 1", "cSBM"]),
        ({"datasets": "[{dataset: cora, split: 10/10}]"}, ["line 1", "three percentages"]),
        ({"datasets": "[{dataset: csbm, phi: 1, degree: 2}]"}, ["line 1", "negative"]),
        ({"attacks": "[{method: dice, ratio: -1}]"}, ["line 2", "ratio"]),
        ({"attacks": "\n  - method: dice\n    ratio: 0,4"}, ["line 4", "0,4"]),
        ({"attacks": "[{method: dice, ratio: 0.1, aim: adaptive}]"}, ["line 2", "cannot be aimed"]),
        (
            {"attacks": "[{method: dice, ratio: 0.1, datasets: cora}]"},
            ["line 2", "Unknown dataset"],
        ),
        ({"attacks": "[{from: gone.npz, ratio: 0.1, threat: evasion}]"}, ["line 2", "gone.npz"]),
        ({"seeds": "[1, two]"}, ["line 4", "integer"]),
        ({"seeds": "[1]\nSeeds: [2]"}, ["line 5", "twice, first on line 4"]),
        ({"seeds": "[1"}, ["not valid YAML"]),
        ({"seeds": "1\nname:\xa0x\nhops: 1"}, ["no-break spaces"]),
        ({"params": "{order: 4}"}, ["line 5", "Unknown parameter 'order'"]),
        ({"gates": "[{model: gcn, min_accuracy: 65}]"}, ["line 6", "less than or equal to 1"]),
        ({"gates": "[{model: gnc, min_accuracy: 0.5}]"}, ["line 6", "Unknown model"]),
        ({"gates": "[{model: gcn}]"}, ["line 6", "no limit"]),
        ({"gates": "[{baseline: nowhere}]"}, ["nowhere", "run.json"]),
        (
            {
                "seeds": str(list(range(2000))),
                "attacks": f"[{{method: dice, ratio: {list(range(1, 99))}}}]",
            },
            ["limit"],
        ),
        (
            {
                "a0": "&a0 [x, x]",
                **{f"a{k}": f"&a{k} [*a{k - 1}, *a{k - 1}, *a{k - 1}]" for k in range(1, 25)},
            },
            ["aliases"],
        ),
        ({"name": "&loop [*loop]"}, ["aliases"]),
        ({"name": "[" * 2000 + "]" * 2000}, ["deeper"]),
    ],
)
def test_a_faulty_spec_is_refused_before_any_work(changes, words):
    assert cli(f"run {write_spec(**changes)} --out results").refused(*words)
    assert not Path("results").exists()


def test_a_spec_as_people_type_it_plans_the_same_cells():
    Path("clean.yaml").write_text(
        "datasets: [cora]\nattacks: [{method: dice, ratio: [0.5]}]\nseeds: [3]\n"
        "models: [{model: gcn, params: {weight_decay: 0.0005}}]\n"
    )
    typed = (
        "# mine\r\n\r\nDatasets: Cora\r\nSEEDS: 3\r\n"
        "Attacks:\r\n  Method: DICE\r\n  ratio: '5E-1'\r\nmodels: GCN\r\n"
    )
    Path("typed.yaml").write_bytes(typed.encode("utf-8-sig"))
    assert [cell.identity for cell in cells_of("typed.yaml")] == [
        cell.identity for cell in cells_of("clean.yaml")
    ]


def test_numbers_are_numbers_and_words_are_words():
    Path("values.yaml").write_text("[5e-4, 1., -2, 007, no, 2024-01-01, '3', TRUE, ~]")
    assert YamlFile.read(Path("values.yaml")).value == [
        5e-4,
        1.0,
        -2,
        "007",
        "no",
        "2024-01-01",
        "3",
        True,
        None,
    ]


def test_the_datasets_parameters_outrank_the_models_and_those_the_specs():
    write_spec(
        datasets="[csbm, {dataset: cora, params: {lr: 0.3, mlp.lr: 0.4}}]",
        models="[{model: gcn, params: {lr: 0.2}}, mlp]",
        params="{lr: 0.1}",
    )
    rates = {
        (cell.identity.dataset, cell.identity.model): cell.step.fit.step.points[0]["lr"]
        for cell in cells_of("spec.yaml")
    }
    assert rates == {
        ("csbm", "gcn"): 0.2,
        ("csbm", "mlp"): 0.1,
        ("cora", "gcn"): 0.3,
        ("cora", "mlp"): 0.4,
    }


def test_variants_are_named_by_what_sets_them_apart():
    write_spec(
        models="[{model: evennet, params: {order: 2}}, {model: evennet, params: {order: 4}}]",
        attacks="[{method: pgd, ratio: 0.1}, {method: pgd, ratio: 0.1, aim: adaptive}]",
    )
    names = {
        (cell.identity.model_name, cell.identity.attack_name) for cell in cells_of("spec.yaml")
    }
    assert {model for model, _ in names} == {"evennet (order=2)", "evennet (order=4)"}
    assert {attack for _, attack in names} == {None, "pgd (transfer)", "pgd (adaptive)"}


@pytest.mark.parametrize("name", packaged_specs())
def test_every_packaged_spec_is_valid_for_the_planner_and_for_editors(name):
    records = cli(f"run {name} --dry-run").records
    assert len({record["cell"] for record in records}) == len(records) > 0
    jsonschema.validate(yaml.safe_load(packaged_specs()[name].read_text()), json_schema())


def test_the_printed_schema_rejects_an_unknown_key():
    schema = json.loads(cli("run --schema").out)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(
            {"datasets": ["cora"], "models": [{"model": "gcn", "parms": {}}]}, schema
        )


@given(count=st.integers(1, 200))
def test_shards_divide_the_cells(count):
    cells = cells_of(packaged_specs()["heterophilic"])
    parts = [shard(cells, f"{number}/{count}") for number in range(1, count + 1)]
    assert sorted(cell.step.key for part in parts for cell in part) == sorted(
        cell.step.key for cell in cells
    )
    assert all(parts) or count > len(cells)
