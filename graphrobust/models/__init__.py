"""The models by name. A new one takes a file beside this and an entry here."""

import os
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field

from graphrobust.graphs.items import TASKS
from graphrobust.models.entry import (
    EPOCHS,
    LR,
    PATIENCE,
    WEIGHT_DECAY,
    ModelEntry,
    Procedure,
    UserEntry,
)
from graphrobust.models.hardening import Hardening
from graphrobust.support.errors import choose
from graphrobust.support.options import GRAPH_INPUT
from graphrobust.support.params import Depth, NonNegative, Param, Positive, Rate, Share, Width
from graphrobust.support.registry import Registry
from graphrobust.support.user_code import is_model_file

HIDDEN = Param("hidden", Width, 64, "hidden units")
DROPOUT = Param("dropout", Rate, 0.5, "dropout rate")
LAYERS = Param("layers", Depth, 2, "propagation layers")
RESIDUAL = Param("residual", Share, 0.2, "the weight of the first representation in every layer")
THRESHOLD = Param("threshold", Share, 0.01, "edges whose ends are less alike than this are dropped")
FILTER = (
    Param("order", Depth, 10, "K, the filter's highest power"),
    Param("alpha", Share, 0.1, "the filter's initial decay"),
    Param("propagation_dropout", Rate, 0.5, "dropout rate just before the filter"),
    Param("filter_lr", Positive, 0.01, "learning rate of the filter's coefficients"),
)
ODD_PENALTY = Param("odd_penalty", NonNegative, 0.05, "η, the L1 penalty on odd-order coefficients")
GAT = (DROPOUT(0.6), Param("heads", Depth, 8, "attention heads, which share the hidden units"))
GCNII = (
    LAYERS(32),
    RESIDUAL,
    Param("theta", NonNegative, 0.5, "θ, how far the first layers may be from the identity"),
    Param("layer_weight_decay", NonNegative, 0.01, "L2 penalty on the propagation layers"),
)
# Each of its layers doubles the width.
H2GCN = (Param("layers", Annotated[int, Field(ge=1, le=6)], 2, LAYERS.help),)
ROBUST = (
    DROPOUT(0.6),
    WEIGHT_DECAY(0.0),
    Param("gamma", NonNegative, 1.0, "γ, how much variance lowers attention"),
    Param("kl_penalty", NonNegative, 5e-4, "β₁, on the first layer's divergence from N(0, I)"),
    Param("l2_penalty", NonNegative, 5e-4, "β₂, on the first layer's squared weights"),
)
CARRY_CUTS = Param("carry_cuts", bool, True, "an edge that the first layer cuts stays cut")
RANK = Param("rank", Depth, 15, "eigenvalues to keep")
PROGNN = (
    HIDDEN(16),
    # Its authors' settings for Cora. In DeepRobust's 400 epochs at 0.01, the GCN overfits before
    # S is clean.
    EPOCHS(1000),
    PATIENCE(1000),
    LR(5e-4),
    Param("sparsity", NonNegative, 5e-4, "α, on the structure's L1 norm"),
    Param("low_rank", NonNegative, 1.5, "β, on the structure's nuclear norm"),
    Param("task_weight", NonNegative, 1.0, "γ, on the GCN's loss in the structure's step"),
    Param("smoothness", NonNegative, 1e-3, "λ, on the features' roughness over the structure"),
    Param("structure_lr", Positive, 0.01, "the structure's learning rate"),
    Param(
        "shrink_every",
        Depth,
        1,
        "shrink the eigenvalues only every so many epochs, and that much more: faster",
    ),
)
APPNP = (
    Param("order", Depth, 10, "K, the steps of propagation"),
    Param("alpha", Share, 0.1, "α, the weight of a node's own prediction in every step"),
)
SOFT_MEDIAN = (
    Param("teleport", Annotated[float, Field(ge=0.01, le=1)], 0.15, "PageRank's chance to restart"),
    Param("neighbours", Depth, 64, "entries to keep in each row of the PageRank matrix"),
    Param("temperature", Positive, 0.5, "T: near 0 gives the median, and a large one the mean"),
    Param(
        "tolerance",
        Annotated[float, Field(ge=1e-12, le=0.1)],
        3e-4,
        "PageRank's error for each edge of a node: smaller is slower",
    ),
)
GRAND = (
    HIDDEN(32),
    Param("order", Depth, 8, "K, the highest power in the mean"),
    Param("node_dropout", Rate, 0.5, "the share of nodes whose features a draw drops"),
    Param("draws", Depth, 4, "S, the random draws in each epoch"),
    Param("consistency", NonNegative, 1.0, "λ, on the draws' distance to their sharpened mean"),
    Param("temperature", Positive, 0.5, "T: the lower, the more that mean is sharpened"),
)
RUNG = (
    LAYERS(10),
    LR(0.05),
    Param("fidelity", Positive, 1 / 9, "λ, the weight of a node's own prediction in every step"),
    Param("gamma", Positive, 6.0, "γ, the distance between its ends at which an edge is cut"),
)
RGCN = (
    LAYERS,
    Param("embeddings", bool, True, "learn a vector for each node of a type without features"),
)
MONOTONE = (
    *(HIDDEN(32), DROPOUT(0.1), LAYERS(3), LR(0.02), WEIGHT_DECAY(0.0), EPOCHS(400), PATIENCE(100)),
    Param("units", Annotated[int, Field(ge=2, le=1024)], 16, "the width of a message"),
    Param("positive", Any, None, "the class whose risk no addition lowers; unset, the rarest"),
)
GIN = (HIDDEN(32), LAYERS(5), EPOCHS(100), WEIGHT_DECAY(0.0))

