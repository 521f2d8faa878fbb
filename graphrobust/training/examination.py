"""Examining a trained model: a few forward passes that show whether an attack can reach it.

Only behaviour counts. Each check runs the model as it is restored for attacks, scores and
certificates, on the clean graph and on versions of it whose right answer is known.
"""

import logging
import subprocess
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from graphrobust.compute.runtime import running_on
from graphrobust.data.graph import Graph
from graphrobust.graphs.batches import batch_of, random_pairs, with_dense_features
from graphrobust.graphs.edges import distinct, edge_keys, edge_pairs, key_pairs, pair_keys
from graphrobust.graphs.views import View, view
from graphrobust.models.base import EDGE_VALUES, EDGES, FEATURES, Model
from graphrobust.models.typed import depths, ignorable_name
from graphrobust.models.user import UserModel
from graphrobust.models.user.module_state import other_generators_seeded
from graphrobust.models.user.predictor import PredictorError
from graphrobust.support.memory import release_memory
from graphrobust.tasks import task_of
from graphrobust.training import noise, typed_probes
from graphrobust.training.restoring import StoredModel, inner_model, untrained

log = logging.getLogger(__name__)

RANDOM = "random-model"
STATEFUL = "keeps-graph"
IGNORES_RELATION = "ignores-relation"

_ROUNDING = 2e-5  # of an output's size: sums in another order differ by less
_NEGLIGIBLE = 1e-3  # of the spread between nodes: a near-tie may fall either way at a few
_SHAKE = 0.1  # the noise that revives weights which training has brought to 0
_SPARED = 3  # first and last edges stay in place, so that a cache keyed by them still shows
_DRAWS, _DRAWS_IF_IN_DOUBT = 16, 128  # of a random model, for each mean
# The standard errors by which two such means may differ on average. Chance gives 1.1, or at times
# more if one draw moves all nodes and no seed can repeat it.
_ERRORS, _ERRORS_IF_ERRATIC = 1.8, 3.5
_ERRORS_IN_DOUBT = 1.4  # from here to that limit, an erratic model gets more draws
_TIE_BREAK = 0.05
_MOST_TABLES = 24  # that are tried as one node type's

Outputs = Tensor | None  # None where the model crashed
Tables = Collection[tuple[str, int]]  # tensors by name, each with its axis of nodes


class Finding(NamedTuple):
    """A reason why a model's figures are no evidence. The message names the remedy."""

    code: str
    message: str


def examine(
    trained: StoredModel,
    graph: Graph,
    changes: Collection[str],
    device: torch.device,
    *,
    poisoning: bool = False,
    relations: Collection[int] | None = None,
) -> list[Finding]:
    """What stands between this model and an attack that `changes` the edges or features of `graph`.

    The attack may change these `relations` of a typed graph, or by default all.
    Of a model that votes or is smoothed, it is the model inside that is examined.
    """
    examiner = _Examiner(trained, _without_ties(view(graph, "test")), device)
    # A collection keeps its edges' values unasked, and no model can have stored those of a batch.
    if not examiner.is_given_values or graph.task == "graph":
        changes = [kind for kind in changes if kind != EDGE_VALUES]
    findings = []
    if isinstance(examiner.model, UserModel):  # the contract tests hold the built-in ones to this
        if not examiner.repeats(same_draws=False):
            findings.append(random_model(examiner.name, "gives another output each time"))
        elif not examiner.ignores_order():
            slip = "gives another output when the edges are listed in another order"
            findings.append(random_model(examiner.name, slip, _FOR_SEQUENCES))
        elif examiner.draws_for_sorted_edges():
            findings.append(random_model(examiner.name, "draws noise for its edges"))
        if findings:
            examiner.allow_for_noise()
        if not examiner.keeps_graphs_apart():
            findings.append(_mixes_graphs(examiner.name))
        if not examiner.keeps_pairs_apart():
            findings.append(_mixes_pairs(examiner.name))
        if changes:
            findings += examiner.of_training() if poisoning else examiner.of_state(changes)
    if poisoning and _missed_the_labels(trained, graph):
        message = (
            f"{trained.info.procedure} gave the same weights with the changed labels as with the "
            "clean ones. Have it train on the labels that it is given, and not on stored ones."
        )
        findings.append(Finding(STATEFUL, message))
    for kind in changes:
        reads = examiner.reads(kind)
        if reads and kind in examiner.model.ignores:
            message = f"{examiner.name} says that it ignores the {kind}, and reads them. "
            findings.append(Finding("unsound-model", message + "Take that out of its `ignores`."))
        is_reached = reads or (poisoning and _differs_from_twin(trained))
        if not is_reached and kind not in examiner.model.ignores:
            findings.append(_ignores(examiner.model, examiner.name, kind))
        elif reads and poisoning and kind == EDGES and _missed_the_poison(trained, graph):
            message = (
                f"{trained.info.procedure} gave the same weights on the poisoned graph as on the "
                "clean one. Have it train on the data that it is given, and not on a stored graph. "
                "If it is meant to train without the edges, attack with --threat evasion."
            )
            findings.append(Finding(STATEFUL, message))
        if kind == EDGES and graph.schema and isinstance(examiner.model, UserModel):
            is_sound = all(each.code == RANDOM for each in findings)
            changeable = graph.schema.relations if relations is None else relations
            findings += examiner.of_relations(changeable) if reads and is_sound else []
    return findings


