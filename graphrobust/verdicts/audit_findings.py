"""An audit's outcome: the worst case at each budget, and the signs that it is too good to trust."""

import statistics
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from graphrobust.analysis.statistics import rauc
from graphrobust.attacks import ATTACKS
from graphrobust.attacks.run import CUT_SHORT
from graphrobust.attacks.unspent_budget import FEWEST
from graphrobust.graphs.threat_model import budget_label
from graphrobust.metrics.metric import OF_ONE_CLASS
from graphrobust.models.hardening import CERTIFIABLE
from graphrobust.support.errors import InputError, NotApplicableError, WorkError
from graphrobust.verdicts import soundness
from graphrobust.verdicts.audit_end import MARGIN, Descent
from graphrobust.verdicts.audit_suite import SUITE_NUMBER, Suite
from graphrobust.verdicts.gates import Limits
from graphrobust.verdicts.grid import Budget, grouped
from graphrobust.verdicts.record_keys import ANY_DEGREE, Doubt, Json, ScoreKeys, keys_of
from graphrobust.verdicts.records import Record, without

ROUNDS = "rounds"  # among the search's `params`: its best scores after each round of the doubling

_AVERAGED = (*(key.name for key in keys_of(ScoreKeys)), "val_accuracy")
_OF_THE_THREAT = ("ratio", "flips_per_target", "threat_model")


