"""The worst case without adaptive attacks, beside the worst case with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from graphrobust.analysis.statistics import RAUC_BUDGET, rauc
from graphrobust.experiments.records import Row
from graphrobust.experiments.results import Place, Results, estimate_of, grouped
from graphrobust.reports.scores import about_means, about_models, usual_n
from graphrobust.reports.table import Figure, Rows, Table, with_best

Curves = dict[int, dict[float, float]]  # for each seed, the lowest score within each ratio

_NOTE = (
    "The lowest score (%) under any evasion attack up to that ratio. Transferred covers the "
    "attacks that do not know the model, and adaptive covers all."
)


@dataclass(frozen=True)
class _Side:
    """A column's attacks. It has a figure only at the `ratios` where its own kind was run."""

    name: str
    ratios: list[float]
    records: Sequence[Row]
    metric: str

    def curves(self, model: str) -> Curves:
        own = [record for record in self.records if record["model_name"] == model]
        by_seed = {seed: self._curve(r) for seed, r in grouped(own, itemgetter("seed")).items()}
        return {seed: curve for seed, curve in by_seed.items() if curve}

    def flags(self, model: str, most: float) -> list[str]:
        own = (r for r in self.records if r["model_name"] == model and r["ratio"] <= most)
        counted = (r for r in own if self.name == "adaptive" or "audit_suite" not in r)
        return [each["code"] for record in counted for each in record.get("warnings", ())]

    def _curve(self, records: Sequence[Row]) -> dict[float, float]:
        """It ends before an attack that has no result, since that one may have been the worst."""
        curve: dict[float, float] = {}
        for ratio in self.ratios:
            scores = [self._score(record) for record in records if record["ratio"] <= ratio]
            if None in scores or not scores:
                break
            curve.setdefault(0, min(records, key=itemgetter("ratio"))[f"clean_{self.metric}"])
            curve[ratio] = min(score for score in scores if score is not None)
        return curve

    def _score(self, record: Row) -> float | None:
        if self.name == "transferred" and "transfer_score" in record:
            return record["transfer_score"]
        return record.get(self.metric)


def aim_tables(results: Results) -> Iterator[Table]:
    evasions = [record for record in results.records if record["threat"] == "evasion"]
    for dataset, planned in grouped(evasions, itemgetter("dataset_name")).items():
        tried = {record["attack_name"] for record in planned if record["status"] == "ok"}
        records = [record for record in planned if record["attack_name"] in tried]
        aimed = [r for r in records if results.planned[Place.of(r)]["aim"] == "adaptive"]
        if not aimed:
            continue
        audits = {record["attack_name"] for record in aimed if "transfer_score" in record}
        aimed_only = {record["attack_name"] for record in aimed} - audits
        transfers = [record for record in records if record["attack_name"] not in aimed_only]
        sides = [_Side("adaptive", _ratios(aimed), records, results.metric)]
        if transfers:
            sides.insert(0, _Side("transferred", _ratios(transfers), transfers, results.metric))
        yield _table(results, dataset, sides)


def _ratios(records: Sequence[Row]) -> list[float]:
    return sorted({record["ratio"] for record in records})


def _table(results: Results, dataset: str, sides: Sequence[_Side]) -> Table:
    done = [record for record in sides[-1].records if record["status"] == "ok"]
    common = set.intersection(*(set(side.ratios) for side in sides))
    ends = [(side, max(common or side.ratios)) for side in sides]
    floors = {r["seed"]: r["mlp_score"] for r in done if r.get("mlp_score") is not None}
    floors |= results.group(dataset, None, 0, results.mlp or "").by_seed(results.metric)
    with_area = [side for side in sides if floors and side.ratios[-1] >= RAUC_BUDGET]
    n = usual_n(results)
    rows: Rows = []
    for model in dict.fromkeys(record["model_name"] for record in done):
        row: list[Figure | str] = [model]
        for side, ratio in ends:
            scores = [curve.get(ratio) for curve in side.curves(model).values()]
            row.append(Figure.of(estimate_of(scores), 100, 1, n, side.flags(model, ratio)))
        for side in with_area:
            curves = side.curves(model)
            areas = [rauc(curves[seed], floors[seed]) for seed in curves.keys() & floors.keys()]
            last = min(ratio for ratio in side.ratios if ratio >= RAUC_BUDGET)
            row.append(Figure.of(estimate_of(areas), 1, 3, n, side.flags(model, last)))
        rows.append(row)
    header = ["Model", *(f"{side.name} {ratio:g}" for side, ratio in ends)]
    header += [f"RAUC {side.name}" for side in with_area]
    note = " ".join([_NOTE, about_means(results), *about_models(done)])
    return Table(f"Transferred and adaptive attacks on {dataset}", note, header, with_best(rows))
