"""Calling an attack's method: native or DeepRobust's, at once or greedily."""

import math
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from graphrobust.attacks import deeprobust_backend
from graphrobust.attacks.interface import AttackEntry
from graphrobust.attacks.journal import GreedyRun, Journal
from graphrobust.attacks.params import METRIC, TRUE_LABELS
from graphrobust.attacks.task import AttackTask, Found
from graphrobust.graphs.features import NO_EDITS
from graphrobust.support.digest import digest
from graphrobust.support.files import PathLike
from graphrobust.support.version import __version__


class Proposal(NamedTuple):
    """What a method returned, still unchecked, and how many flips of the budget it had room for."""

    proposed: Any
    seconds: float
    possible: int
    levelled_off: bool | None = None
    edits: Any = NO_EDITS
    exhausted: bool = False
    new_nodes: Any = None


NOTHING = Proposal([], 0.0, 0)


def proposer(
    entry: AttackEntry,
    settings: dict[str, Any],
    backend: str,
    largest: AttackTask,
    resume: PathLike | None,
) -> Callable[[AttackTask], Proposal]:
    """A function that serves `largest`, and the same task with any smaller budget."""
    arguments = _arguments(entry, settings)
    if backend == "deeprobust":
        method = partial(deeprobust_backend.propose, entry.name, **arguments)
        return partial(_at_once, method, _count_pairs)
    method = partial(entry.load(), **arguments)
    if entry.greedy and largest.threat_model.flips_per_target is not None:
        return partial(_greedily, entry.name, method)
    if entry.greedy:
        run = GreedyRun(entry.name, _journal(entry, settings, largest, resume))
        run.extend(largest, method)
        return partial(_first_of, run)
    if entry.resumes:
        return partial(_resumed, method, partial(_journal, entry, settings, folder=resume))
    single_arcs = entry.knows_arcs and largest.graph.directed
    return partial(_at_once, method, _count_arcs if single_arcs else _count_pairs)


def _count_pairs(task: AttackTask) -> int:
    """The room of an attack that may flip any pair."""
    return math.comb(len(task.nodes), 2)


def _count_arcs(task: AttackTask) -> int:
    return 2 * _count_pairs(task)


def _arguments(entry: AttackEntry, settings: dict[str, Any]) -> dict[str, Any]:
    """A built-in attack finds in its task what the other settings stand for."""
    in_the_task = {param.name for param in (TRUE_LABELS, *METRIC)} if entry.built_in else set()
    return {name: value for name, value in settings.items() if name not in in_the_task}


def _at_once(
    method: Callable[[AttackTask], Any], room: Callable[[AttackTask], int], task: AttackTask
) -> Proposal:
    possible = min(task.budget, room(task))  # first, since a user's code can change its task
    started = time.perf_counter()
    proposed = method(task)
    seconds = time.perf_counter() - started
    if isinstance(proposed, Found):
        levelled_off = None if proposed.levelled_off is None else bool(proposed.levelled_off)
        flips, _, edits, exhausted, new_nodes = proposed
        return Proposal(flips, seconds, possible, levelled_off, edits, exhausted, new_nodes)
    return Proposal(proposed, seconds, possible)


def _resumed(
    method: Callable[..., Any], path_for: Callable[[AttackTask], Path | None], task: AttackTask
) -> Proposal:
    journal = Journal(path_for(task))
    proposal = _at_once(lambda task: method(task, journal), _count_pairs, task)
    return proposal._replace(seconds=proposal.seconds + journal.earlier_seconds)


def _first_of(run: GreedyRun, task: AttackTask) -> Proposal:
    """A greedy attack stops short only when its rules allow no further flip."""
    flips, seconds = run.first(task.budget)
    return Proposal(flips, seconds, len(flips), exhausted=True)


def _greedily(name: str, method: Any, task: AttackTask) -> Proposal:
    """One target's few flips need no journal."""
    run = GreedyRun(name, None)
    run.extend(task, method)
    return _first_of(run, task)


def _journal(
    entry: AttackEntry, settings: dict[str, Any], task: AttackTask, folder: PathLike | None
) -> Path | None:
    if folder is None:
        return None
    conditions: list[Any] = [task.threat, task.seed, task.device, task.threads, __version__]
    if task.threat_model.words:
        conditions.append(asdict(task.threat_model))
    if task.victim:
        conditions.append(task.victim.digest)
    if entry.resumes:  # its steps depend on these, where a greedy attack's do not
        conditions += [task.budget, task.goal, *task.starts]
    return Path(folder) / f"{digest(task.graph.digest, entry.name, settings, *conditions)}.npz"
