"""From targeted audits: how few flips turn a target, by its degree."""

import re
from collections.abc import Iterator, Sequence
from operator import itemgetter

from graphrobust.experiments.records import Row
from graphrobust.experiments.results import estimate_of, grouped
from graphrobust.reports import captions
from graphrobust.reports.layout import Layout
from graphrobust.reports.marks import Sample, usual_n
from graphrobust.reports.table import Figure, Heading, Rows, Table
from graphrobust.reports.wording import Text, extent

_ABOUT = (
    "Of the targets that were right without the attack, counted over all seeds. The flips are the "
    "fewest that the audit found, so fewer may do. The median has its range over the seeds, and "
    "reads held where more than half were not turned."
)


def fewest_tables(layout: Layout) -> Iterator[Table]:
    names = layout.names
    for panel in layout.shown.panels:
        audited = [record for record in panel.done if record.get("flips_by_degree")]
        if not audited:
            continue
        # Each budget's record has the figures of them all.
        groups = [layout.results.group(*panel.place(panel.budgets[-1], m)) for m in layout.models]
        n = usual_n(Sample(group.by_seed("seed")) for group in groups)
        rows: Rows = []
        for group in groups:
            bands = (band for record in group.done for band in record.get("flips_by_degree", ()))
            flags = Sample.of(group, "seed").flags
            by_degree = grouped(bands, itemgetter("degree"))
            for degree in sorted(by_degree, key=_least_degree):
                cells = _cells(by_degree[degree], layout.spread, n, flags)
                rows.append([names(group.place.model), degree, *cells])
        most = max(each["budget"] for record in audited for each in record["fewest_flips"])
        about = captions.caption(
            captions.about_means(n, layout.spread),
            _ABOUT,
            f"No target was tried with more than {most} flips.",
            *captions.about_attacks([panel], names),
            *captions.about_models(audited, names),
        )
        title = Text("The fewest flips that turn a target on ", names(panel.dataset))
        header = ["Model", "Degree", "Targets", "Turned (%)"]
        header += [Heading.of("", "Flips", which) for which in ("least", "median")]
        yield Table(title, about, header, rows, 2, "fewest-flips")


def _least_degree(band: str) -> int:
    return int(re.findall(r"\d+", band)[0])


def _cells(bands: Sequence[Row], spread: str, n: int, flags: tuple[str, ...]) -> list[Figure | str]:
    """Of one degree band, which each seed has once or not at all."""
    turned = Figure.of(estimate_of(b["turned"] / b["targets"] for b in bands), spread, usual_n=n)
    assert isinstance(turned, Figure)
    least = min((band["least"] for band in bands if band["turned"]), default="–")
    medians = [band["median"] for band in bands]
    median = [extent(filter(None, medians)), "held" if None in medians else ""]
    targets = sum(band["targets"] for band in bands)
    return [
        str(targets),
        turned._replace(flags=flags),
        str(least),
        " or ".join(filter(None, median)),
    ]
