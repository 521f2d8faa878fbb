"""The errors that graphrobust raises on purpose, and how any failure is put into words."""

import ast
import errno
import inspect
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from difflib import get_close_matches
from types import ModuleType

DEBUG_HINT = "(--debug shows where)"  # ends the words of an error that is not ours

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
        return f"{cause} {DEBUG_HINT}"
    return f"{type(error).__name__}: {error} {DEBUG_HINT}"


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


def failed_import(error: BaseException) -> str | None:
    """A sentence on the import that caused this error and its remedy, if one did."""
    cause = _import_error(error)
    if cause is None:
        return None
    if isinstance(cause, ModuleNotFoundError) and cause.name:
        return (
            f"The code imports {cause.name}, which is not installed. "
            f"Install it for {sys.executable}, or do without it."
        )
    return f"An import in the code fails ({cause}). Install or repair the package that it needs."


def _import_error(error: BaseException) -> ImportError | None:
    """The error itself, one that its code was handling, or one that a module passed over."""
    found = None
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        found = _passed_over(error.obj, str(error.name))
    elif isinstance(error, ImportError):
        asked = re.match(r"cannot import name '(\w+)'", str(error))
        module = sys.modules.get(error.name or "")
        found = _passed_over(module, asked[1]) if asked and module else None
    if found is None and isinstance(error.__context__, ImportError):
        found = _import_error(error.__context__)
    if isinstance(error, ModuleNotFoundError):  # of several packages, the last that was tried
        return error
    return found or (error if isinstance(error, ImportError) else None)


def _passed_over(module: ModuleType, name: str) -> ImportError | None:
    """Why the `try` block that was to define this name failed, found by repeating its imports."""
    blocks: list[ast.Try] = []
    with suppress(OSError, TypeError, SyntaxError):
        tree = ast.parse(inspect.getsource(module))
        blocks = [each for each in tree.body if isinstance(each, ast.Try) and _binds(each, name)]
    imports = [
        each
        for block in blocks
        for each in block.body
        if isinstance(each, ast.Import | ast.ImportFrom)
    ]
    try:
        exec(compile(ast.Module([*imports], []), module.__name__, "exec"), dict(vars(module)))
    except ImportError as error:
        return error
    except Exception as error:  # such as a compiled library that does not load
        return ImportError(str(error))
    return None


def _binds(block: ast.Try, name: str) -> bool:
    nodes = (node for statement in (*block.body, *block.orelse) for node in ast.walk(statement))
    return any(name in (getattr(node, "name", ""), getattr(node, "asname", "")) for node in nodes)
