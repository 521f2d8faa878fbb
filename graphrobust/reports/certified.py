"""`certify`, with what it gives back and draws."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphrobust.data.pyg import as_graph
from graphrobust.experiments.certification import (
    CONFIDENCE,
    RADII,
    SAMPLES,
    Certification,
    Certified,
)
from graphrobust.experiments.execution.steps import Runtime
from graphrobust.experiments.gates.limits import Limits
from graphrobust.experiments.measurement import Scoring, require_targets_for, warn_if_lopsided
from graphrobust.experiments.records import Row
from graphrobust.graphs.graph import Graph
from graphrobust.reports.captions import metric_title
from graphrobust.reports.outcomes import _Records
from graphrobust.reports.text import printable
from graphrobust.support.digest import digest
from graphrobust.support.exits import Status, exits_as_failures
from graphrobust.support.files import (
    DEFAULT_OUT,
    PathLike,
    portable,
    readable_name,
    require_writable,
)
from graphrobust.support.overwriting import guarding_files, reserve

if TYPE_CHECKING:
    from torch_geometric.data import Data

    from graphrobust.training.checkpoint import TrainedModel


@exits_as_failures()
@guarding_files()
def certify(
    trained: "TrainedModel",
    graph: "Graph | Data",
    *,
    radius: Iterable[int] | int = RADII,
    threat: str = "evasion",
    flips: str = "both",
    samples: int = SAMPLES,
    confidence: float = CONFIDENCE,
    metric: str = "accuracy",
    positive: str | int | None = None,
    threshold: float | None = None,
    at_precision: float | None = None,
    min_accuracy: float | None = None,
    max_drop: float | None = None,
    radii: PathLike | None = None,
    plot: PathLike | None = None,
    out: PathLike = DEFAULT_OUT,
    device: str = "auto",
    threads: int | None = None,
) -> "CertifyResult":
    """Bound a voting or smoothed model's score from below, against every attack within a radius.

    Args:
        trained: The model, from `train` with `harden="vote"` or `harden="smooth"`.
        graph: The clean `Graph` or PyG `Data` that it was trained on.
        radius: Counts of flips. By default 0, 1, 2 and 5.
        threat: "poisoning" is refused unless the certificate holds under it. The default is
            "evasion".
        flips: The flips to certify against: "add", "remove" or the default "both".
        samples: For smoothing, the noisy graphs that bound each probability. By default 10,000.
        confidence: For smoothing, the level of each node's certificate. By default 0.999.
        metric: What the plot shows and the gates test. By default "accuracy".
        positive: The class for recall, precision and their kin, by name. By default none.
        threshold: The share of the votes from which a node counts as positive. By default it does
            if no class has more.
        at_precision: The precision, as a fraction, for `recall_at_precision`. By default none.
        min_accuracy: A gate: the least certified score, as a fraction. By default none.
        max_drop: A gate: the most that it may be below the clean score. By default none.
        radii: A CSV file for each node's prediction and radius. By default none is written.
        plot: A .png, .pdf or .svg file for the curve. By default one in `out`.
        out: The folder for that plot. By default "graphrobust-out".
        device: "cpu", "cuda" or the default "auto".
        threads: The number of CPU threads. By default all cores.

    Example:
        >>> graph = graphrobust.generate(nodes=100, features=16)
        >>> trained = graphrobust.train(graph, "gcn", harden="vote", params={"parts": 5})
        >>> result = graphrobust.certify(trained, graph, radius=[1, 3])
        >>> [(record["radius"], record["certified_accuracy"] > 0) for record in result]
        [(1, True), (3, False)]
    """
    from graphrobust.reports.plots import reserve_plot
    from graphrobust.training.checkpoint import as_trained

    require_targets_for(metric, has_targets=False)
    scoring = Scoring.of(metric, positive, threshold, at_precision)
    limits = Limits(scoring.metric, min_accuracy, max_drop)
    is_several = isinstance(radius, Iterable) and not isinstance(radius, str)
    listed: Any = radius if is_several else [radius]
    asked = Certification(list(listed), samples, confidence, threat, flips)
    info = as_trained(trained).info
    content = digest(trained.digest, vars(asked), vars(scoring))
    name = readable_name(["certificate", info.dataset, info.model], content)
    figure = Path(plot or Path(out) / f"{name}.png")
    reserve_plot(figure)
    if radii:
        require_writable(Path(radii).parent)
        reserve(figure, radii)
    certified = asked.of(trained, as_graph(graph), scoring, Runtime(device, threads))
    warn_if_lopsided(certified.records[0], scoring.metric)
    return CertifyResult.of(certified, limits, figure, Path(radii) if radii else None)


@dataclass(frozen=True)
class CertifyResult(_Records):
    """A model's certified scores. `list(result)` gives its records, and printing it a summary.

    It is true only if no gate was missed, so `assert result` gates a script.

    Attributes:
        records: A dict for each radius, with the keys that `graphrobust certify` prints.
        folder: The folder of the plot.
        exit_status: What the command would exit with: 0, or 1 for a missed gate.
        passed: Whether every record passed the gates. None without gates.
        radii: For each node, the most flips that cannot change its prediction, be it right or
            wrong. −1 stands for no certificate.

    Example:
        >>> graph = graphrobust.generate(nodes=100, features=16)
        >>> trained = graphrobust.train(graph, "gcn", harden="vote", params={"parts": 5})
        >>> result = graphrobust.certify(trained, graph, radius=3, min_accuracy=0.1)
        >>> result.passed, int(result.radii.max())
        (False, 2)
    """

    radii: np.ndarray = field(repr=False, compare=False)

    @staticmethod
    def of(
        certified: Certified, limits: Limits, plot: Path, radii_file: Path | None
    ) -> "CertifyResult":
        places = {"plot": portable(plot)} | ({"radii": portable(radii_file)} if radii_file else {})
        records = [limits.applied({**record, **places}) for record in certified.records]
        draw_certificate(records, plot)
        if radii_file:
            certified.write_radii(radii_file)
        passed = all(record["passed"] for record in records) if limits else None
        status = Status.GATE_MISSED if passed is False else Status.DONE
        return CertifyResult(records, plot.parent, int(status), passed, certified.radii)

    def __str__(self) -> str:
        first = self.records[0]
        metric = first["metric"]
        lines = [f"{first['model']} on {first['dataset']}: certified {metric}."]
        lines += [f"At radius {each['radius']}: {each[metric]:.1%}." for each in self]
        messages = dict.fromkeys(doubt["message"] for each in self for doubt in each["warnings"])
        lines += [f"Warning: {message}" for message in messages]
        lines += [f"Gate missed: {miss}." for each in self for miss in each.get("missed", ())]
        return "\n".join(map(printable, [*lines, first["statement"]]))


def draw_certificate(records: Sequence[Row], path: Path) -> None:
    from matplotlib.ticker import MaxNLocator

    from graphrobust.reports import plots

    first = records[0]
    radii = [record["radius"] for record in records]
    scores = [100 * record[first["metric"]] for record in records]
    sureness = f"confidence {first['confidence']:g}" if first["confidence"] else "exact"
    figures: list[plots.Figure] = []
    with plots.drawing(figures) as (axes,):
        # A radius's score holds for every smaller one too.
        plots.line(axes, "certified", radii, scores, **plots.style(0), drawstyle="steps-pre")
        for name, key, look in (
            ("mlp (floor)", "mlp_score", plots.FLOOR),
            ("no edges (floor)", "edgeless_score", plots.FLOOR | {"linestyle": ":"}),
        ):
            if first[key] is not None:
                plots.line(axes, name, [0, max(radii[-1], 1)], [100 * first[key]] * 2, **look)
        title = f"{first['model']} ({first['harden']}) on {first['dataset']}"
        axes.set_title(f"{title}\n{first['threat']}, {sureness}, for the wrapped model")
        axes.set(xlabel="Radius in flips", ylabel=f"{metric_title(first['metric'], records)} (%)")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    plots.save(figures[0], path)
