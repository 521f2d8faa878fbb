"""Which figures of a column are bold, and which differ from the reference model's."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from graphrobust.analysis.statistics import LEAST_SEEDS, Estimate, PairedTest, paired_tests
from graphrobust.experiments.results import Group, estimate_of
from graphrobust.reports.table import Figure


class Sample(NamedTuple):
    """A model's scores in one column, by seed. `absent` is what stands there if it has none."""

    by_seed: Mapping[int, float]
    flags: tuple[str, ...] = ()
    absent: str = "–"

    @staticmethod
    def of(group: Group, metric: str) -> "Sample":
        absent = group.records[0]["status"] if group.records and not group.done else "–"
        flags = dict.fromkeys(each["code"] for each in group.doubts)
        return Sample(group.by_seed(metric), tuple(flags), absent)

    @property
    def estimate(self) -> Estimate | None:
        return estimate_of(self.by_seed.values())


Samples = Mapping[str, Sample]  # by model


def usual_n(samples: Iterable[Sample]) -> int:
    counts = Counter(len(sample.by_seed) for sample in samples if sample.by_seed)
    return max(counts, key=lambda n: (counts[n], n), default=0)


def against(reference: str | None, samples: Samples) -> dict[str, PairedTest]:
    """Each other model's test against the reference. A flagged figure is never tested."""
    sound = {model: sample.by_seed for model, sample in samples.items() if not sample.flags}
    if reference is None or reference not in sound:
        return {}
    return paired_tests(sound.pop(reference), sound)


def leaders(samples: Samples) -> set[str]:
    """The best model, and those that a paired test cannot tell from it.

    Only sound figures that have all the column's seeds are ranked, so that no lead comes from an
    easier split. With too few seeds for a test there is no telling, and no leader.
    """
    seeds = max((set(sample.by_seed) for sample in samples.values()), key=len, default=set())
    measured = [sample for sample in samples.values() if sample.by_seed]
    ranked = {
        model: sample.by_seed
        for model, sample in samples.items()
        if not sample.flags and seeds <= sample.by_seed.keys()
    }
    if len(seeds) < LEAST_SEEDS or len(measured) < 2 or not ranked:
        return set()
    best = max(ranked, key=lambda model: statistics.fmean(ranked[model].values()))
    tests = paired_tests(ranked.pop(best), ranked)
    return {best, *(model for model, test in tests.items() if not test.significant)}


class Marked(NamedTuple):
    """A column to be. Its `samples` are the rows', and the reference's even if that has no row."""

    heading: str
    samples: Samples
    ranked: bool = True
    scale: float = 100
    digits: int = 1

    def cells(
        self, models: Sequence[str], reference: str | None, spread: str, n: int
    ) -> list[Figure | str]:
        tests = against(reference, self.samples)
        bold = leaders({model: self.samples[model] for model in models}) if self.ranked else ()
        cells: list[Figure | str] = []
        for model in models:
            sample = self.samples[model]
            figure = Figure.of(sample.estimate, spread, self.scale, self.digits, n)
            if isinstance(figure, Figure):
                marks = {"best": model in bold, "flags": sample.flags, "test": tests.get(model)}
                cells.append(figure._replace(**marks))  # type: ignore[arg-type]
            else:
                cells.append(sample.absent)
        return cells
