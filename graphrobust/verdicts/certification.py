"""From a hardened model to a record for each radius. A stage, a cell and Python all come here."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphrobust.compute.runtime import Runtime
from graphrobust.data.graph import Graph
from graphrobust.graphs.items import require_task
from graphrobust.graphs.threat_model import ThreatModel
from graphrobust.graphs.views import visible_nodes
from graphrobust.metrics.metric import METRICS, mlp_in
from graphrobust.models.hardening import is_certifiable, is_monotone, rising_class
from graphrobust.support.errors import InputError, NotApplicableError
from graphrobust.support.options import (
    CERTIFIED_FLIPS,
    CERTIFIED_THREAT,
    CONFIDENCE,
    RADIUS,
    SAMPLES,
)
from graphrobust.tasks import task_of
from graphrobust.verdicts import soundness
from graphrobust.verdicts.measurement import Scoring, evasion_task, examined, measured
from graphrobust.verdicts.record_keys import Doubt
from graphrobust.verdicts.records import Record

if TYPE_CHECKING:
    from graphrobust.defences.certificates import Certificate
    from graphrobust.training.checkpoint import TrainedModel

log = logging.getLogger(__name__)

_FLIPS = {"both": "flips", "add": "additions of edges", "remove": "removals of edges"}
_ANY_VALUES = "A new edge may carry any values."
_NO_VALUES = "It does not cover chosen edge features: all edges are shown with the typical ones."
_OF_MONOTONE = (
    "No added edge or node lowers a node's risk, so a flagged node stays flagged at any radius, "
    "whatever the new edges and nodes carry. It is exact, and holds under evasion. It does not "
    "cover removals, edited features, features that are computed from the edges, or the framing "
    "of honest nodes, which lowers precision."
)


@dataclass(frozen=True)
class Certification:
    """What to certify. `samples` and `confidence` matter only to smoothing."""

    radii: Sequence[int] = RADIUS.default
    samples: int = SAMPLES.default
    confidence: float = CONFIDENCE.default
    threat: str = "evasion"
    flips: str = "both"

    def __post_init__(self) -> None:
        valid = {
            "radii": sorted({RADIUS.check(each) for each in self.radii or RADIUS.default}),
            "samples": SAMPLES.check(self.samples),
            "confidence": CONFIDENCE.check(self.confidence),
            "threat": CERTIFIED_THREAT.check(self.threat),
            "flips": CERTIFIED_FLIPS.check(self.flips),
        }
        for name, value in valid.items():
            object.__setattr__(self, name, value)

    def of(
        self, trained: "TrainedModel", graph: Graph, scoring: Scoring, runtime: Runtime
    ) -> "Certified":
        from graphrobust.analysis.mlp_floor import mlp_score
        from graphrobust.defences.certificates import (
            decisions_and_radii,
            edgeless_score,
            poisoning_obstacle,
        )

        require_task("certify", ("node",), trained.info.task)
        require_certifiable(trained.info.model, trained.info.harden)
        if graph.perturbation:
            raise InputError(
                "A certificate is about every attack at once, and this graph is attacked already. "
                "Give the clean graph."
            )
        trained.require_match(graph)
        obstacle = poisoning_obstacle(trained, graph)
        if obstacle and self.threat == "poisoning":
            raise NotApplicableError(f"No certificate holds under poisoning here: {obstacle}.")
        if is_monotone(trained.info.model, trained.info.harden):
            scoring = self._of_the_rising_class(trained, graph, scoring)
        metric = trained.info.deciding(scoring.on(graph))
        doubts = self._examined(trained, graph, runtime)
        clean = measured(trained, graph, scoring, runtime, examines=False)
        if clean.score(metric.name) is None:
            raise InputError(f"The test nodes' classes leave {metric.name} undefined. Use another.")
        is_exact = trained.info.harden != "smooth"
        threats = ["evasion"] if obstacle else ["evasion", "poisoning"]
        edgeless = None
        if self.threat == "evasion":  # under poisoning, ignoring the edges in testing is no remedy
            edgeless = edgeless_score(trained, graph, metric, *runtime)
        mlp = mlp_score(graph, metric, clean.to_dict(), trained.info.seed, *runtime)
        common = clean | Record(
            record_kind="certificate",
            warnings=[*clean.warnings, *doubts],
            threat=self.threat,
            holds_for=threats,
            confidence=None if is_exact else self.confidence,
            samples=None if is_exact else self.samples,
            statement=self._statement(trained, graph, threats),
            metric=metric.name,
            edgeless_score=edgeless,
            edgeless_accuracy=edgeless if metric.name == "accuracy" else None,
            mlp_score=mlp,
            mlp_accuracy=mlp if metric.name == "accuracy" else None,
        )
        if self.flips != "both":
            common |= Record(threat_model={"flips": self.flips})
        certificate = self.certificate(trained, graph, runtime)
        test = task_of(graph).items("test")
        records = []
        for radius in self.radii:
            guarantee = certificate.at(radius).among(test)
            scores = {
                name: guarantee.least_score(replace(metric, name=name), test.labels)
                for name in METRICS
                if clean.score(name) is not None
            }
            records.append(_record(common, radius, scores))
        return Certified(records, graph, *decisions_and_radii(certificate, metric))

    def of_targets(
        self, trained: "TrainedModel", graph: Graph, scoring: Scoring, runtime: Runtime
    ) -> dict[str, Any]:
        """For an attacked graph's targets: the most flips after which each is surely right."""
        clean, metric = graph.clean, trained.info.deciding(scoring.on(graph))
        self._examined(trained, clean, runtime)
        certificate = self.certificate(trained, clean, runtime)
        targets = task_of(clean).items("test", graph.targets)
        radii = np.full(len(graph.targets), -1)
        for radius in range(graph.num_nodes):
            holds = certificate.at(radius).among(targets).stays_right(metric, targets.labels)
            if not holds.any():
                break
            radii[holds] = radius
        return {
            "statement": self._statement(trained, clean, ["evasion"]),
            "confidence": None if trained.info.harden == "vote" else self.confidence,
            "radii": [None if radius < 0 else radius for radius in radii.tolist()],
        }

    def certificate(self, trained: "TrainedModel", graph: Graph, runtime: Runtime) -> "Certificate":
        from graphrobust.compute.runtime import running_on
        from graphrobust.defences.certificates import certificate_of

        with running_on(*runtime, trained.info.seed) as device:
            return certificate_of(trained, graph, device, self.samples, self.confidence, self.flips)

    def _of_the_rising_class(
        self, trained: "TrainedModel", graph: Graph, scoring: Scoring
    ) -> Scoring:
        name = graph.class_names[rising_class(trained)]
        if self.flips != "add":
            raise InputError(
                "monotone is proved against additions only, and a removal can lower a node's "
                "risk. Add --flips add, or bound it from above with `audit`."
            )
        if scoring.on(graph).positive not in (None, rising_class(trained)):
            raise InputError(
                f"This model's risk is that of the class '{name}'. Give that as --positive, or "
                "train it with --set positive=CLASS."
            )
        if scoring.metric == "accuracy":
            log.warning(
                "Additions can frame any node, so little accuracy is certified. "
                "For what the model is built to keep, add --metric recall --positive %s.",
                name,
            )
        return replace(scoring, positive=name)

    def _examined(self, trained: "TrainedModel", graph: Graph, runtime: Runtime) -> list[Doubt]:
        """The proof takes the model inside for a function of the graph that it is shown."""
        from graphrobust.training.examination import RANDOM, STATEFUL

        threat_model = ThreatModel(flips=cast(Any, self.flips))
        task = evasion_task(graph, runtime, max(self.radii), threat_model=threat_model)
        doubts = examined(trained, task, ["edges"])
        for each in doubts:
            if each["code"] in (RANDOM, STATEFUL):
                raise NotApplicableError(f"No certificate holds. {each['message']}")
        return doubts

    def _statement(self, trained: "TrainedModel", graph: Graph, threats: list[str]) -> str:
        info = trained.info
        params = info.params
        if is_monotone(info.model, info.harden):
            return _OF_MONOTONE
        if info.harden == "vote":
            wrapped, sureness = f"voting over {params['parts']} parts", "It is exact."
        else:
            wrapped = f"smoothed with p_add {params['p_add']:g} and p_remove {params['p_remove']:g}"
            sureness = f"For each node it holds with confidence {self.confidence:g}."
        if graph.arcs and graph.arcs.value_names and self.flips != "remove":
            # All arcs of a pair are in one part. Smoothing shows every edge with the same values.
            is_covered = info.harden == "vote" or graph.arcs.features is None
            sureness = f"{_ANY_VALUES if is_covered else _NO_VALUES} {sureness}"
        sees_all = len(visible_nodes(graph, "test")) == graph.num_nodes
        where = "anywhere in the graph" if sees_all else "among the nodes that testing sees"
        return (
            f"The certificate is for the wrapped model, {info.model} {wrapped}, and not for plain "
            f"{info.model}. It covers each node against the radius in {_FLIPS[self.flips]} "
            f"{where}, under {' and '.join(threats)}, and no new node or changed feature. "
            f"{sureness}"
        )


