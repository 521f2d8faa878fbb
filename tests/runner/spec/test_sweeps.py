"""A sweep is written out as named variants, and each runs with the value that it is named for."""

from pathlib import Path

import pytest

from tests.helpers import cli
from tests.runner.support import SMALL, stored, write_own_model, write_spec, written

pytestmark = pytest.mark.usefixtures("without_figures")

OURS = "{name: ours, model: evennet, sweep: {order: [2, 4]}}"


def planned(key, **changes):
    run = cli(f"run {write_spec(**changes)} --dry-run")
    assert run.code == 0, run.err
    return list(dict.fromkeys(record[key] for record in run.records))


def test_variants_are_named_by_their_values():
    swept = "{model: evennet, sweep: {order: [2, 4], alpha: [0.1]}}"
    assert planned("model_name", models=f"[evennet, {swept}, {OURS}]") == [
        "evennet",
        "evennet (order=2, alpha=0.1)",
        "evennet (order=4, alpha=0.1)",
        "ours (order=2)",
        "ours (order=4)",
    ]
    attack = "{method: grbcd, ratio: 0.1, aim: adaptive, sweep: {true_labels: [true, false]}}"
    assert planned("attack_name", attacks=attack)[1:] == [
        "grbcd (adaptive, true_labels=true)",
        "grbcd (adaptive, true_labels=false)",
    ]


def test_a_swept_value_outranks_all_others_and_the_sweeps_name_stands_for_its_variants():
    spec = write_spec(
        datasets=SMALL.replace("}", ", params: {order: 6}}"),
        attacks=None,
        models=f"[{OURS}, mlp]",
        params="{epochs: 2, ours.hidden: 5}",
        seeds="1",
        gates="{model: ours, min_accuracy: 1}",
    )
    run = cli(f"run {spec} --out out --only ours")
    assert [(r["params"]["order"], r["params"]["hidden"]) for r in run.records] == [(2, 5), (4, 5)]
    assert run.code == 1 and run.err.count("may be no less than 1") == 2


def test_a_variant_is_the_same_work_as_the_model_written_out():
    few = {"attacks": None, "seeds": "1"}
    cli(f"run {write_spec(models='{model: evennet, params: {order: 2}}', **few)} --out out")
    before = written("out")
    cli(f"run {write_spec(models=OURS, **few)} --out out")
    assert before.items() < written("out").items() and len(written("out", "cells")) == 2


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"models": "{model: evennet, params: {order: [2, 4]}}"}, ["`sweep`", "`tune`"]),
        ({"params": "{lr: [0.1, 0.01]}"}, ["`sweep`", "`tune`"]),
        ({"attacks": "{method: prbcd, ratio: 0.1, params: {steps: [1, 2]}}"}, ["`sweep`"]),
        ({"attacks": "{method: dice, ratio: 0.1, sweep: {ratio: [1, 2]}}"}, ["list itself"]),
        ({"models": "{model: gcn, sweep: {hidden: 4}}"}, ["a list of values"]),
        ({"models": "{model: gcn, sweep: {hidden: [4, 4]}}"}, ["twice"]),
        ({"models": "{model: gcn, sweep: {hiden: [4]}}"}, ["Did you mean 'hidden'"]),
        ({"models": "{model: gcn, sweep: {lr: [1]}, params: {lr: 1}}"}, ["set and swept"]),
        ({"models": "{model: gcn, sweep: {lr: [1]}, tune: {lr: [1, 2]}}"}, ["swept and tuned"]),
        ({"models": f"{{model: gcn, sweep: {{hidden: {list(range(1, 1002))}}}}}"}, ["limit"]),
        ({"models": f"\n- {OURS}\n- {{model: gcn, tune: 3}}\n- mlp"}, ["line 5", "'tune'"]),
    ],
)
def test_a_fault_is_refused_with_its_remedy(changes, words):
    assert cli(f"run {write_spec(**changes)} --dry-run").refused(*words)


def test_a_users_constructor_may_take_lists_and_sweep_over_them():
    write_own_model()
    source = Path("net.py").read_text().replace("fault=None", "fault=None, sizes=(), more=()")
    Path("net.py").write_text(source)
    model = "{model: 'net.py:Net', params: {sizes: [1, 2]}, sweep: {more: [[3], [4, 5]]}}"
    assert cli(f"run {write_spec(models=model, attacks=None, seeds='1')} --out out").code == 0
    found = [(record["params"]["sizes"], record["params"]["more"]) for record in stored("out")]
    assert found == [([1, 2], [3]), ([1, 2], [4, 5])]
