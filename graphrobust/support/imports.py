"""Finding the failed import behind an error in a user's code, so that a message can name it."""

import ast
import inspect
import re
import sys
from contextlib import suppress
from types import ModuleType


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