def require_certifiable(model: str, harden: str | None) -> None:
    if not is_certifiable(model, harden):
        kind = "was only trained adversarially" if harden == "adversarial" else "is a plain model"
        raise InputError(
            f"{model} {kind}, which has no certificate. Train it with --harden vote or --harden "
            "smooth, which also wrap trained --weights, or bound it from above with `audit`. "
            "Against additions alone, --model monotone has one."
        )


def _record(common: Record, radius: int, scores: dict[str, Any]) -> Record:
    """A metric's own key has the certified score too, as an audit's has the worst one found."""
    score = scores[common.metric]
    floors = {
        "the same model without edges": common.edgeless_score,
        mlp_in(common.metric): common.mlp_score,
    }
    floor, name = max((value or 0, name) for name, value in floors.items())
    above_floor = score > floor
    warnings = list(common.warnings)
    if not above_floor:
        message = (
            f"At radius {radius} the certificate ({score:.1%}) is not above the floor: {name} "
            f"scores {floor:.1%}, which no flip can lower."
        )
        warnings.append(soundness.doubt("not-above-floor", message))
    bounds = scores | {f"certified_{name}": value for name, value in scores.items()}
    record = common | Record(radius=radius) | Record.from_dict(bounds)
    return record | Record(
        accuracy_drop=record.drop("accuracy"), above_floor=above_floor, warnings=warnings
    )