# For a model that would mix the graphs of a batch.
_NOT_OF_GRAPHS = tuple(task for task in TASKS if task != "graph")

_ALPHAS = {"alpha": (0.1, 0.2, 0.5, 0.9)}
_REGULARISATION = {"weight_decay": (5e-4, 5e-3), "dropout": (0.5, 0.8)}
_RESIDUALS = {"residual": (0.2, 0.3, 0.5, 0.9)}


def _builtin(name: str, model: str, summary: str, *params: Param, **traits: Any) -> ModelEntry:
    target = f"{__name__}.{name.replace('-', '_')}:{model}"
    return ModelEntry(name, target, summary, (HIDDEN, DROPOUT, *params), **traits)


MODELS = Registry(
    "model",
    lambda name, target: UserEntry(name, target, "A user's own"),
    _builtin("evennet", "EvenNet", "Learned filter over even hops only", *FILTER, grid=_ALPHAS),
    _builtin(
        "evenreg",
        "EvenReg",
        "Learned filter with odd hops penalised",
        *FILTER,
        ODD_PENALTY,
        grid=_ALPHAS,
    ),
    _builtin("gprgnn", "GPRGNN", "Learned filter over all hops", *FILTER, grid=_ALPHAS),
    _builtin("gcn", "GCN", "Two graph convolutions", grid=_REGULARISATION),
    _builtin("mlp", "MLP", "Two layers that ignore the edges", grid=_REGULARISATION),
    _builtin(
        "gat",
        "GAT",
        "Two attention layers",
        *GAT,
        grid={"weight_decay": (5e-4, 5e-3), "dropout": (0.6, 0.3)},
    ),
    _builtin("gcnii", "GCNII", "Deep GCN with an initial residual", *GCNII, grid=_RESIDUALS),
    _builtin("h2gcn", "H2GCN", "One and two hops, kept apart", *H2GCN, grid=_REGULARISATION),
    _builtin("fagcn", "FAGCN", "Signed attention", LAYERS, RESIDUAL(0.3), grid=_RESIDUALS),
    _builtin(
        "robustgcn",
        "RobustGCN",
        "Gaussian hidden states",
        *ROBUST,
        grid={"hidden": (64, 16, 32, 128)},
    ),
    _builtin(
        "gcn-svd",
        "GCNSVD",
        "GCN on a low-rank adjacency",
        RANK,
        grid={"rank": (5, 10, 15, 50)},
        tasks=_NOT_OF_GRAPHS,
    ),
    _builtin(
        "gcn-jaccard",
        "GCNJaccard",
        "GCN without edges between unlike nodes",
        THRESHOLD,
        grid={"threshold": (0.01, 0.03, 0.05, 0.1)},
        needs_features=True,
    ),
    _builtin(
        "gnnguard",
        "GNNGuard",
        "Edges weighted by similarity in each layer",
        THRESHOLD(0.1),
        CARRY_CUTS,
        grid={"threshold": (0.01, 0.05, 0.1, 0.2)},
        needs_features=True,
    ),
    _builtin(
        "prognn",
        "ProGNN",
        "Learns a clean structure; poisoning only, and n × n",
        *PROGNN,
        grid={"low_rank": (1.5, 2.5), "smoothness": (1e-3, 0.0)},
        learns_its_graph=True,
        tasks=("node",),
    ),
    _builtin("appnp", "APPNP", "An MLP spread by personalised PageRank", *APPNP, grid=_ALPHAS),
    _builtin(
        "soft-median",
        "SoftMedian",
        "GCN on PageRank that discounts outlying neighbours",
        *SOFT_MEDIAN,
        grid={"temperature": (0.5, 0.2, 1.0, 5.0)},
    ),
    _builtin(
        "grand",
        "GRAND",
        "Random propagation, trained for consistency",
        *GRAND,
        grid={"order": (8, 2), "consistency": (1.0, 0.5)},
        tasks=("node",),
    ),
    _builtin(
        "rung",
        "RUNG",
        "Smoothing that cuts edges between distant predictions",
        *RUNG,
        grid={"gamma": (6.0, 3.0), "fidelity": (1 / 9, 1 / 4)},
    ),
    _builtin(
        "rgcn",
        "RGCN",
        "Convolutions with weights for each relation",
        *RGCN,
        grid={"layers": (2, 3), "dropout": (0.5, 0.8)},
        reads_types=True,
        tasks=("node",),
    ),
    _builtin(
        "han",
        "HAN",
        "Attention along metapaths, and between them",
        *GAT,
        grid={"weight_decay": (5e-4, 5e-5), "dropout": (0.6, 0.3)},
        reads_types=True,
        tasks=("node",),
    ),
    _builtin(
        "monotone",
        "Monotone",
        "A detector whose risk no new edge or node can lower",
        *MONOTONE,
        grid={"layers": (3, 2), "dropout": (0.1, 0.3)},
        reads_types=True,
        tasks=("node",),
    ),
    _builtin(
        "gin",
        "GIN",
        "Sums over neighbours, each through an MLP",
        *GIN,
        grid={"hidden": (32, 64), "layers": (5, 3)},
    ),
    ModelEntry(
        "adamic-adar",
        f"{__name__}.adamic_adar:AdamicAdar",
        "For links: a pair's common neighbours, the rarer the better",
        (LR(0.1), WEIGHT_DECAY(0.0)),
        tasks=("link",),
    ),
)


def model_entry(
    model: Any, procedure: Any = None, graph_input: str | None = None, harden: Any = None
) -> ModelEntry:
    """For a name, or any form of a user's own model. Built-ins ignore `graph_input`."""
    if isinstance(model, os.PathLike):
        model = os.fspath(model)
    if isinstance(model, str) and not is_model_file(model):
        entry = MODELS[model]
    elif isinstance(model, ModelEntry):
        entry = model
    else:
        entry = UserEntry.of(model)
    if graph_input is not None:
        spelling = str(graph_input).replace("_", "-").replace("normalised", "normalized")
        graph_input = choose("graph input", spelling, GRAPH_INPUT.choices)
        if isinstance(entry, UserEntry):
            entry = replace(entry, graph_input=graph_input)
    if harden is not None:
        entry = entry.hardened_by(Hardening.of(harden))
    return entry if procedure is None else entry.trained_by(Procedure.of(procedure))
