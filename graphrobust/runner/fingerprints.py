"""Fingerprints of a user's code: what it did when a file was made, to compare on a later run.

A model's behaviour is kept as a few numbers that can be compared up to rounding.
"""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from pydantic import TypeAdapter
from scipy import sparse

from graphrobust.compute.runtime import Runtime, running_on
from graphrobust.data.graph import Graph
from graphrobust.graphs.edges import edge_keys, key_pairs, pair_keys, toggle
from graphrobust.graphs.views import View, view
from graphrobust.runner.steps import Behaviour, Step
from graphrobust.support.digest import file_digest
from graphrobust.support.files import write_atomically
from graphrobust.support.sketch import sketch, sketches_agree
from graphrobust.tasks import task_of

if TYPE_CHECKING:
    import torch

    from graphrobust.training.checkpoint import TrainedModel

FOLDER = "fingerprints"
_ROUNDING = 1e-5  # of the values' norm
_SEED = 0
_MOST_FOR_A_GRADIENT = 2 * 10**6  # edges. With more, it would set the peak of memory


@dataclass(frozen=True)
class Fingerprint:
    """How a stored file that rests on a user's code was made.

    `made_from` has the digests of those needs that rest on a user's code themselves.
    """

    rests_on: list[str]
    made_from: dict[str, str]
    behaviour: dict[str, list[float] | str]
    runtime: Runtime
    seconds: float
    finished: float


_JSON = TypeAdapter(Fingerprint)


def path_of(output: str) -> str:
    return f"{FOLDER}/{output}.json"


def files_of(step: Step) -> list[str]:
    """All that running the step leaves."""
    return [*step.outputs, *map(path_of, step.outputs if step.rests_on else ())]


def run_with_fingerprint(step: Step, folder: Path, runtime: Runtime) -> None:
    started = time.perf_counter()
    step.run(folder, runtime)
    if not step.rests_on:
        return
    seconds = time.perf_counter() - started
    behaviour = dict(step.behaviour(folder, runtime)) if step.users_code else {}
    needs = [need.path for need in step.needs(folder) if need.step.rests_on]
    made_from = {path: file_digest(folder / path) for path in needs}
    taken = Fingerprint(sorted(step.rests_on), made_from, behaviour, runtime, seconds, time.time())
    for output in step.outputs:
        write_atomically(folder / path_of(output), _JSON.dump_json(taken))


def stored_fingerprints(folder: Path) -> dict[str, Fingerprint]:
    """By the path of the file that each describes. A damaged one is as good as none."""
    found = {}
    for file in (folder / FOLDER).glob("*/*.json"):
        with suppress(OSError, ValueError):
            found[f"{file.parent.name}/{file.stem}"] = _JSON.validate_json(file.read_bytes())
    return found


def sketch_tensors(tensors: "Iterable[torch.Tensor]") -> list[float]:
    from torch.nn.parameter import is_lazy

    shaped = (each.detach().to_dense().cpu() for each in tensors if not is_lazy(each))
    return sketch(np.concatenate([[0.0], *(each.double().numpy().ravel() for each in shaped)]))


def is_alike(one: Behaviour, other: Behaviour) -> bool:
    def is_same(first: Any, second: Any) -> bool:
        if isinstance(first, str) or isinstance(second, str):
            return first == second
        return sketches_agree(first, second, _ROUNDING)

    return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)


def as_tested(trained: "TrainedModel", graph: Graph, runtime: Runtime) -> Behaviour:
    """The outputs that a cell's scores come from."""
    from graphrobust.training.model_under_test import ModelUnderTest

    def scores(device: "torch.device") -> np.ndarray:
        return ModelUnderTest(trained, device).predict(graph, not_finite_is_wrong=True).scores

    return {"tested": sketch(_seeded(scores, runtime))}


