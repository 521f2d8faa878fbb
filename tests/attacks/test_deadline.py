"""What attacks and trainings do at a deadline."""

import time

import numpy as np
import pytest

import graphrobust
from graphrobust.support.deadline import OutOfTimeError, until

GRAPH = graphrobust.generate(nodes=60, features=4, phi=0.7, seed=1)


def test_an_attack_sees_the_deadline_and_its_result_is_marked():
    seen = []

    def waits(task):
        seen.append(task.out_of_time())
        while task.deadline and not task.out_of_time():
            time.sleep(0.01)
        return [(0, 1)]

    assert "cut_short" not in graphrobust.attack(GRAPH, waits, ratio=0.1).perturbation.attack.params
    with until(time.time() + 0.3):
        done = graphrobust.attack(GRAPH, waits, ratio=0.1).perturbation
    assert done.attack.params["cut_short"] and done.flips.tolist() == [[0, 1]] and not seen[0]


def test_the_targets_that_are_left_keep_their_start_and_a_training_is_given_up():
    goal = {"target_nodes": GRAPH.split.test[:3], "flips_per_target": 2}
    start = graphrobust.attack(GRAPH, "random", threat="evasion", **goal)
    victim = graphrobust.train(GRAPH, "gcn", params={"epochs": 2})
    with until(0):
        late = graphrobust.attack(GRAPH, "search", victim=victim, start=start, **goal)
        with pytest.raises(OutOfTimeError):
            graphrobust.train(GRAPH, "gcn")
    assert np.array_equal(late.perturbation.flips, start.perturbation.flips)
