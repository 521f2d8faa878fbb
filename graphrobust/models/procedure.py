"""A user's own training: a function of the model, the data and a seed."""

import inspect
from dataclasses import dataclass
from typing import Any

from graphrobust.models.own.keywords import Keywords, keywords_of
from graphrobust.support.errors import InputError
from graphrobust.support.user_code import load_target, object_name


@dataclass(frozen=True)
class Procedure:
    """`target` is 'file.py:name' or 'module:name', unless the function itself was `given`."""

    name: str
    target: str
    given: Any = None

    @staticmethod
    def of(procedure: Any) -> "Procedure":
        if isinstance(procedure, Procedure):
            return procedure
        if callable(procedure):
            name = object_name(procedure)
            return Procedure(name, name, procedure)
        if not isinstance(procedure, str) or ":" not in procedure:
            raise InputError(
                f"Cannot use the procedure {procedure}. Write file.py:function or module:function."
            )
        return Procedure(procedure.strip(), procedure.strip())

    def load(self) -> Any:
        return load_target(self.target) if self.given is None else self.given

    def keywords(self) -> Keywords:
        function = self.load()
        try:
            inspect.signature(function).bind_partial("model", "data", "seed")
        except (TypeError, ValueError):
            raise InputError(
                f"The procedure {self.name} must be a function of (model, data, seed)."
            ) from None
        return keywords_of(function, 3)