class _Examiner:
    """Runs the checks. `model` has answered for the clean graph first, as it has in any attack."""

    def __init__(self, trained: StoredModel, seen: View, device: torch.device) -> None:
        self.name = trained.info.model
        self.model = inner_model(trained, device)
        self.is_given_values = self.model.is_given_values(seen) and EDGES not in self.model.ignores
        self._is_random = self._is_erratic = self._shuffles = False
        self._errors: list[float] = []  # of each mean over draws
        self._draws = _DRAWS
        self._is_in_doubt = False  # two means have agreed only narrowly
        self._had_process = False
        self._trained = trained
        self._seen = seen
        self._schema = seen.arcs.schema if seen.arcs else None
        # Only the labelled type's outputs mean anything.
        self._scored: Any = slice(None)
        if seen.arcs and self._schema:
            self._scored = seen.arcs.nodes_of(self._schema.labelled)
        self._device = device
        self._rng = np.random.default_rng(0)
        self.clean = self._run(self.model, seen)

    def allow_for_noise(self) -> None:
        """From now on, compare a random model's means over draws, and within their errors.

        Most checks stay exact, unless it is erratic: then no seed makes it repeat a call.
        """
        self._is_random = True
        self._is_erratic = not self.repeats(same_draws=True)
        self._shuffles = self._is_erratic or not self.ignores_order()
        if self._is_erratic:
            self.clean = self._mean(self.model, self._seen)

    def repeats(self, *, same_draws: bool) -> bool:
        """With `same_draws`, the global generators give each call the same numbers."""
        seeds = (0,) if same_draws else (1, 2)
        outputs = (self._run(self.model, self._seen, seed) for seed in seeds)
        return all(self._are_same(self.clean, each) for each in outputs)

    def ignores_order(self) -> bool:
        """Noise from a fixed seed repeats, but falls on other edges when they are reordered."""
        model = self._fresh()
        assert isinstance(model, UserModel)
        inputs = model.prepare_view(self._seen, self._device)
        has_edge_values = any(
            inputs.edge_index.shape[1] in each.shape for each in self._trained.weights.values()
        )
        return has_edge_values or are_close(self.clean, self._call(model, inputs.reordered()))

    def draws_for_sorted_edges(self) -> bool:
        """Only renumbering would move such noise, and a model that uses numbers is spared that."""
        if not self._uses_numbers:
            return False
        model = self._fresh()
        call = partial(noise.drawn, model, draw=0, device=self._device, shuffles=False)
        redrawn = self._call(call, model.prepare_view(self._seen, self._device))
        return not are_close(self.clean, redrawn)

    def keeps_graphs_apart(self) -> bool:
        """Whether a graph of a collection has the same output in other company."""
        seen = self._seen
        if not (seen.items and _is_collection(seen) and self.clean is not None):
            return True
        company = np.r_[np.zeros(seen.items.count, int), np.arange(seen.items.count)[::-2]]
        alone = self._mean(self.model, seen) if self._is_random else self.clean
        batched = self._mean(self._fresh(), batch_of(seen, company))
        return alone is not None and self._are_close_means(alone[company], batched)

    def keeps_pairs_apart(self) -> bool:
        """Whether a pair has the same output whichever others are scored in that call."""
        seen = self._seen
        if not seen.items or _is_collection(seen) or self.clean is None:
            return True
        some = np.arange(seen.items.count)[::-3]
        among_all = self._mean(self.model, seen) if self._is_random else self.clean
        apart = self._mean(self._fresh(), replace(seen, items=seen.items.only(some)))
        return among_all is not None and self._are_close_means(among_all[some.copy()], apart)

    def of_state(self, changes: Collection[str]) -> list[Finding]:
        """Under evasion, nothing of one call may reach the next.

        More draws shrink what chance does to a random model's means, and not what a cache does.
        """
        findings = self._of_state(changes)
        if findings or not self._is_in_doubt:
            return findings
        self._draws, self._errors = _DRAWS_IF_IN_DOUBT, []
        self.clean = self._mean(self.model, self._seen)
        return self._of_state(changes)

    def _of_state(self, changes: Collection[str]) -> list[Finding]:
        """Each kind of change is made alone, since a cache may be renewed by the other kind."""
        kinds = dict.fromkeys([EDGES, *changes])
        for changed in (
            make(self._seen, kind) for kind in kinds for make in (_changed, _disguised)
        ):
            later = self._run(self.model, changed, after=self._seen)
            first = self._run(self._fresh(), changed)
            is_close = are_close(first, later) or self._are_same(first, later)
            if not is_close or not self.repeats(same_draws=True):
                return [_stateful(self.name, "answers otherwise after it has seen another graph")]
            if not self._follows_numbering(changed if _is_finite(first) else self._seen):
                return [self._lasting_state()]
        return []

    def of_training(self) -> list[Finding]:
        """Under poisoning a model may keep its training graph, but not from one fit to the next."""
        changed = _disguised(self._seen, EDGES)
        if self._follows_numbering(changed, self._fresh):
            return []
        if self._uses_numbers:
            return [self._lasting_state()]
        first, second = (self._run(self._untrained(), changed) for _ in range(2))
        can_tell = _is_finite(first) and self._are_same(first, second)
        if not can_tell or self._follows_numbering(changed, self._untrained):
            return []
        return [self._lasting_state()]

    def reads(self, kind: str) -> bool:
        def versions() -> Iterator[View]:
            yield _changed(self._seen, kind)
            if kind == EDGES:  # a filter may keep out every random edge
                yield self._seen.without_edges()

        return self._is_moved(self.model, self.clean, versions())

    def of_relations(self, changeable: Collection[int]) -> list[Finding]:
        """Each relation that the attacker may change must count, or be out of the model's reach.

        It is out of reach if the layers read it, and it is farther away than any that counts.
        """
        schema, findings, unread = self._schema, [], []
        assert schema
        for relation in changeable:
            word = ignorable_name(schema, relation)
            if word not in self.model.ignores:
                unread += [] if self._counts(relation) else [relation]
            elif self._is_moved(self.model, self.clean, self._versions(relation)):
                message = f"{self.name} says that it ignores '{word}', and reads that relation. "
                findings.append(Finding("unsound-model", message + "Take it out of its `ignores`."))
        if unread:
            depth = depths(schema)
            counting = (each for each in depth if each not in unread and self._counts(each))
            reach = max((depth[each] for each in counting), default=0)
            unread = [r for r in unread if depth[r] <= reach or not self._moves_a_layer(r)]
        if unread:
            words = [ignorable_name(schema, each) for each in unread]
            others = [schema.relation_name(each) for each in changeable if each not in unread]
            findings.append(_ignores_relations(self.name, words, others))
        return findings

    def _versions(self, relation: int) -> Iterator[View]:
        return typed_probes.versions_of(self._seen, relation)

    def _is_moved(self, model: Model, clean: Outputs, versions: Iterator[View]) -> bool:
        outputs = (self._run(model, each) for each in versions)
        return any(each is not None and not self._are_same(clean, each) for each in outputs)

    def _counts(self, relation: int) -> bool:
        """Whether it moves the scores, or would if training had not found it useless."""
        if self._is_moved(self.model, self.clean, self._versions(relation)):
            return True
        return self._is_moved(*self._shaken, self._versions(relation))

    @cached_property
    def _shaken(self) -> tuple[Model, Outputs]:
        """An instance with noise on its weights, and its output on the clean graph."""
        model, generator = self._fresh(), torch.Generator().manual_seed(0)
        untrained = self._untrained().owner.named_parameters()
        frozen = [name for name, each in untrained if not each.requires_grad]
        for name, each in model.owner.named_parameters():
            is_weight = not nn.parameter.is_lazy(each) and each.is_floating_point()
            if is_weight and name not in frozen:
                each.data += _SHAKE * torch.randn(each.shape, generator=generator).to(each)
        return model, self._run(model, self._seen)

    def _moves_a_layer(self, relation: int) -> bool:
        def layer_outputs(seen: View) -> list[Tensor] | None:
            found: list[Tensor] = []

            def keep(_layer: nn.Module, _given: Any, output: Any) -> None:
                leaves = (each for each in tree_leaves(output) if type(each) is Tensor)
                found.extend(each.clone() for each in leaves if each.is_floating_point())

            with ExitStack() as hooks:
                for layer in model.owner.modules():
                    hooks.enter_context(nn.Module.register_forward_hook(layer, keep))
                return None if self._run(model, seen) is None else found

        def are_alike(first: Tensor, second: Tensor) -> bool:
            return first.shape == second.shape and are_same(first, second)

        model = self._shaken[0]
        clean = layer_outputs(self._seen) or []
        changed = map(layer_outputs, self._versions(relation))
        return any(each and not all(map(are_alike, clean, each)) for each in changed)

    @property
    def _uses_numbers(self) -> bool:
        return bool(getattr(self.model.owner, "uses_node_numbers", False))

    def _lasting_state(self) -> Finding:
        if self._uses_numbers:
            return _stateful(self.name, "answers otherwise in a new process")
        slip = "gives the nodes other outputs when they are renumbered"
        return _stateful(self.name, slip, _FOR_TABLES)

    def _follows_numbering(self, seen: View, fresh: Callable[[], Model] | None = None) -> bool:
        """Whether each node keeps its output when all are renumbered, which no cache survives.

        A cache outside the instance outlasts a new one, so this stands in for a new process.
        """
        model = (fresh or self._fresh)()
        before = self._run(model, seen) if self._uses_numbers else self._mean(model, seen)
        if before is None:
            return False
        if self._uses_numbers:
            # That takes seconds, so only the first graph gets one.
            anew = None if self._had_process else _in_a_new_process(self._trained, seen)
            self._had_process = True
            return anew is None or are_close(before.cpu(), anew)

        def follows(drawn: np.ndarray, tables: Tables = (), node_type: int | None = None) -> bool:
            """With these tables renumbered too. They have all nodes, or those of one type."""
            instance = fresh() if fresh else model
            order = _order_within(seen, drawn, node_type)
            _reorder(instance.owner, tables, order)
            after = self._mean(instance, seen.renumbered(drawn))
            _reorder(instance.owner, tables, np.argsort(order))
            scored = _order_within(seen, drawn, self._schema.labelled if self._schema else None)
            rows = slice(None) if seen.items else torch.as_tensor(scored, device=before.device)
            return self._are_close_means(before[rows], after)

        # It is drawn anew each time, or it could be cached too.
        types = range(len(self._schema.node_types) if self._schema else 0)
        if types:
            drawn = typed_probes.shuffled_within(seen, types, self._rng)
        elif seen.items and _is_collection(seen):
            drawn = np.lexsort([self._rng.random(len(seen.y)), seen.items.batch])
        else:
            drawn = self._rng.permutation(len(seen.y))
        if follows(drawn):
            return True
        held = self._own_values(model.owner)
        if follows(drawn, _node_tables(model.owner, held, len(drawn), fresh is not None)):
            return True
        for each in types:
            drawn = typed_probes.shuffled_within(seen, [each], self._rng)
            guesses = _tables_of_a_type(model.owner, held, len(_order_within(seen, drawn, each)))
            if not any(follows(drawn, tables, each) for tables in guesses):
                return False
        return bool(types)

    def _own_values(self, module: nn.Module) -> dict[str, Tensor]:
        """Those that no graph has left there: learned, or drawn when it is built."""
        nodes, arcs = len(self._seen.y), self._seen.arcs
        once, again, other = (_stored(self._untrained(seed).owner) for seed in (0, 0, 1))
        drawn = {
            name: tensor
            for name, tensor in _stored(module).items()
            if all(name in each and each[name].shape == tensor.shape for each in (once, other))
            and once[name].equal(again[name])
            and not once[name].equal(other[name])
        }
        shapes = [self._seen.x.shape, (nodes, nodes)]
        if arcs and arcs.schema:
            kinds = enumerate(arcs.schema.node_types)
            shapes += [(len(arcs.nodes_of(k)), kind.stop - kind.start) for k, kind in kinds]
        # A frozen one in the shape of the features or of the adjacency is taken for a copy of them.
        copies = [
            name
            for name, each in self._untrained().owner.named_parameters()
            if not each.requires_grad and each.shape in shapes
        ]
        parameters = {
            name: each
            for name, each in module.named_parameters()
            if name not in copies and not nn.parameter.is_lazy(each)
        }
        held = (parameters | drawn).items()
        return {name: tensor for name, tensor in held if tensor.layout == torch.strided}

    def _fresh(self) -> Model:
        return inner_model(self._trained, self._device)

    def _untrained(self, seed: int = 0) -> Model:
        return untrained(self._trained, seed).to(self._device).eval()

    def _run(self, model: Model, seen: View, seed: int = 0, after: View | None = None) -> Outputs:
        """The output for `seen`, right `after` a call on that other graph."""
        if self._is_erratic:
            return self._mean(model, seen, after)
        if after is not None:
            self._run(model, after)
        release_memory()
        return self._call(model, model.prepare_view(seen, self._device), seed)

    def _mean(self, model: Model, seen: View, after: View | None = None) -> Outputs:
        """Of a random model's draws. Any other has one."""
        if not self._is_random:
            return self._run(model, seen)
        prepared, outputs = model.prepare_view(seen, self._device), []
        for draw in range(self._draws):
            if after is not None:
                self._call(model, model.prepare_view(after, self._device))
            call = partial(
                noise.drawn,
                model,
                draw=draw,
                device=self._device,
                shuffles=self._shuffles,
                spared=_SPARED,
            )
            if (output := self._call(call, prepared)) is None:
                return None
            outputs.append(output)
        stacked = torch.stack(outputs)
        self._errors.append(float(stacked.nan_to_num(0, 0, 0).std(0).mean()) / self._draws**0.5)
        return stacked.mean(0)

    def _are_same(self, first: Outputs, second: Outputs) -> bool:
        """For two outputs of `_run`."""
        return self._are_close_means(first, second) if self._is_erratic else are_same(first, second)

    def _are_close_means(self, first: Outputs, second: Outputs) -> bool:
        """For the latest outputs of `_mean`, or one of them and the clean one."""
        error = max([*self._errors[:1], *self._errors[-2:]], default=0)
        most = error * (_ERRORS_IF_ERRATIC if self._is_erratic else _ERRORS)
        gap = float(_gaps(first, second)[0].mean())
        self._is_in_doubt |= self._is_erratic and error * _ERRORS_IN_DOUBT < gap <= most
        return are_close(first, second) or gap <= most

    def _call(self, model: Callable[[Any], Tensor], prepared: Any, seed: int = 0) -> Outputs:
        release_memory()
        with running_on(self._device.type, None, seed), other_generators_seeded(seed):
            try:
                with torch.no_grad():
                    return model(prepared)[self._scored].float().clone()
            except PredictorError:
                raise
            except Exception:
                log.debug("%s fails in the examination.", self.name, exc_info=True)
                return None