class Findings:
    """What an audit's records come to: the model's clean cell, the MLP's, and then the attacks'.

    `left_out` names the members that did not apply. If the audit `is_cut`
    short, the time limit has left some records missing, or with an attack's best so far.

    A random model's graphs are compared by their means over draws. Only a worst case has the
    scores of the call as it ships.
    """

    def __init__(
        self,
        records: Sequence[Record],
        suite: Suite,
        metric: str,
        left_out: Sequence[str] = (),
        is_cut: bool = False,
    ) -> None:
        self.threat = suite.threat
        by_graph = _over_fits(records) if self.threat == "poisoning" else records
        self._as_shipped = {record.cell: record.only(record.draw_scores) for record in by_graph}
        self.clean, self._floor, *attacked = map(_over_draws, by_graph)
        self._attacked = attacked
        self._is_cut = is_cut
        self.budgets = sorted(set(map(size_of, attacked)), key=attrgetter("order"))
        self.done = [_as_it_ran(record) for record in attacked if record.is_ok]
        self._suite = suite
        self._left_out = list(left_out)
        self._planned = {size_of(record): record for record in attacked}
        self._skipped = [record for record in attacked if record.status == "skipped"]
        # Each target's worst attack is put together from the members', so it is no evidence.
        self._members = [record for record in self.done if record.method != FEWEST]
        self._adaptive = [record for record in self._members if record.aim == "adaptive"]
        self._transferred = [record for record in self._members if record.aim != "adaptive"]
        if self.clean.status == "skipped":
            raise NotApplicableError(self.clean.reason)
        if failed := [record for record in records if record.status == "failed"]:
            raise WorkError(f"The audit is incomplete: {failed[0].reason}")
        if not self.done:
            raise NotApplicableError(self._skipped[0].reason)
        self.threat_model = self.done[0].threat_model
        self.has_targets = "target_nodes" in self.threat_model
        self._metrics = Limits(metric).metrics_for(self.done[0])
        self.metric = self._metrics[0]
        # Only an attacked graph names the targets.
        self._unattacked = f"clean_{self.metric}" if self.has_targets else self.metric
        clean_score = (self.done[0] if self.has_targets else self.clean).score(self._unattacked)
        if clean_score is None:
            raise InputError(f"The test nodes' labels leave {metric} undefined. Choose another.")
        self.clean_score = clean_score

    @property
    def floor(self) -> float | None:
        """The MLP's score, without any attack."""
        return self._floor.score(self._unattacked)

    @property
    def edgeless(self) -> float | None:
        """The model's own score without any edge."""
        return self._edgeless_scores.get(self.metric)

    @cached_property
    def worst_cases(self) -> list[Record]:
        """For each budget, the record of the strongest attack within it."""
        shared = _target_fields(self.done) | Record(
            record_kind="audit",
            threat=self.threat,
            audit_suite=SUITE_NUMBER,
            effort=self._suite.effort,
            metric=self.metric,
            mlp_accuracy=self._floor.score("clean_accuracy" if self.has_targets else "accuracy"),
            mlp_score=self.floor,
            edgeless_accuracy=self._edgeless_scores.get("accuracy"),
            edgeless_scores=self._edgeless_scores or None,
            edgeless_score=self.edgeless,
            rauc=self._area(self.done),
            rauc_transfer=self._area(self._transferred),
            warnings=self._doubts(),
            left_out=self._left_out,
            model_calls=self._model_calls,
            cut_short=self._is_cut,
        )
        return [self._with_its_end(self._worst_within(b) | shared, b) for b in self.budgets]

    @property
    def outdone(self) -> list[Budget]:
        """Where a surrogate's attack has beaten a search that has not gone on from it."""
        return [
            budget
            for budget in self.budgets
            if (search := self._search_at(budget))
            and len(search.attack_params[ROUNDS]) == self._suite.first_rounds
            and any(
                record.measured(self.metric) < search.measured(self.metric) - soundness.NOISE
                for record in self._transferred
                if size_of(record) == budget and _is_on_a_surrogate(record)
            )
        ]

    def lowest(self, records: Sequence[Record]) -> dict[float, float]:
        """The curve of these attacks from the clean score on, at the budgets that are numbers."""
        by_amount = grouped(records, lambda record: size_of(record).amount)
        amounts = sorted(amount for amount in by_amount if amount is not None)
        scores = {
            amount: min(r.measured(self.metric) for r in by_amount[amount]) for amount in amounts
        }
        return {0: self.clean_score, **scores}

    @property
    def _edgeless_scores(self) -> dict[str, float | None]:
        return self.done[0].edgeless_scores or {}

    @property
    def _model_calls(self) -> int:
        """The fewest flips count every attack's calls, also at budgets that have no record."""
        fewest = [record for record in self.done if record.method == FEWEST]
        return sum(record.model_calls or 0 for record in fewest[:1] or self._members)

    def _worst_within(self, budget: Budget) -> Record:
        within = [record for record in self.done if size_of(record).within(budget)]
        # Of equals the last is named, which for targets is the graph with the fewest flips.
        candidates = within[::-1]
        if not self.has_targets:
            candidates = candidates if self.clean.task == "graph" else within
            candidates = [*candidates, self.clean | Record(accuracy_drop=0.0, damage=None)]
        worst = min(candidates, key=lambda record: [*map(record.measured, self._metrics)])
        here = [record for record in self._members if size_of(record) == budget]
        transfers = [
            r.measured(self.metric) for r in self._transferred if size_of(r).within(budget)
        ]
        found = Record(
            attack_ratio=worst.ratio,
            worst_attack=worst.attack_name,
            transfer_score=min([self.clean_score, *transfers]),
            unspent=self._is_unspent(budget),
            reached=self._is_reachable and any(record.reached for record in here),
        )
        asked = here[0] if here else self._planned[budget]
        # A gate tests each of these, and the attack that is worst in one may spare the other.
        lowest = {name: min(each.measured(name) for each in candidates) for name in self._metrics}
        worst = worst.without(["audit_round"]) | Record.from_dict(lowest)
        return worst | asked.only(_OF_THE_THREAT) | found

    def _with_its_end(self, worst: Record, budget: Budget) -> Record:
        """With what the doublings say of further ones, and with the scores as the model ships."""
        rounds, suite = self._rounds_at(budget), self._suite
        end = Record(levelled_off=None, exact=False)
        if self._is_unfinished(budget):
            doubts = [*worst.warnings, soundness.CUT_SHORT]
            end = Record(levelled_off=False, exact=False, warnings=doubts)
        elif rounds:
            search = self._search_at(budget)
            is_final = soundness.is_immune(search or worst) or bool(
                search
                and search.levelled_off
                and search.measured(self.metric) <= worst.measured(self.metric)
            )
            descents = {name: self._descent(name, rounds, worst) for name in rounds[-1]}
            times, at_cap = suite.times_quick(len(rounds)), len(rounds) >= suite.most_rounds
            end = Record(
                levelled_off=is_final or descents[self.metric].has_levelled_off(times, self._items),
                doubling_gain=0.0 if is_final else descents[self.metric].gains[0],
                doublings=[
                    {"passes": suite.passes_by(number), **scores}
                    for number, scores in enumerate(rounds, 1)
                ],
                within_reach={
                    name: 0.0 if is_final else each.within_reach(times, at_cap)
                    for name, each in descents.items()
                },
                at_cap=at_cap or is_final,
                exact=bool(search and search.exact and not soundness.against_the_figure(worst)),
            )
        if not worst.draw_scores:
            return worst | end
        end |= Record(exact=False)
        shipped = self._as_shipped[worst.cell].to_dict()
        for name in self._metrics[1:]:
            shipped[name] = min(shipped[name], worst.measured(name))
        return (worst | end | Record.from_dict(shipped)).with_draws_in(self.metric)

    @property
    def _items(self) -> int:
        """Those that count for the metric and were right. Poisoning has no such count."""
        record = self.done[0]
        if not record.damage:
            return 0
        if self.metric in OF_ONE_CLASS:
            return sum(
                c["right"] for c in record.damage["by_class"] if c["class"] == record.positive
            )
        return record.damage["right"]

    def _descent(self, name: str, rounds: Sequence[dict[str, float]], worst: Record) -> Descent:
        scores = [each[name] for each in rounds]
        if name == MARGIN:
            return Descent(1.0, scores, scores[-1])
        return Descent(worst.measured(f"clean_{name}"), scores, worst.measured(name))

    def _search_at(self, budget: Budget) -> Record | None:
        """The evasion suite's, which makes its rounds itself."""
        here = (record for record in self._adaptive if size_of(record) == budget)
        return next((record for record in here if _is_doubled(record)), None)

    def _rounds_at(self, budget: Budget) -> list[dict[str, float]]:
        """The lowest scores after each whole round.

        They do not depend on how far the doubling has gone since, here or at a smaller budget.
        """
        first = self._suite.first_rounds
        if search := self._search_at(budget):
            own = search.attack_params[ROUNDS]
            own = own + own[-1:] * (first - len(own))  # one that is exact has stopped early
        else:
            here = [record for record in self._attacked if size_of(record) == budget]
            last = max(record.audit_round for record in here) if self.threat == "poisoning" else 0
            late = [record.audit_round for record in here if _is_left(record)]
            own = [{}] * min([last + 1, *late]) if last else []
        others = [
            record
            for record in self._members
            if not _is_doubled(record)
            and size_of(record).within(budget)
            and (size_of(record) == budget or record.audit_round < first)
        ]
        rounds = []
        for number, scores in enumerate(own):
            found = dict(scores)
            for name in self._metrics:
                known = (r.measured(name) for r in others if r.audit_round <= number)
                found[name] = min([*known, scores.get(name, 1.0)])
            rounds.append(found)
        return rounds

    def _is_unfinished(self, budget: Budget) -> bool:
        """Whether the time limit has stopped an attack that the effort asks for.

        Under evasion the attacks on the model itself are evidence enough without the surrogates'.
        """
        search, first = self._search_at(budget), self._suite.first_rounds
        if search and search.levelled_off:
            return False
        if search and len(search.attack_params[ROUNDS]) < first:
            return True
        return any(
            _is_left(record) and record.audit_round < first
            for record in self._attacked
            if size_of(record) == budget
            and not _is_doubled(record)
            and not (self.threat == "evasion" and _is_on_a_surrogate(record))
        )

    @property
    def _is_reachable(self) -> bool:
        codes = {each["code"] for record in self._members for each in record.warnings}
        return codes.isdisjoint(soundness.UNREACHABLE)

    def _is_unspent(self, budget: Budget) -> bool:
        """Random flips that use up the budget say nothing for an adaptive attack that did not."""
        here = [record for record in self._members if size_of(record) == budget]
        adaptive = [record for record in here if record.aim == "adaptive"]
        return not self._is_unfinished(budget) and all(
            record.unspent for record in adaptive or here
        )

    def _area(self, records: Sequence[Record]) -> float | None:
        """An MLP is the floor only for flips, and the area is over ratios."""
        has_floor = self.floor is not None and "feature_budget" not in self.threat_model
        if self.has_targets or self._is_cut or not has_floor or not self.budgets[0].ratio:
            return None
        return rauc(self.lowest(records), self.floor or 0)

    def _doubts(self) -> list[Doubt]:
        # A member's obstacles are the audit's only if no other member got past them.
        reached = any(record.reached for record in self._adaptive)
        passing = ["budget-unspent", *(["no-gradient", "wrong-gradients"] if reached else [])]
        # A wrapper hides the order of the edges, so its draws may not reach the noise inside.
        if self.clean.draw_scores and self.clean.harden not in CERTIFIABLE:
            passing.append(soundness.RANDOM)  # it was attacked and scored over its noise
        stored = [each for record in (self.clean, *self._members) for each in record.warnings]
        doubts = [each for each in stored if each["code"] not in passing]
        is_explained = any(each["code"] in soundness.OBSTACLES for each in doubts)
        finished = [budget for budget in self.budgets if not self._is_unfinished(budget)]
        is_unreached = self.threat == "poisoning" and not reached and not is_explained
        if finished and (not self._adaptive or is_unreached):
            doubts += soundness.of_aim(self.done[0] | Record(aim="transfer"))
        for budget in finished:
            doubts += self._doubts_at(budget)
        if not self.has_targets:
            doubts += soundness.of_floor(self.clean, self.floor, self.metric)
        for record in self._skipped:
            message = f"An attack was skipped. {record.reason}"
            code = "transfer-skipped" if _is_on_a_surrogate(record) else "attack-skipped"
            doubts.append(soundness.doubt(code, message))
        if finished and any(_is_left(r) and _is_on_a_surrogate(r) for r in self._attacked):
            message = "The time limit left the attacks on a surrogate for a later run."
            doubts.append(soundness.doubt("transfer-skipped", message))
        return soundness.distinct(doubts)

    def _doubts_at(self, budget: Budget) -> list[Doubt]:
        doubts = []
        adaptive = [record for record in self._adaptive if size_of(record) == budget]
        if adaptive:
            strongest = min(adaptive, key=lambda record: record.measured(self.metric))
            rivals = [record for record in self._members if size_of(record).within(budget)]
            doubts += soundness.of_comparison(strongest, rivals, self.metric, in_audit=True)
        if self._is_unspent(budget):
            which = "adaptive attack" if adaptive else "attack"
            label = budget_label(budget.ratio or None, budget.per_target)
            message = f"No {which} made nine tenths of its changes at {label}."
            doubts.append(soundness.doubt("budget-unspent", message))
        return doubts


