"""Aimed poisoning from the command line and from a spec."""

import pytest

import graphrobust
from tests.helpers import cli

TRAIN = "--set epochs=10 --set hidden=8"


def test_it_is_adaptive_for_any_fit_of_those_settings_and_for_no_other(small_file):
    aimed = cli(
        f"train {small_file} --model gcn {TRAIN} | attack - --victim - --threat poisoning "
        "--method metattack --ratio 0.02 --set flips_per_step=6"
    ).out
    same = cli(f"train - --model gcn {TRAIN} --seed 77 | evaluate -", aimed).record
    other = cli("train - --model gcn --set epochs=10 | evaluate -", aimed).record
    assert (same["aim"], same["reached"], same["train_seed"]) == ("adaptive", True, 77)
    assert other["aim"] == "transfer"


@pytest.mark.usefixtures("without_figures")
def test_a_spec_keeps_the_tuned_settings_and_marks_a_model_out_of_reach(small):
    brief = {"epochs": 5, "hidden": 8}
    attack = {"method": "metattack", "aim": "adaptive", "ratio": 0.02}
    spec = {
        "datasets": small,
        "attacks": attack | {"params": {"flips_per_step": 6, "inner_steps": 5}},
        "models": [
            {"model": "gcn", "params": brief, "tune": {"lr": [0.001, 0.05]}},
            {"model": "fagcn", "params": brief},
        ],
    }
    clean, _, gcn, fagcn = graphrobust.run(spec, out="results")
    assert (gcn["aim"], gcn["reached"], gcn["params"]) == ("adaptive", True, clean["params"])
    assert fagcn["reached"] is False and "no-gradient" in str(fagcn["warnings"])
