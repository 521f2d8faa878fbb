"""Whether an attack used what it was allowed. One that did not has tested little."""

import numpy as np

from graphrobust.attacks import ATTACKS
from graphrobust.attacks.edge_value_rules import EdgeValueRules
from graphrobust.attacks.feature_rules import FeatureRules
from graphrobust.attacks.label_rules import LabelRules
from graphrobust.attacks.new_node_rules import NewNodeRules, with_new_nodes
from graphrobust.data.graph import Graph
from graphrobust.graphs.features import selected
from graphrobust.tasks import task_of

FEWEST = "fewest flips"  # the method of the graphs that have each target's worst attack
LEAST_SPENT = 0.9  # of the changes that an attack could have made
# A built-in attack weighs every edit and makes only those that do harm, unless it is cut short.
_LEAST_EDITED_BY_CHOICE = 0.1


def left_unspent(attacked: Graph) -> list[str]:
    """Of "edges", "features", "nodes", "edge-values" and "labels", those it used too few of."""
    done = attacked.perturbation
    assert done
    attack = done.attack
    possible = attack.budget if attack.possible is None else attack.possible
    kinds = ["edges"] if is_unspent(len(done.flips), possible, attack.budget) else []
    if attack.threat_model.feature_budget and _has_few_edits(attacked):
        kinds.append("features")
    if attack.threat_model.new_nodes and _has_idle_nodes(attacked):
        kinds.append("nodes")
    if attack.method not in (*ATTACKS.builtin, FEWEST) and _chose_no_values(attacked):
        kinds.append("edge-values")
    if done.label_changes is not None and _has_few_labels(attacked, len(done.label_changes)):
        kinds.append("labels")
    return kinds


def is_unspent(flips: int, possible: int, budget: int) -> bool:
    """An attack that found no room for any flip has tested nothing either."""
    return flips < LEAST_SPENT * possible - 1e-9 or flips == 0 < budget


def _has_few_labels(attacked: Graph, changed: int) -> bool:
    """A node of a backdoor's own class has no label to change."""
    rules = LabelRules(attacked.threat_model, attacked.clean)
    nodes, trigger = rules.nodes, attacked.trigger
    room = int(np.sum(attacked.clean.y[nodes] != trigger.label)) if trigger else len(nodes)
    return is_unspent(changed, min(rules.budget, room), rules.budget)


def _has_idle_nodes(attacked: Graph) -> bool:
    """A built-in attack tries its new nodes first, and may then find better uses for its flips."""
    done = attacked.perturbation
    assert done and done.new_x is not None
    if done.attack.method in ATTACKS.builtin:
        return False
    rules = NewNodeRules(attacked.threat_model, attacked.clean)
    is_linked = np.diff(attacked.adjacency.indptr)[-done.injected :] > 0
    is_chosen = (done.new_x != rules.typical).any(axis=1) | (rules.low == rules.high).all()
    return bool((is_linked & is_chosen).mean() < LEAST_SPENT)


def _chose_no_values(attacked: Graph) -> bool:
    """For a user's attack. A built-in one keeps the default values only if they do most harm."""
    done = attacked.perturbation
    if done is None or done.values is None or not attacked.added.any():
        return False
    rules = EdgeValueRules(attacked.threat_model, attacked.clean)
    return rules.has_choice and np.array_equal(done.values, rules.default(done.rows))


def _has_few_edits(attacked: Graph) -> bool:
    """Against the edits of the scored nodes, or if none may be edited, of their neighbours."""
    done, clean = attacked.perturbation, attacked.clean
    assert done
    is_built_in = done.attack.method in ATTACKS.builtin
    if not done.edits.count or (is_built_in and len(attacked.targets)):  # it stops once they turn
        return not done.edits.count
    rules = FeatureRules(attacked.threat_model, with_new_nodes(clean, attacked.threat_model))
    predicted = task_of(attacked)
    scored = predicted.nodes_of(predicted.scored)
    most = rules.most_edits(scored) or rules.most_edits(np.unique(clean.adjacency[scored].indices))
    owners = np.zeros(done.edits.count) if done.edit_owners is None else done.edit_owners
    made = sum(len(rules.changed_columns(selected(done.edits, owners == k))) for k in set(owners))
    least = _LEAST_EDITED_BY_CHOICE if is_built_in else LEAST_SPENT
    return bool(made < least * most)