def _is_on_a_surrogate(record: Record) -> bool:
    return record.aim == "transfer" and record.method in ATTACKS.builtin


def _is_doubled(record: Record) -> bool:
    return record.method == "search" and ROUNDS in record.attack_params


def _is_left(record: Record) -> bool:
    """Whether the time limit has left it, or a part of it, for a later run."""
    return record.status == "missing" or CUT_SHORT in record.attack_params


def _over_draws(record: Record) -> Record:
    """A random model's record with its means in place of its scores."""
    means = {name: statistics.fmean(scores) for name, scores in record.draw_scores.items()}
    return record | Record.from_dict(means)


def _as_it_ran(record: Record) -> Record:
    """An attack that could not be aimed at the model must not go by the name of an adaptive one."""
    if record.aim != "transfer":
        return record
    return record | Record(attack_name=str(record.attack_name).replace("(adaptive", "(transfer"))


def size_of(record: Record) -> Budget:
    return Budget(record.ratio or 0, record.flips_per_target)


def _over_fits(records: Sequence[Record]) -> list[Record]:
    """One record for each attacked graph, with the means of its fits' scores."""

    def subject(record: Record) -> tuple[Any, ...]:
        budget = record.ratio, record.flips_per_target
        return record.model_name, record.attack_name, budget

    return [_mean_of(fits) for fits in grouped(records, subject).values()]


