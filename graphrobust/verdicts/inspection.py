"""What a graph or a trained model holds, and where it came from."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.analysis.filter_spectra import filter_terms, label_energy
from graphrobust.analysis.homophily import edge_homophily, homophily_degrees, homophily_gaps
from graphrobust.analysis.noticeability import noticeability
from graphrobust.data.export import set_names
from graphrobust.data.graph import Graph
from graphrobust.graphs.hops import hops_in, nodes_between
from graphrobust.graphs.schema import Schema
from graphrobust.graphs.split import UNLABELLED
from graphrobust.tasks import task_of
from graphrobust.verdicts.records import Record, graph_fields, training_fields

if TYPE_CHECKING:
    from graphrobust.training.checkpoint import TrainedModel


def describe_graph(
    graph: Graph, hops: Sequence[int], tested: "TrainedModel | None" = None
) -> Record:
    """The record of `inspect` for a graph."""
    class_sizes = np.bincount(graph.y[graph.y != UNLABELLED], minlength=graph.num_classes)
    about = graph_fields(graph, tested) | Record(
        record_kind="inspection",
        split_sizes={name: len(members) for name, members in graph.split.sets.items()},
        class_sizes=class_sizes.tolist(),
        class_names=graph.names.classes,
        isolated_nodes=int(np.sum(np.diff(graph.adjacency.indptr) == 0)),
        clean_digest=graph.clean.digest,
    )
    if graph.perturbation:
        about |= Record(noticeability=noticeability(graph))
    if not graph.items:
        about |= _of_node_labels(graph, hops)
    if graph.schema:
        about |= Record(edge_types=_edge_types(graph.schema, about.relation_edges))
    if len(graph.targets):
        ids = task_of(graph).ids
        about |= Record(target_ids=[ids[node] for node in graph.targets])
    return about


def _of_node_labels(graph: Graph, hops: Sequence[int]) -> Record:
    one_hop = hops_in(graph, nodes_between(graph))
    share, adjusted = edge_homophily(one_hop, graph.y)
    degrees = homophily_degrees(one_hop, graph.y, max(hops))
    return Record(
        edge_homophily=share,
        adjusted_homophily=adjusted,
        homophily=[asdict(gap) for gap in homophily_gaps(graph, hops)],
        homophily_degrees=[{"hops": k, "degree": degrees[k - 1]} for k in hops],
        label_energy=label_energy(graph),
        flip_counts=flip_counts(graph) if graph.perturbation else None,
    )


def _edge_types(schema: Schema, sizes: dict[str, int]) -> list[dict[str, Any]]:
    described = []
    for number in schema.relations:
        kind, (source, _, target) = schema.edge_types[number], schema.metadata[1][number]
        described.append(
            {
                "source": source,
                "relation": schema.relation_name(number),
                "target": target,
                "edges": sizes[schema.relation_name(number)],
                "directed": bool(schema.ordered[number]),
                "reverse": None if kind.reverse is None else schema.edge_types[kind.reverse].name,
                "weights": kind.weighted,
                "features": kind.stop - kind.start,
            }
        )
    return described


def flip_counts(graph: Graph) -> list[dict[str, Any]]:
    """Where the flips went: additions and removals, by class and by set."""
    assert graph.perturbation
    flips = graph.perturbation.flips
    sets = set_names(graph)[flips]
    labels = graph.y[flips]
    train = (sets == "train").sum(axis=1)
    test = (sets == "test").sum(axis=1)
    labelled = (labels != UNLABELLED).all(axis=1)
    kinds = {
        "flips": True,
        "same_class": labelled & (labels[:, 0] == labels[:, 1]),
        "cross_class": labelled & (labels[:, 0] != labels[:, 1]),
        "train_train": train == 2,
        "train_test": (train == 1) & (test == 1),
        "test_test": test == 2,
        "other_sets": train + test < 2,
    }
    return [
        {"change": change, **{kind: int(np.sum(made & among)) for kind, among in kinds.items()}}
        for change, made in (("added", graph.added), ("removed", ~graph.added))
    ]


def describe_model(trained: "TrainedModel") -> Record:
    """The record of `inspect` for a checkpoint."""
    info = trained.info
    return training_fields(info) | Record(
        record_kind="inspection",
        dataset=info.dataset,
        split_seed=info.split_seed,
        trained_on_poisoned=info.graph_digest != info.clean_digest or bool(info.copies_digest),
        has_clean_twin=trained.twin_weights is not None,
        weights=sum(tensor.numel() for tensor in trained.weights.values()),
        filter=filter_terms(trained),
        device=info.device,
        threads=info.threads,
        torch_version=info.torch_version,
    )