def _node_tables(
    module: nn.Module, held: dict[str, Tensor], nodes: int, with_pairs: bool
) -> Tables:
    tables = [(name, 0) for name, rows in _embeddings(module).items() if rows > nodes]
    for name, tensor in held.items():
        axes = [axis for axis, size in enumerate(tensor.shape) if size == nodes]
        if len(axes) == 1 or with_pairs:
            tables += [(name, axis) for axis in axes]
    return tables


def _tables_of_a_type(module: nn.Module, held: dict[str, Tensor], nodes: int) -> Iterator[Tables]:
    """Guesses, since a small type may have as many nodes as another, or as a layer has units."""
    embeddings = _embeddings(module)

    def is_of_a_layer(name: str) -> bool:
        return name not in embeddings and name.endswith(("weight", "bias"))

    fitting = [
        (name, axis)
        for name, tensor in held.items()
        for axis, size in enumerate(tensor.shape)
        if size == nodes or (not axis and embeddings.get(name, 0) > nodes)
    ]
    exact = [(name, axis) for name, axis in fitting if not axis and embeddings.get(name) == nodes]
    fitting.sort(key=lambda table: (table not in exact, is_of_a_layer(table[0]), table[1]))
    guesses = [(), tuple(exact), *combinations(fitting[:_MOST_TABLES], 1), tuple(fitting)]
    yield from dict.fromkeys([*guesses, *combinations(fitting[: _MOST_TABLES // 4], 2)])


def _embeddings(module: nn.Module) -> dict[str, int]:
    """The rows of each, by the name of its weight."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Embedding)]
    rows = {id(layer.weight): layer.num_embeddings for layer in layers}
    return {name: rows[id(each)] for name, each in module.named_parameters() if id(each) in rows}


def _order_within(seen: View, drawn: np.ndarray, node_type: int | None) -> np.ndarray:
    """An order of all the nodes, as one of a type's own numbers."""
    if node_type is None or seen.arcs is None:
        return drawn
    return seen.arcs.positions[drawn[seen.arcs.nodes_of(node_type)]]


@torch.no_grad()
def _reorder(module: nn.Module, tables: Tables, order: np.ndarray) -> None:
    tensors = _stored(module) | dict(module.named_parameters()) if tables else {}
    for name, axis in tables:
        table = tensors[name]
        if not nn.parameter.is_lazy(table):
            moved = table.index_select(axis, torch.as_tensor(order, device=table.device))
            table.narrow(axis, 0, len(order)).copy_(moved)


def clean_and_changed(seen: View) -> tuple[View, View]:
    """Two graphs by whose outputs a model can be known again."""
    return seen, _changed(seen, EDGES)


def _is_collection(seen: View) -> bool:
    return seen.items is not None and seen.items.task == "graph"


def _without_ties(seen: View) -> View:
    """Atoms of one kind tie in a layer that keeps the top nodes, and their numbering then decides.

    The noise is too small to change an integer or the highest place of a one-hot row.
    """
    if not _is_collection(seen) or sparse.issparse(x := with_dense_features(seen).x):
        return seen
    noise = _TIE_BREAK * np.random.default_rng(4).random(x.shape, np.float32)
    return replace(seen, x=x + np.where(x < 0, -noise, noise))


def drawn_pairs(seen: View, count: int, rng: np.random.Generator) -> np.ndarray:
    """Random pairs of nodes, none of which joins two graphs of a collection."""
    if seen.items and _is_collection(seen):
        return random_pairs(seen.items, count, rng)
    return rng.integers(len(seen.y), size=(count, 2))


def _changed(seen: View, kind: str) -> View:
    """A heavy change that leaves no node without an edge, and no feature out of its range."""
    if seen.arcs and seen.arcs.schema and kind != EDGE_VALUES:
        if kind == FEATURES:
            return typed_probes.with_features_moved(seen, spares_ends=False)
        return typed_probes.with_more_edges(seen)
    rng, nodes = np.random.default_rng(1), len(seen.y)
    if kind == FEATURES:
        return replace(seen, x=seen.x[np.roll(np.arange(nodes), nodes // 2 + 1)])
    if kind == EDGE_VALUES:
        return _with_other_values(seen, spared=0)
    edges = edge_keys(seen.adjacency)
    ends = drawn_pairs(seen, max(len(edges), nodes) // 2, rng)
    added = np.setdiff1d(distinct(pair_keys(ends[ends[:, 0] != ends[:, 1]], nodes)), edges)
    return seen.flipped(key_pairs(added, nodes))


def _disguised(seen: View, kind: str) -> View:
    """A change that spares what caches are keyed by: counts, and the first and last rows."""
    if seen.arcs and seen.arcs.schema and kind != EDGE_VALUES:
        if kind == FEATURES:
            return typed_probes.with_features_moved(seen, spares_ends=True)
        return typed_probes.with_edges_moved(seen)
    nodes = len(seen.y)
    inner = np.arange(nodes // 10 + 1, nodes - nodes // 10 - 1)
    if kind == FEATURES:
        rows = np.arange(nodes)
        rows[inner] = np.roll(inner, len(inner) // 2)
        return replace(seen, x=seen.x[rows])
    if kind == EDGE_VALUES:
        return _with_other_values(seen, spared=nodes // 10 + 1)
    is_directed = seen.arcs is not None and seen.arcs.directed
    edges = seen.arcs.pairs if seen.arcs and is_directed else edge_pairs(seen.adjacency)
    rng = np.random.default_rng(2)
    inside = rng.permutation(edges[np.isin(edges, inner).all(axis=1)])
    drawn = inner[rng.integers(max(len(inner), 1), size=(len(inside) // 2, 2))]
    if _is_collection(seen):
        drawn = drawn_pairs(seen, len(drawn), rng)
        drawn = drawn[np.isin(drawn, inner).all(axis=1)]
    keys = np.setdiff1d(
        pair_keys(drawn[drawn[:, 0] != drawn[:, 1]], nodes), edge_keys(seen.adjacency)
    )
    return seen.flipped(np.concatenate([inside[: len(keys)], key_pairs(keys, nodes)]), is_directed)


def _with_other_values(seen: View, spared: int) -> View:
    """The edges of each type swap their values, but for those at so many first and last nodes.

    Both directions of a pair get the same.
    """
    arcs, nodes, rng = seen.arcs, len(seen.y), np.random.default_rng(3)
    assert arcs
    is_inner = ((spared <= arcs.index) & (arcs.index < nodes - spared)).all(axis=0) & ~arcs.loops
    types = arcs.edge_types if arcs.schema else np.zeros(len(is_inner))
    sources = np.arange(len(is_inner))
    for kind in np.unique(types[is_inner]):
        own = np.flatnonzero(is_inner & (types == kind))
        keys = own if arcs.directed else pair_keys(arcs.index.T[own], nodes)
        _, firsts, edges = np.unique(keys, return_index=True, return_inverse=True)
        order = rng.permutation(len(firsts))
        sources[own] = own[firsts[np.roll(order, 1)[np.argsort(order)]]][edges]
    swapped = arcs.select(sources)
    return replace(seen, arcs=replace(arcs, weights=swapped.weights, features=swapped.features))


def _in_a_new_process(trained: StoredModel, seen: View) -> Outputs:
    """The model's first output there. None if its code cannot be taken along."""
    script = (
        "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
        f"from {__name__} import _first_output; _first_output(*pickle.load(sys.stdin.buffer))"
    )
    with suppress(Exception), TemporaryDirectory() as folder:
        file = Path(folder, "outputs.npy")
        given = cloudpickle.dumps(sys.path) + cloudpickle.dumps((replace(trained), seen, file))
        subprocess.run([sys.executable, "-c", script], input=given, capture_output=True, check=True)
        return torch.from_numpy(np.load(file))
    return None


def _first_output(trained: StoredModel, seen: View, file: Path) -> None:
    outputs = _Examiner(trained, seen, torch.device("cpu")).clean
    assert outputs is not None
    np.save(file, outputs.numpy())


def _stored(module: nn.Module) -> dict[str, Tensor]:
    """The dense tensors that a module holds beside its parameters."""
    attributes = {
        f"{path}.{name}": value
        for path, layer in module.named_modules()
        for name, value in vars(layer).items()
    }
    held = (attributes | dict(module.named_buffers())).items()
    return {name: t for name, t in held if type(t) is Tensor and t.layout == torch.strided}


def _differs_from_twin(trained: StoredModel) -> bool:
    """Whether the poisoning reached the weights."""
    others = [trained.twin_weights] if trained.twin_weights else trained.target_weights
    own = trained.weights
    return any(
        name not in other or not own[name].equal(other[name]) for other in others for name in own
    )


def _missed_the_poison(trained: StoredModel, graph: Graph) -> bool:
    """Whether a procedure ended as on the clean graph, despite flips at training nodes."""
    if not (trained.info.procedure and trained.twin_weights and graph.perturbation):
        return False
    task = task_of(graph)
    is_near = np.isin(graph.perturbation.flips, task.nodes_of(task.split.train)).any()
    return bool(is_near) and not _differs_from_twin(trained)


def _missed_the_labels(trained: StoredModel, graph: Graph) -> bool:
    """The same despite changed labels of training nodes."""
    changes = graph.perturbation.label_changes if graph.perturbation else None
    if not (trained.info.procedure and trained.twin_weights) or changes is None:
        return False
    return bool(np.isin(changes[:, 0], graph.split.train).any()) and not _differs_from_twin(trained)


def _is_finite(outputs: Outputs) -> bool:
    return outputs is not None and bool(outputs.isfinite().all())


def _gaps(first: Outputs, second: Outputs) -> tuple[Tensor, Tensor]:
    """The differences that rounding does not explain, and `first` as finite numbers."""
    if first is None or second is None:
        return torch.tensor(0.0 if first is second else torch.inf), torch.zeros(1, 1)
    finite = first.nan_to_num(0, 0, 0)
    gaps = (finite - second.nan_to_num(0, 0, 0)).abs() - _ROUNDING * finite.abs().mean()
    return gaps.clamp_min(0).masked_fill(first.isfinite() != second.isfinite(), torch.inf), finite


def are_same(first: Outputs, second: Outputs) -> bool:
    gaps, finite = _gaps(first, second)
    return bool((gaps <= _ROUNDING * finite.abs()).all())


def are_close(first: Outputs, second: Outputs) -> bool:
    """Whether two outputs differ by far less, on the whole, than the nodes do from each other."""
    gaps, finite = _gaps(first, second)
    return bool(gaps.mean() <= _NEGLIGIBLE * (finite - finite.mean(0)).abs().mean())


_FOR_TABLES = (
    " If it is meant to tell nodes by their numbers, hold its values for each node in an "
    "nn.Embedding, or give it the attribute uses_node_numbers = True."
)
_FOR_SEQUENCES = (
    " If it reads neighbours in order, as an LSTM does, sort the edges by both ends with PyG's "
    "sort_edge_index, and give it the attribute uses_node_numbers = True."
)


def random_model(name: str, slip: str, further: str = "") -> Finding:
    return Finding(
        RANDOM,
        f"{name} {slip}, even after eval(), and noise hides a model from attacks. Use `audit`, "
        "which attacks it over its noise. Or turn dropout and sampling off outside training (as in "
        f"training=self.training), and keep nothing from one call to the next.{further}",
    )


def _mixes_graphs(name: str) -> Finding:
    return Finding(
        "unsound-model",
        f"{name} gives a graph another output when other graphs are in its batch, so no attack on "
        "that graph alone can be trusted. Give `batch` to its pooling and normalising layers, and "
        "let a batch norm keep running statistics.",
    )


def _mixes_pairs(name: str) -> Finding:
    return Finding(
        "unsound-model",
        f"{name} gives a pair another output when other pairs are scored with it, so its scores "
        "depend on how it is asked. If it takes the scored pairs out of edge_index, do that only "
        "in training. Let a batch norm keep running statistics.",
    )


def _stateful(name: str, slip: str, further: str = "") -> Finding:
    return Finding(
        STATEFUL,
        f"{name} {slip}, so it keeps a graph or features from an earlier call or a file, or draws "
        "noise from a fixed seed, and does not see the whole attack. Remove the cache, and compute "
        f"all from what each call is given.{further}",
    )


def _ignores_relations(name: str, words: list[str], others: list[str]) -> Finding:
    listed = ",".join(words)
    narrowing = f", or keep the attack to the others: --relations '{','.join(others)}'"
    return Finding(
        IGNORES_RELATION,
        f"{name} gives the same scores when the edges of '{listed}' change, so it will look immune "
        "to attacks there. Have it read those that each call gives it, and not stored ones. If it "
        f"is meant to ignore them, give it the attribute ignores = '{listed}'"
        f"{narrowing if others else ', or choose other --relations'}.",
    )


def _ignores(model: Model, name: str, kind: str) -> Finding:
    remedy, what = "Lower its threshold, or choose another model.", kind.replace("-", " ")
    if isinstance(model, UserModel):
        remedy = (
            f"Have it read the {what} that each call gives it, and not stored ones. If it is meant "
            f"to ignore them, give it the attribute ignores = '{kind}'."
        )
    slip = f"gives the same output when the {what} change, so it will look immune to attacks"
    return Finding(f"ignores-{kind}", f"{name} {slip}. {remedy}")