def of_checkpoint(
    trained: "TrainedModel", graph: Graph, runtime: Runtime, *, in_training: bool
) -> Behaviour:
    """The outputs on graphs such as an attack may try, and the gradient that it may follow."""
    from graphrobust.training.model_under_test import ModelUnderTest
    from graphrobust.verdicts.measurement import edge_gradient

    seen = view(graph.for_training, "test")
    views = {"clean": seen, "changed": _heavily_changed(seen), "edgeless": seen.without_edges()}

    def outputs(shown: View, device: "torch.device") -> list[float]:
        return sketch(ModelUnderTest(trained, device).outputs(shown))

    def gradient(_: "torch.device") -> list[float]:
        return sketch(edge_gradient(trained, graph.clean, runtime) or 0)

    probes: dict[str, Any] = {name: partial(outputs, shown) for name, shown in views.items()}
    if graph.num_edges <= _MOST_FOR_A_GRADIENT:
        probes["edge gradient"] = gradient
    if in_training:
        probes["first epoch"] = partial(_epoch, trained, graph.for_training, False)
        probes["last epoch"] = partial(_epoch, trained, graph.for_training, True)
    found: dict[str, Any] = dict.fromkeys(probes, "fails")  # which is a way to behave too
    for name, probe in probes.items():
        with suppress(Exception):
            found[name] = _seeded(probe, runtime)
    return found


def _seeded(probe: "Callable[[torch.device], Any]", runtime: Runtime) -> Any:
    from graphrobust.models.user.module_state import other_generators_seeded

    with running_on(*runtime, _SEED) as device, other_generators_seeded(_SEED):
        return probe(device)


def _heavily_changed(seen: View) -> View:
    """Two thirds of the edges gone, half as many drawn, some at one node, and features edited."""
    if seen.arcs and seen.arcs.schema:
        from graphrobust.training.typed_probes import with_features_moved, with_more_edges

        thinned = seen.flipped(np.delete(seen.arcs.edges, np.s_[::3], axis=0))
        return with_features_moved(with_more_edges(thinned), spares_ends=False)
    rng = np.random.default_rng(_SEED)
    nodes, present = len(seen.y), edge_keys(seen.adjacency)
    drawn = rng.integers(nodes, size=(len(present) // 2, 2))
    drawn[: len(drawn) // 4, 0] = 0
    added = np.setdiff1d(pair_keys(drawn[drawn[:, 0] != drawn[:, 1]], nodes), present)
    flips = key_pairs(np.union1d(np.delete(present, np.s_[::3]), added), nodes)
    arcs = seen.arcs and seen.arcs.flipped(flips, False)
    adjacency = arcs.simple(nodes) if arcs else toggle(seen.adjacency, flips)
    x = seen.x[rng.permutation(nodes)]
    values = x.data if sparse.issparse(x) else x
    values[rng.random(values.shape) < 0.1] *= 4
    return replace(seen, adjacency=adjacency, arcs=arcs, x=x)


class _Gradients:
    """In an optimiser's place: it keeps the loss, and leaves the weights as they are."""

    def minimize(self, loss: "torch.Tensor") -> None:
        loss.backward()
        self.loss = loss


def _epoch(
    trained: "TrainedModel", graph: Graph, is_trained: bool, device: "torch.device"
) -> list[float]:
    """The weights, loss and gradients of an epoch, which show dropout and penalties."""
    from graphrobust.models.user import UserModel
    from graphrobust.training.fitter import sizes_of
    from graphrobust.training.model_under_test import ModelUnderTest
    from graphrobust.training.trainer import Supervision

    entry, seen, optimizer = trained.model_entry(), view(graph, "train"), _Gradients()
    model: Any
    if is_trained:
        parts = (
            ModelUnderTest(trained, device).instance().modules()
        )  # a wrapper's members do the training
        model = next(part for part in parts if isinstance(part, UserModel))
    else:
        model = entry.construct(entry.model_arguments(trained.info.params), sizes_of(graph))
    prepared = model.to(device).prepare_training(seen, device)
    labelled = Supervision(task_of(graph).items("train"), device)
    model.train().train_epoch(prepared, labelled.loss, cast(Any, optimizer))
    weights = list(model.parameters())
    gradients = [each.grad for each in weights if each.grad is not None]
    return sketch_tensors([optimizer.loss, *weights, *gradients])
