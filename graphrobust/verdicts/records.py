"""The record: one experiment as a typed value, and what a graph and a training put into it."""

import statistics
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from graphrobust.analysis.noticeability import noticeability
from graphrobust.attacks.allowed_changes import edge_count
from graphrobust.attacks.label_rules import LabelRules
from graphrobust.attacks.relations import RelationRules
from graphrobust.attacks.unspent_budget import left_unspent
from graphrobust.graphs.threat_model import (
    LISTED,
    RESISTANCE,
    SUCCESS_RATE,
    TARGET_ACCURACY,
    budget_label,
)
from graphrobust.metrics.metric import OF_THE_RANKING
from graphrobust.support.errors import DEBUG_HINT, WorkError
from graphrobust.support.option_names import respelt
from graphrobust.training.info import settings_digest
from graphrobust.verdicts.record_keys import (
    KEYS,
    RECORD_VERSION,
    AttackKeys,
    AuditKeys,
    CellKeys,
    CertificateKeys,
    CommonKeys,
    EvaluationKeys,
    ExportKeys,
    GraphKeys,
    InspectionKeys,
    RemedyKeys,
    ScoreKeys,
    TrainingKeys,
    keys_of,
)

if TYPE_CHECKING:
    from graphrobust.data.graph import Graph
    from graphrobust.training.checkpoint import TrainedModel, TrainingInfo

ATTACK_KEYS = frozenset(each.name for each in keys_of(AttackKeys))
EVALUATION_KEYS = frozenset(
    each.name for each in keys_of(ScoreKeys, EvaluationKeys, AuditKeys, CertificateKeys, RemedyKeys)
) | {"record_kind", "attack_name", "cell"}


class Record(
    CommonKeys,
    GraphKeys,
    AttackKeys,
    TrainingKeys,
    ScoreKeys,
    EvaluationKeys,
    AuditKeys,
    CertificateKeys,
    RemedyKeys,
    CellKeys,
    ExportKeys,
    InspectionKeys,
):
    """What a stage prints, a cell stores and a Python call returns, while it is in the program.

    Its attributes are declared in `record_keys`. `a | b` has the keys of both, and b's values.
    Keys that a user added have no attribute, and travel along until `to_dict`.
    """

    @staticmethod
    def from_dict(values: Mapping[str, Any]) -> "Record":
        """From values that the program made. `record_upgrade` checks those from outside."""
        record = Record()
        record._values.update(values)
        return record

    def to_dict(self) -> dict[str, Any]:
        return dict(self._values)

    def __or__(self, other: "Record") -> "Record":
        return Record.from_dict(self._values | other._values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Record) and self._values == other._values

    def __repr__(self) -> str:
        return f"Record({self._values})"

    def has(self, key: str) -> bool:
        return key in self._values

    def value(self, key: str) -> Any:
        """Of a declared key whose name is only known as the program runs."""
        if key.endswith(RESISTANCE):  # which reports rank by, and no record stores
            rate = self.value(key.replace(RESISTANCE, SUCCESS_RATE))
            return None if rate is None else 1 - rate
        return KEYS[key].__get__(self, Record)

    def only(self, keys: Iterable[str]) -> "Record":
        return Record.from_dict({key: self._values[key] for key in keys if key in self._values})

    def without(self, keys: Collection[str]) -> "Record":
        return Record.from_dict(without(self._values, keys))

    def without_results(self) -> "Record":
        """For a stage that changes the graph or the model, so that no stale score travels on."""
        return self.without(EVALUATION_KEYS)

    def without_attack(self) -> "Record":
        return self.without(ATTACK_KEYS)

    def respelt(self, spelling: Callable[[str], str] = respelt) -> "Record":
        """With the options in its messages named as the caller would write them."""
        is_ours = self.reason and not self.reason.endswith(DEBUG_HINT)
        spelt = Record(
            reason=spelling(str(self.reason)) if is_ours else self.reason,
            warnings=[{**each, "message": spelling(each["message"])} for each in self.warnings],
            missed=list(map(spelling, self.missed)),
            left_out=list(map(spelling, self.left_out)),
        )
        return self | spelt.only(self._values)

    @property
    def is_ok(self) -> bool:
        return self.status == "ok"

    @property
    def is_audit(self) -> bool:
        return self.record_kind == "audit"

    @property
    def strength(self) -> str:
        """Its attack's budget in words."""
        return budget_label(self.ratio, self.flips_per_target, self.label_budget)

    def score(self, metric: str) -> float | None:
        return self.value(metric)

    def clean_score(self, metric: str) -> float | None:
        return self.value(f"clean_{metric}")

    def certified_score(self, metric: str) -> float | None:
        return self.value(f"certified_{metric}")

    def measured(self, metric: str) -> float:
        """A score that has to be there. One that is not must never count as a number."""
        if (score := self.score(metric)) is None:
            raise WorkError(f"The record of {self.model} on {self.dataset} has no {metric}.")
        return score

    def lasting(self, metric: str) -> float:
        """The score that gates test. A random model's lucky draw does not raise it."""
        score = self.measured(metric)
        return min(score, statistics.fmean(self.draw_scores.get(metric, [score])))

    def with_draws_in(self, metric: str) -> "Record":
        if not (scores := self.draw_scores.get(metric)):
            return self
        return self | Record(
            draw_mean=statistics.fmean(scores), draw_spread=statistics.stdev(scores)
        )

    def drop(self, metric: str) -> float:
        """What the attack cost, in a metric that was measured with it and without."""
        return self.measured(f"clean_{metric}") - self.measured(metric)


