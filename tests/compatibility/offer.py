"""What the installed graphrobust offers, as plain data. Only public names are used.

`pin.py` stores these descriptions for a release, and the tests compare today's with them.
"""

import dataclasses
import hashlib
import inspect
from operator import attrgetter

import numpy as np
import typer
from scipy import sparse

import graphrobust
from graphrobust.cli.app import app

METHODS = (
    "AttackTask.edge_gradients",
    "AttackTask.rng",
    "AttackTask.scores",
    "AttackTask.shared",
    "Graph.copy_for",
    "Graph.from_networkx",
    "Graph.from_pyg",
    "Graph.from_scipy",
    "Graph.has",
    "Graph.save",
    "Graph.to_pyg",
    "RunResult.text",
    "TrainedModel.predict",
    "TrainedModel.save",
    "TrainedModel.scores",
)
GRAPH_MEMBERS = (
    "adjacency",
    "x",
    "y",
    "split.train",
    "split.val",
    "split.test",
    "num_nodes",
    "num_edges",
    "num_features",
    "num_classes",
    "node_ids",
    "class_names",
    "threat",
    "digest",
    "targets",
    "separate",
)
ARC_MEMBERS = ("index", "weights", "features")
EDIT_MEMBERS = ("nodes", "features", "values")


def python_api():
    """For each public name: its parameters, or for an error the classes that catch it."""
    described = {}
    for name in [*graphrobust.__all__, *METHODS]:
        member = attrgetter(name)(graphrobust)
        if name.endswith("Error"):
            bases = [base.__name__ for base in member.__mro__]
            described[name] = {"caught_by": bases}
        elif callable(member):
            parameters = inspect.signature(member).parameters.values()
            described[name] = {"parameters": [_parameter(each) for each in parameters]}
        else:
            described[name] = {"type": type(member).__name__}
    return described


def _parameter(parameter):
    described = {"name": parameter.name, "kind": parameter.kind.name}
    if dataclasses.is_dataclass(parameter.default):  # whose repr grows with its fields
        described["default"] = type(parameter.default).__name__
    elif parameter.default is not parameter.empty:
        described["default"] = repr(parameter.default)
    return described


def command_line():
    """For each command: its arguments in order, and its flags by spelling."""
    root = typer.main.get_command(app)
    commands = {"graphrobust": root, **root.commands}
    return {name: _command(command) for name, command in commands.items()}


def _command(command):
    arguments, flags = [], {}
    for option in command.params:
        described = {
            "required": option.required,
            "repeats": option.multiple or option.nargs == -1,
            "default": None if option.default is None else str(option.default),
        }
        if option.param_type_name == "argument":
            arguments.append(described)
            continue
        for spelling in [*option.opts, *option.secondary_opts]:
            flags[spelling] = described | {
                "takes_value": not option.is_flag,
                "turns_off": spelling in option.secondary_opts,
            }
    return {"arguments": arguments, "flags": flags}


def graph_members(graph):
    described = _members(graph, GRAPH_MEMBERS)
    described["arcs"] = graph.arcs and _members(graph.arcs, ARC_MEMBERS)
    if graph.perturbation:
        described["flips"] = _plain(graph.perturbation.flips)
        described["attack"] = dataclasses.asdict(graph.perturbation.attack)
        described["clean"] = graph_members(graph.clean)
        described["edits"] = _members(graph.perturbation.edits, EDIT_MEMBERS)
        described["threat_model"] = dataclasses.asdict(graph.threat_model)
    if graph.separate:
        copies = map(graph.copy_for, range(len(graph.targets)))
        described["copies"] = [_members(copy, ("adjacency", "x")) for copy in copies]
    return described


def _members(owner, names):
    return {name: _plain(attrgetter(name)(owner)) for name in names}


def checkpoint_members(trained):
    # However a user's weights are listed, they must answer to their names under this prefix.
    prefix = "module." if ":" in trained.info.model else ""
    names = sorted(prefix + name.removeprefix(prefix) for name in trained.weights)

    def hashed(weights):
        return _hashed([(name, weights[name].tolist()) for name in names])

    return {
        "digest": trained.digest,
        "info": dataclasses.asdict(trained.info),
        "weights": hashed(trained.weights),
        "twin_weights": trained.twin_weights and hashed(trained.twin_weights),
        "target_weights": [hashed(weights) for weights in trained.target_weights],
    }


def _plain(value):
    """A long value stands as its type and a hash of its content."""
    if sparse.issparse(value):
        return f"{type(value).__name__} {value.shape} {_hashed(value.toarray().tolist())}"
    if isinstance(value, np.ndarray):
        return f"ndarray {value.shape} {_hashed(value.tolist())}"
    if isinstance(value, list):
        return f"list {len(value)} {_hashed(value)}"
    return value


def _hashed(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