def _mean_of(fits: Sequence[Record]) -> Record:
    if undone := [fit for fit in fits if not fit.is_ok]:
        return min(undone, key=lambda fit: fit.status != "failed")
    first = fits[0]
    means: dict[str, Any] = {}
    for key in filter(first.has, _AVERAGED):
        values = [fit.value(key) for fit in fits]
        means[key] = None if None in values else statistics.fmean(values)
    if all(fit.draw_scores for fit in fits):
        means["draw_scores"] = {
            name: [
                *map(statistics.fmean, zip(*(fit.draw_scores[name] for fit in fits), strict=True))
            ]
            for name in first.draw_scores
        }
    # The search is aimed at the trained model, and takes no account of the training that follows.
    is_blind_to_training = first.method == "search"
    over_all = Record(
        seed=first.seed if first.audit_seed is None else first.audit_seed,
        train_seeds=[fit.train_seed for fit in fits if fit.train_seed is not None],
        warnings=soundness.distinct([each for fit in fits for each in fit.warnings]),
        at_chance=any(fit.at_chance for fit in fits),
        reached=not is_blind_to_training and all(fit.reached for fit in fits),
    )
    return first.without(["audit_seed"]) | Record.from_dict(means) | over_all


def _target_fields(records: Sequence[Record]) -> Record:
    """Each target's fewest flips over all budgets. None unless each had its own copy."""
    lists = [record.fewest_flips for record in records if record.fewest_flips]
    if not lists:
        return Record()
    fewest = [_over_budgets(rows) for rows in zip(*lists, strict=True)]
    certificate = next((r.certificate for r in records if r.certificate), None)
    fields = Record(fewest_flips=fewest, flips_by_degree=_by_degree(fewest))
    if certificate:
        for target, radius in zip(fewest, certificate["radii"], strict=True):
            target["certified"] = radius
        fields |= Record(
            certificate={**without(certificate, ["radii"]), "certified": _shares(fewest)}
        )
    return fields


