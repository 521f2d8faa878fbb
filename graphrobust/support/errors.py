"""The errors that graphrobust raises on purpose."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches

from graphrobust.support.imports import failed_import

_SHOWN = 3


class GraphrobustError(Exception):
    """The base of every error that graphrobust raises on purpose.

    Example:
        >>> try:
        ...     graphrobust.load("absent.npz")
        ... except graphrobust.GraphrobustError as error:
        ...     print(error)
        Cannot read absent.npz: no such file or directory. Check the path.
    """


class InputError(GraphrobustError, ValueError):
    """The request or a file is wrong. The message names the cause and the remedy.

    Example:
        >>> try:
        ...     graphrobust.train(graphrobust.generate(nodes=100), "evenet")
        ... except graphrobust.InputError as error:
        ...     print(error)
        Unknown model 'evenet'. Did you mean 'evennet'? ...
    """


class NotApplicableError(InputError):
    """The parts are each valid, but this combination of them cannot be run.

    Example:
        >>> attacked = graphrobust.attack(graphrobust.generate(nodes=100), "dice", ratio=0.1)
        >>> try:
        ...     graphrobust.train(attacked, "prognn")
        ... except graphrobust.NotApplicableError as error:
        ...     print(error)
        prognn learns a structure that belongs to its training graph...
    """


class WorkError(GraphrobustError, RuntimeError):
    """Valid work failed, such as a training run that diverged.

    Example:
        >>> try:
        ...     graphrobust.train(graphrobust.generate(nodes=100), "gcn", params={"lr": 1e30})
        ... except graphrobust.WorkError as error:
        ...     print(error)
        Training diverged...
    """


def describe_failure(error: BaseException) -> str:
    if isinstance(error, GraphrobustError):
        return str(error)
    if is_bad_path(error):
        path = str(getattr(error, "filename", ""))
        return f"Cannot use the path {path[:60]}…: its name is too long. Choose another."
    if cause := failed_import(error):
        return f"{cause} (--debug shows where)"
    return f"{type(error).__name__}: {error} (--debug shows where)"


def is_bad_path(error: BaseException) -> bool:
    """Even asking whether such a path exists raises, so it can surface anywhere."""
    return isinstance(error, OSError) and error.errno == errno.ENAMETOOLONG


def first_few(names: list[str]) -> str:
    """The start of a list, for a message."""
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return ", ".join(names[:_SHOWN]) + more or "nothing"


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    choices = list(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    listed = ", ".join(choices) or "nothing"
    return InputError(f"Unknown {kind} '{name}'.{hint} Choose from: {listed}.")


def choose(kind: str, name: str, known: Iterable[str]) -> str:
    """`name` as it is spelt in `known`, whatever its case."""
    choices = list(known)
    wanted = str(name).strip().lower()
    if wanted not in choices:
        raise unknown_name(kind, str(name), choices)
    return wanted
