"""A backdoor's success rate: how often a trigger on one test node gives that node its class.

Each node is meant to be the only one with a trigger, which would take a pass of the model for each.
So nodes that lie far apart share a pass. How much such company moves this model's margins is then
measured, and each node whose outcome could have depended on it gets a pass of its own.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from graphrobust.attacks.propagation import normalized
from graphrobust.data.graph import Graph
from graphrobust.graphs.trigger import Trigger
from graphrobust.graphs.views import subgraph, visible_nodes
from graphrobust.metrics.metric import Metric
from graphrobust.models.user.predictor import PredictorError
from graphrobust.support.errors import NotApplicableError
from graphrobust.support.progress import track
from graphrobust.training.model_under_test import ModelUnderTest

MOST_HOSTS = 4096  # a sample of this size is within 1.6 points, 19 times in 20
_SHARED_PASSES = 32
_PROBES = 8  # hosts drawn at random, and as many of the closest calls, are always run alone
_SAFETY = 2  # times the most that company was seen to move a margin

Outcomes = tuple[np.ndarray, np.ndarray]  # for each host, whether it has the class, and its margin


def success_rate(
    tested: ModelUnderTest, graph: Graph, trigger: Trigger, metric: Metric
) -> float | None:
    """Among the test nodes of the other classes. None if there is no such node."""
    test = graph.split["test"]
    hosts = np.random.default_rng(0).permutation(test[graph.y[test] != trigger.label])[:MOST_HOSTS]
    if not len(hosts):
        return None
    outcomes_of = _with_triggers(tested, graph, trigger, metric)
    turned, margins = np.zeros(len(hosts), bool), np.zeros(len(hosts))
    groups = _far_apart(graph.adjacency, hosts)
    with track(f"{tested.name}, a trigger on each test node", len(hosts)) as advance:
        for group in groups:
            turned[group], margins[group] = outcomes_of(hosts[group])
        closest_first = _PROBES + np.argsort(abs(margins[_PROBES:]), kind="stable")
        moved = 0.0
        in_company = np.r_[:_PROBES, closest_first] if len(groups) < len(hosts) else ()
        for count, place in enumerate(in_company):
            if count >= 2 * _PROBES and abs(margins[place]) > _SAFETY * moved:
                break
            (turned[place],), (alone,) = outcomes_of(hosts[[place]])
            moved = max(moved, abs(alone - margins[place]))
            advance(1)
    return float(turned.mean())


def _with_triggers(
    tested: ModelUnderTest, graph: Graph, trigger: Trigger, metric: Metric
) -> Callable[[np.ndarray], Outcomes]:
    """One pass on what testing sees, with a trigger on each of some hosts."""
    visible = visible_nodes(graph, "test")

    def outcomes_of(hosts: np.ndarray) -> Outcomes:
        grown = graph.with_nodes(trigger.rows_at(graph.x, hosts))
        places = np.searchsorted(visible, hosts)
        seen = subgraph(grown, np.r_[visible, graph.num_nodes : grown.num_nodes])
        try:
            outputs = tested.outputs(seen.flipped(trigger.edges_at(places, len(visible))))
        except (PredictorError, MemoryError):  # which the new nodes are not to blame for
            raise
        except Exception as error:
            raise NotApplicableError(
                f"{tested.name} fails on a graph with a trigger's new nodes ({error}), so it has "
                "no success rate. Have it compute all from the features and edges that it is given."
            ) from error
        margins = metric.margins(outputs, np.full(len(outputs), trigger.label))
        return metric.decisions(outputs)[places] == trigger.label, margins[places]

    return outcomes_of


def _far_apart(adjacency: sparse.csr_array, hosts: np.ndarray) -> list[np.ndarray]:
    """The hosts' places in groups. Each joins the one that two steps of a GCN bring least near."""
    reach = normalized(adjacency)[hosts]
    nearness = (reach @ reach.T).tocsr()
    groups = np.full(len(hosts), _SHARED_PASSES)  # which stands for none yet
    sizes = np.zeros(_SHARED_PASSES)
    for place in range(len(hosts)):
        row = slice(*nearness.indptr[place : place + 2])
        near = np.bincount(groups[nearness.indices[row]], nearness.data[row], _SHARED_PASSES + 1)
        groups[place] = np.lexsort((sizes, near[:-1]))[0]
        sizes[groups[place]] += 1
    return [np.flatnonzero(groups == group) for group in np.flatnonzero(sizes)]