def _shares(fewest: Sequence[Json]) -> list[Json]:
    """Of the targets that surely stay right, at each count of flips within the audit's budget."""
    radii = [-1 if target["certified"] is None else target["certified"] for target in fewest]
    most = max(target["budget"] for target in fewest)
    return [
        {"radius": count, "score": sum(radius >= count for radius in radii) / len(radii)}
        for count in range(most + 1)
    ]


def _over_budgets(rows: Sequence[Json]) -> Json:
    counts = [row["flips"] for row in rows if row["flips"] is not None]
    budget = max(row["budget"] for row in rows)
    return {**rows[0], "flips": min(counts, default=None), "budget": budget}


def _by_degree(fewest: Sequence[Json]) -> list[Json]:
    """Of the targets that were right. A median is None if it lies among those that held."""
    from graphrobust.analysis.damage import degree_band

    def band_of(row: Json) -> str:
        return degree_band(row["degree"]) if "degree" in row else ANY_DEGREE

    right = sorted((row for row in fewest if row["right"]), key=lambda row: row.get("degree", 0))
    bands = []
    for band, rows in grouped(right, band_of).items():
        counts = sorted(row["flips"] for row in rows if row["flips"] is not None)
        middle = (len(rows) - 1) // 2
        bands.append(
            {
                "degree": band,
                "targets": len(rows),
                "turned": len(counts),
                "least": min(counts, default=None),
                "median": counts[middle] if middle < len(counts) else None,
            }
        )
    return bands
