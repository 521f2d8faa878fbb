"""A search that goes on from other attacks' flips."""

from dataclasses import replace

import numpy as np
import pytest

import graphrobust
from graphrobust import InputError
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.run import attack_series
from graphrobust.attacks.task import Found


def first_start(task, **params):
    return Found(task.starts[0] if task.starts else [], exact=bool(task.starts))


ECHO = replace(ATTACKS.builtin["search"], given=first_start)


def test_each_budget_gets_the_starts_that_fit_and_the_record_names_them(small):
    start = graphrobust.attack(small, "dice", ratio=0.1)
    too_small, enough = attack_series(small, ECHO, [0.05, 0.1], start=start)
    assert enough.digest == start.digest
    started, fresh = enough.perturbation.attack, too_small.perturbation.attack
    assert started.params["start"][0].startswith("dice 0.1 ")
    assert "start" not in fresh.params
    assert (started.knows_test_labels, fresh.knows_test_labels) == (True, False)
    assert (started.levelled_off, fresh.levelled_off) == (True, None)


def test_a_start_made_elsewhere_may_have_known_the_labels(small):
    np.save("flips.npy", [[0, 1]])
    start = graphrobust.adopt(small, "flips.npy", threat="evasion")
    attacked = graphrobust.attack(small, ECHO, ratio=0.1, start=[start.to_pyg()])
    assert attacked.perturbation.attack.knows_test_labels is None


def test_a_start_that_does_not_fit_is_refused(small):
    other = graphrobust.generate(nodes=200, features=16, degree=6, seed=2)
    fitting = graphrobust.attack(small, "random", ratio=0.1)
    faults = {
        "clean graph": small,
        "another graph": graphrobust.attack(other, "random", ratio=0.1),
        "budget": graphrobust.attack(small, "random", ratio=0.2),
        "injected": graphrobust.attack(small, "injection", ratio=0.1, params={"steps": 0}),
    }
    for words, start in faults.items():
        with pytest.raises(InputError, match=words):
            graphrobust.attack(small, "search", ratio=0.1, start=[fitting, start])
    with pytest.raises(InputError, match="prbcd cannot start"):
        graphrobust.attack(small, "prbcd", ratio=0.1, start=fitting)


def test_a_start_stays_in_the_part_of_an_inductive_graph_under_attack():
    graph = graphrobust.generate(nodes=60, features=4, phi_test=-0.5)
    poisoned = graphrobust.attack(graph, "random", ratio=0.05)
    with pytest.raises(InputError, match="outside the part"):
        graphrobust.attack(graph, "search", ratio=0.1, start=poisoned)