@dataclass(frozen=True)
class Certified:
    """What a certification found: a record for each radius, and each node's own radius.

    `predicted` and `seen_radii` are for the nodes that testing sees.
    """

    records: list[Record]
    graph: Graph
    predicted: np.ndarray
    seen_radii: np.ndarray

    @property
    def radii(self) -> np.ndarray:
        """For each of the graph's nodes. −1 is no certificate."""
        task = task_of(self.graph)
        radii = np.full(len(task.labels), -1)
        radii[task.shown("test")] = self.seen_radii
        return radii

    @property
    def summary(self) -> dict[str, Any]:
        """All radii in one value, for a cell's record."""
        first = self.records[0]
        shared = ("statement", "threat", "holds_for", "confidence", "samples", "metric")
        each = ("radius", "certified_accuracy", "above_floor")
        return {
            **first.only([*shared, "edgeless_score", "mlp_score"]).to_dict(),
            "certified": [
                {
                    **record.only(each).to_dict(),
                    "score": record.score(first.metric),
                    "scores": {name: record.certified_score(name) for name in METRICS},
                }
                for record in self.records
            ],
        }

    def write_radii(self, path: Path) -> None:
        """A row for each node that testing sees. A node without a certificate has no radius."""
        from graphrobust.analysis.predictions import write_items

        cells = (["" if radius < 0 else str(radius)] for radius in self.seen_radii)
        shown = task_of(self.graph).shown("test")
        write_items(path, self.graph, shown, self.predicted, ["radius"], cells)
