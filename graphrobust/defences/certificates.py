"""From a hardened model and a graph to each node's certificate."""

from itertools import count

import numpy as np
import torch

from graphrobust.defences.ensemble import Ensemble, Whole
from graphrobust.defences.smoothing import FIRST_CERTIFYING_VERSION, Smoothed
from graphrobust.defences.smoothing_bounds import SmoothCertificate
from graphrobust.defences.voting import VoteCertificate
from graphrobust.graphs.graph import Graph
from graphrobust.graphs.views import view
from graphrobust.metrics.metric import Metric
from graphrobust.models.hardening import OWN_PART, TRAIN_ON
from graphrobust.support.errors import WorkError
from graphrobust.support.progress import track
from graphrobust.training.checkpoint import TrainedModel
from graphrobust.training.restoring import restore_model

Certificate = VoteCertificate | SmoothCertificate

_BATCH = 250  # versions between two steps of the progress bar


def certificate_of(
    trained: TrainedModel,
    graph: Graph,
    device: torch.device,
    samples: int,
    confidence: float,
    flips: str = "both",
) -> Certificate:
    """For the nodes that testing sees. Only smoothing needs the last three."""
    model = restore_model(trained, device)
    assert isinstance(model, Ensemble)
    whole = model.prepare_view(view(graph, "test"), device)
    votes = _counted(model, whole, model.versions)
    if not isinstance(model, Smoothed):
        return VoteCertificate(votes)
    fresh = range(FIRST_CERTIFYING_VERSION, FIRST_CERTIFYING_VERSION + samples)
    counts = np.zeros_like(votes)
    with track(f"Certifying {trained.info.model}", samples) as advance:
        for start in range(0, samples, _BATCH):
            batch = fresh[start : start + _BATCH]
            counts += _counted(model, whole, batch)
            advance(len(batch))
    return SmoothCertificate(votes.argmax(axis=1), counts, model.noise, confidence, flips)


def decisions_and_radii(certificate: Certificate, metric: Metric) -> tuple[np.ndarray, np.ndarray]:
    """Each node's class, and the most flips that cannot change it. −1 is no certificate."""
    if metric.threshold is None:
        return certificate.predicted, certificate.radii
    votes = certificate.votes.astype(np.float32)
    decided = metric.decisions(votes / votes.sum(axis=1, keepdims=True))
    radii = np.full(len(decided), -1)
    for radius in count():
        holds = certificate.at(radius).stays_right(metric, decided)
        if not holds.any():
            break
        radii[holds] = radius
    return decided, radii


def _counted(model: Ensemble, whole: Whole, versions: range) -> np.ndarray:
    votes = model.votes(whole, versions).cpu().numpy()
    if not np.isfinite(votes).all():
        raise WorkError(
            "The model gives values that are not finite on some versions of this graph, so it "
            "has no certificate. Check how it treats a node without edges."
        )
    return votes.astype(np.int64)


def poisoning_obstacle(trained: TrainedModel, graph: Graph) -> str | None:
    """Why one flip before training could change more than one vote, if it could."""
    info = trained.info
    if info.params.get(TRAIN_ON) != OWN_PART or info.imported:
        return (
            "every vote depends on all the training edges. "
            f"Train with --harden vote --set {TRAIN_ON}={OWN_PART}"
        )
    if info.tuning:
        return "its settings were tuned on all the edges. Train again with --set for --tune"
    if graph.split.inductive:
        return "one flip can change which nodes testing sees. Use a transductive split"
    return None