SOUND = Record(record_version=RECORD_VERSION, status="ok", reason=None)


def threshold_of(record: Record, metric: str) -> float | None:
    """The threshold that this score was cut at, if any."""
    is_cut = metric in ("recall", "precision", "f1", TARGET_ACCURACY) or (
        record.decided_by == "threshold" and metric not in OF_THE_RANKING
    )
    return record.threshold if is_cut else None


def is_floor(record: Record, metric: str) -> bool:
    """Whether it is of an MLP that had a fair chance in this metric.

    One that a spec lists has its user's settings and threshold, which may flag no rare node at all.
    """
    if record.floor_of is not None:
        return record.floor_of == metric
    needs_no_weights = metric in ("accuracy", *OF_THE_RANKING) and not threshold_of(record, metric)
    return record.model == "mlp" and needs_no_weights


def without(values: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    """For the plain mappings within a record, such as its settings."""
    return {key: value for key, value in values.items() if key not in keys}


def graph_fields(graph: "Graph", tested: "TrainedModel | None" = None) -> Record:
    """The keys of `generate` and, for an attacked graph, those of `attack`."""
    injected = graph.perturbation.injected if graph.perturbation else 0
    flips = len(graph.perturbation.flips) if graph.perturbation else 0
    added = int(graph.added.sum()) if flips else 0
    removed = flips - added
    single_arcs = graph.perturbation and graph.perturbation.single_arcs
    edges = (
        graph.clean.num_edges
        if single_arcs or graph.separate or graph.schema
        else graph.num_edges - added + removed
    )
    fields = Record(
        record_kind="graph",
        dataset=graph.origin.dataset,
        task=graph.task,
        split_seed=graph.origin.seed,
        nodes=graph.num_nodes - injected,
        edges=edges,
        features=graph.num_features,
        classes=graph.num_classes,
        inductive=graph.split.inductive,
        graph_params=graph.origin.settings,
        default_graph=graph.origin.default_graph,
    )
    if graph.task == "graph":
        fields |= Record(graphs=len(graph.y))
    if (arcs := graph.clean.arcs if graph.schema else None) and arcs.schema:
        names, edges = arcs.schema.metadata[0], len(arcs.edges)
        sizes = {name: len(arcs.nodes_of(number)) for number, name in enumerate(names)}
        fields |= Record(
            edges=edges,
            node_types=sizes,
            labelled_type=names[arcs.schema.labelled],
            relation_edges=arcs.relation_sizes,
        )
    if not graph.perturbation:
        return fields
    attack = graph.perturbation.attack
    named = attack.aimed_at or attack.victim
    aimed_elsewhere = (
        named and tested and named not in (tested.digest, settings_digest(tested.info))
    )
    flippable = edge_count(graph.clean, True) if single_arcs or graph.schema else edges
    fields |= Record(
        record_kind="attack",
        method=attack.method,
        threat=attack.threat,
        ratio=attack.ratio if attack.threat_model.flips_per_target is None else None,
        actual_ratio=flips / flippable if flippable else None,
        budget=attack.budget,
        added=added,
        removed=removed,
        injected=injected,
        single_arcs=bool(single_arcs),
        simple_view=attack.simple_view,
        unspent=bool(left_unspent(graph)),
        attack_seed=attack.seed,
        attack_params=attack.params,
        backend=attack.backend,
        aim="transfer" if aimed_elsewhere else attack.aim,
        aimed_at=None if aimed_elsewhere else named,
        victim=attack.victim,
        knows_test_labels=attack.knows_test_labels,
        levelled_off=attack.levelled_off,
        exact=attack.exact and not aimed_elsewhere,
        attack_seconds=attack.seconds,
        model_calls=attack.model_calls,
        noticeability=noticeability(graph, exact=False),
    )
    if graph.schema and (attack.budget or flips):
        fields |= Record(flips_by_relation=_flips_by_relation(graph))
    return fields | _threat_fields(graph)


def _flips_by_relation(graph: "Graph") -> dict[str, dict[str, int]]:
    assert graph.perturbation and graph.schema
    relations = graph.perturbation.rows[:, 2]
    return {
        graph.schema.relation_name(each): {
            "added": int(graph.added[relations == each].sum()),
            "removed": int((~graph.added[relations == each]).sum()),
        }
        for each in RelationRules(graph.threat_model, graph).changeable
    }


def _threat_fields(graph: "Graph") -> Record:
    """None at all for an attack that may flip any pair."""
    threat_model = graph.threat_model
    if not (graph.perturbation and threat_model.words):
        return Record()
    words = threat_model.words
    if graph.directed and (threat_model.controlled or threat_model.new_nodes):
        # The default too, since it decides so much.
        words["controlled_direction"] = threat_model.controlled_direction
    fields = Record(threat_model=words)
    if threat_model.targets:
        fields |= Record(targets=len(threat_model.targets))
    if threat_model.targets or threat_model.flips_per_target is not None:
        fields |= Record(flips_per_target=threat_model.flips_per_target)
    if threat_model.feature_budget:
        fields |= Record(edits=graph.perturbation.edits.count)
    if (changes := graph.perturbation.label_changes) is not None:
        fields |= Record(
            label_budget=threat_model.label_budget,
            labels_allowed=LabelRules(threat_model, graph).budget,
            labels_changed=len(changes),
        )
    if graph.trigger:
        fields |= Record(backdoor=True, target_class=graph.class_names[graph.trigger.label])
    return fields


def _with_nodes_as_a_word(words: Mapping[str, Any]) -> dict[str, Any]:
    return (
        {**words, "controlled": LISTED} if isinstance(words.get("controlled"), list) else {**words}
    )


def training_fields(info: "TrainingInfo") -> Record:
    """The keys of `train`."""
    fields = Record(
        record_kind="training",
        model=info.model,
        train_seed=info.seed,
        params=info.params,
        tuning=info.tuning,
        epochs_run=info.epochs_run,
        val_accuracy=info.val_accuracy,
        train_seconds=info.seconds,
        procedure=info.procedure,
        graph_input=info.graph_input,
        train_path=info.path,
        kept_ignored=list(info.kept_ignored),
        harden=info.harden,
        trained_against=info.trained_against and _with_nodes_as_a_word(info.trained_against),
    )
    return fields | Record(flattened=info.flattened) if info.schema else fields
