"""What holds for every registered attack on the edges, and the one place that checks flips."""

import numpy as np
import pytest
import torch

import graphrobust
from graphrobust import InputError, WorkError
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.allowed_changes import budget_of
from graphrobust.attacks.run import attack_series
from graphrobust.attacks.task import AttackTask
from tests.helpers import needs_cuda, random_graph, with_shuffled_test_labels

NAMES = [entry.name for entry in ATTACKS if not (entry.one_target or entry.needs_label_budget)]
BRIEF = {"epochs": 2, "steps": 6, "passes": 20, "inner_steps": 5, "block_size": 1000}


def brief(name):
    return {key: value for key, value in BRIEF.items() if ATTACKS[name].accepts(key)}


def briefly(graph, name, ratio=0.05, device="cpu", **options):
    return graphrobust.attack(
        graph, name, ratio=ratio, device=device, params=brief(name), **options
    )


def flips(graph, name, **options):
    return briefly(graph, name, **options).perturbation.flips


@pytest.mark.parametrize("name", NAMES)
class TestEveryAttack:
    @pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_cuda)])
    def test_changes_exactly_its_flips_within_the_budget(self, name, small, device):
        attacked = briefly(small, name, device=device)
        after = attacked.adjacency.toarray()
        before = np.pad(small.adjacency.toarray(), (0, len(after) - small.num_nodes))
        assert (after == after.T).all() and not after.diagonal().any() and set(after.flat) == {0, 1}
        changed = np.argwhere(np.triu(before != after)).tolist()
        assert sorted(attacked.perturbation.flips.tolist()) == changed
        assert len(changed) == attacked.perturbation.attack.possible == small.num_edges // 20

    @pytest.mark.own_fits
    def test_repeats_for_a_seed_and_leaves_random_state_alone(self, name, small):
        state = torch.get_rng_state()
        numpy_state = np.random.get_state()[1].copy()  # noqa: NPY002
        first = flips(small, name, seed=5)
        knows_labels = ATTACKS[name].knows_test_labels
        other_labels = small if knows_labels else with_shuffled_test_labels(small)
        np.testing.assert_array_equal(first, flips(other_labels, name, seed=5))
        assert not np.array_equal(first, flips(small, name, seed=6))
        assert torch.equal(state, torch.get_rng_state())
        assert (numpy_state == np.random.get_state()[1]).all()  # noqa: NPY002

    def test_a_series_equals_single_runs_and_ratio_zero_changes_nothing(self, name, small):
        series = attack_series(small, name, [0.06, 0, 0.05], params=brief(name), device="cpu")
        larger, nothing, smaller = series
        assert nothing.digest == small.digest
        assert larger.perturbation.attack.ratio == 0.06
        np.testing.assert_array_equal(smaller.perturbation.flips, flips(small, name))

    def test_survives_saving(self, name, small):
        attacked = briefly(small, name, ratio=0.02)
        attacked.save("attacked.npz")
        loaded = graphrobust.load("attacked.npz")
        assert (loaded.digest, loaded.clean.digest) == (attacked.digest, small.digest)
        assert loaded.perturbation.attack == attacked.perturbation.attack
        with pytest.raises(InputError, match="already attacked"):
            graphrobust.attack(loaded, name, ratio=0.1)


@pytest.mark.parametrize(
    ("proposed", "fault"),
    [
        ([[0, 1], [0, 2], [0, 3]], "budget"),
        ([[0, 1], [1, 0]], "twice"),
        ([[2, 2]], "loop"),
        ([[0, 12]], "does not exist"),
        ([[-1, 2]], "does not exist"),
        ([[0.0, 1.0]], "integer"),
    ],
)
def test_faulty_flips_are_caught(proposed, fault):
    task = AttackTask(random_graph(), 2, "evasion", np.arange(12), 0, "cpu")
    with pytest.raises(WorkError, match=fault):
        task.rules.verified_flips("faulty", proposed, task.budget)


def test_the_budget_is_that_of_the_ratio_as_written():
    graph = random_graph(nodes=25, density=1)
    assert int(0.41 * graph.num_edges) == 122
    assert budget_of(0.41, graph) == 123
