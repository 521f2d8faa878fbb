"""The tables of generalisation: shifted beside unshifted test nodes, and each by its homophily."""

from collections.abc import Iterator

from graphrobust.analysis.homophily import BANDS
from graphrobust.analysis.statistics import Estimate
from graphrobust.data.shift import is_shift
from graphrobust.data.splits import DRAWN_AS
from graphrobust.reports.captions import about_means, metric_title
from graphrobust.reports.detail_tables import setting
from graphrobust.reports.rich_text import Text, joined
from graphrobust.reports.score_tables import on_datasets, ranked_table
from graphrobust.reports.selection import CLEAN, Layout, ScoreColumn
from graphrobust.reports.table import Heading, Marked, ReportTable, Rows, Sample, Statistic, usual_n
from graphrobust.runner.results import Group
from graphrobust.verdicts.grid import estimate_of
from graphrobust.verdicts.records import Record

_ABOUT_SETS = (
    "Both test sets are scored after one training, without attack. The unshifted one is drawn like "
    "the training nodes."
)


def shift_tables(layout: Layout) -> Iterator[ReportTable]:
    results, metric = layout.results, layout.metric
    marked, sources = [], []
    recipes: dict[str, list[str]] = {}
    for dataset in layout.datasets:
        groups = {model: results.group(dataset, None, 0, model) for model in layout.compared}
        shifted = [r for group in groups.values() for r in group.done if r.unshifted_scores]
        if not shifted:
            continue
        name = layout.names(dataset)
        unshifted = {model: _unshifted(group, metric) for model, group in groups.items()}
        marked += [
            Marked(Heading.of(name, "", "unshifted"), unshifted),
            Marked(
                Heading.of(name, "", "shifted"),
                {m: Sample.of(g, metric) for m, g in groups.items()},
            ),
        ]
        sources.append(ScoreColumn(next(p for p in results.panels if p.dataset == dataset), CLEAN))
        settings = shifted[0].graph_params
        if is_shift(recipe := settings.get(DRAWN_AS) or settings.get("split", "")):
            recipes.setdefault(recipe, []).append(name)
    if marked:
        title = Text(
            f"{metric_title(metric, results.done)} (%)",
            on_datasets(layout, sources),
            " under a shift",
        )
        splits = [Text(f"The split is {k} for ", joined(", ", v), ".") for k, v in recipes.items()]
        yield ranked_table(layout, marked, title, [_ABOUT_SETS, *splits], sources, "shift")


def _unshifted(group: Group, metric: str) -> Sample:
    scores = {r.seed: (r.unshifted_scores or {}).get(metric) for r in group.done}
    by_seed = {seed: score for seed, score in scores.items() if score is not None}
    return Sample.of(group, metric)._replace(by_seed=by_seed)


def own_homophily_table(layout: Layout) -> ReportTable:
    groups = [g for g in layout.shown.groups.values() if any(map(_accuracies, g.done))]
    occurring = {band for group in groups for record in group.done for band in _accuracies(record)}
    bands = [band for band in BANDS if band in occurring]
    n = usual_n(Sample.of(group, "accuracy") for group in groups)
    rows: Rows = []
    for group in groups:
        found = list(map(_accuracies, group.done))
        means = [estimate_of(each.get(band) for each in found) for band in bands]
        labels = [*setting(layout, group.done[0]), layout.names(group.place.model)]
        rows.append([*labels, *(_marked(mean, group, layout.spread, n) for mean in means)])
    note = (
        "The test nodes by the share of their labelled neighbours in the clean graph that have "
        "their own label. A band includes its lower end, and 'none' has no such neighbour. "
        + about_means(n, layout.spread)
    )
    header = ["Dataset", "Attack", "Model", *bands]
    return ReportTable(
        "Accuracy (%) by a node's own homophily", note, header, rows, 3, "own-homophily"
    )


def _accuracies(record: Record) -> dict[str, float]:
    return {each["band"]: each["accuracy"] for each in record.accuracy_by_homophily}


def _marked(mean: Estimate | None, group: Group, spread: str, n: int) -> Statistic | str:
    """A doubt about a score holds for its parts too."""
    figure = Statistic.of(mean, spread, usual_n=n)
    flags = tuple(dict.fromkeys(each["code"] for each in group.doubts))
    return figure._replace(flags=flags) if isinstance(figure, Statistic) else figure
