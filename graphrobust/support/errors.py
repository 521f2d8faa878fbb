"""The errors that graphrobust raises on purpose."""

from collections.abc import Iterable
from difflib import get_close_matches


class GraphrobustError(Exception):
    """Base of every error below."""


class InputError(GraphrobustError, ValueError):
    """The request or a file is wrong. The message names the cause and the remedy."""


class NotApplicableError(InputError):
    """The parts are each valid, but this combination of them cannot be run."""


class WorkError(GraphrobustError, RuntimeError):
    """Valid work failed, such as a training run that diverged."""


def describe_failure(error: BaseException) -> str:
    if isinstance(error, GraphrobustError):
        return str(error)
    return f"{type(error).__name__}: {error} (--debug shows where)"


def unknown_name(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one suggested."""
    choices = list(known)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return InputError(
        f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices) or 'nothing'}."
    )


def choose(kind: str, name: str, known: Iterable[str]) -> str:
    """`name` as it is spelt in `known`, whatever its case."""
    choices = list(known)
    wanted = str(name).strip().lower()
    if wanted not in choices:
        raise unknown_name(kind, str(name), choices)
    return wanted
