"""How many flips an attack may make: by a ratio, for each target, or by the nodes' own budgets."""

import math
from fractions import Fraction

import numpy as np

from graphrobust.attacks.allowed_changes import Rules
from graphrobust.data.graph import Graph
from graphrobust.graphs.threat_model import ThreatModel


def edge_count(graph: Graph, single_arcs: bool) -> int:
    """What a ratio is a fraction of: the undirected edges, or the arcs where a flip is one arc."""
    return len(graph.arcs.pairs) if single_arcs and graph.arcs else graph.num_edges


def budget_of(ratio: float, graph: Graph, single_arcs: bool = False) -> int:
    """⌊ratio · m⌋ for the ratio as written: in floating point 0.29 · 100 is below 29."""
    return math.floor(Fraction(repr(ratio)) * edge_count(graph, single_arcs))


def target_budgets(threat_model: ThreatModel, graph: Graph) -> np.ndarray:
    """For each target, in their order."""
    degrees = np.diff(graph.adjacency.indptr)[list(threat_model.targets)]
    return np.array([threat_model.flips_for(degree) for degree in degrees.tolist()], np.int64)


def total_budget(
    ratio: float | None, threat_model: ThreatModel, graph: Graph, single_arcs: bool = False
) -> int:
    """Without a ratio, what the targets' or the nodes' budgets add up to. Else there is no flip."""
    if threat_model.flips_per_target is not None:
        return int(target_budgets(threat_model, graph).sum())
    if ratio is not None:
        return budget_of(ratio, graph, single_arcs)
    if not threat_model.bounds_each_node:
        return 0
    rules = Rules(threat_model, np.diff(graph.adjacency.indptr))
    partners = (graph.num_nodes - 1) * (2 if single_arcs else 1)
    ends = np.minimum(rules.flips_left, partners)
    return int(min(ends[rules.controlled].sum(), ends.sum() // 2))
