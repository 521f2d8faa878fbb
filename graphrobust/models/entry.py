"""How a model is registered and built, with its training's settings. It imports torch late."""

import inspect
import itertools
import json
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator

from graphrobust.data.graph import Graph
from graphrobust.graphs.items import PAIR_TASKS, TASKS, require_task
from graphrobust.models.hardening import Hardening
from graphrobust.models.signatures import (
    OF_TYPES,
    PLACEHOLDERS,
    Keywords,
    Sizes,
    keywords_of,
    mentions,
    size_arguments,
    sized_keywords,
    takes_a_graph,
)
from graphrobust.support.errors import (
    GraphrobustError,
    InputError,
    NotApplicableError,
    failed_import,
    unknown_name,
)
from graphrobust.support.params import Count, NonNegative, Param, Positive, literal
from graphrobust.support.registry import Entry
from graphrobust.support.user_code import is_model_file, load_target, object_name
from graphrobust.tasks import BY_NAME

if TYPE_CHECKING:
    from graphrobust.models.base import Model
    from graphrobust.models.user import UserModel
    from graphrobust.models.user.exported import Exported

_SURELY_MISSPELT = 0.82  # difflib's ratio: one slip in six letters

STOPPING_METRICS = (
    "loss",
    "accuracy",
    "balanced_accuracy",
    "macro_f1",
    "roc_auc",
    "average_precision",
)


def _class_weights(value: Any) -> Any:
    value = literal(value)
    value = value.tolist() if hasattr(value, "tolist") else value
    if value is None or value == "balanced":
        return value
    if isinstance(value, list | tuple) and any(value):
        return list(value)
    raise ValueError("it should be balanced, or a weight for each class, as in 1,10")


def _underscored(value: Any) -> Any:
    return value.replace("-", "_") if isinstance(value, str) else value


# The settings of the default training procedure.
EPOCHS = Param("epochs", Count, 200, "most epochs to train")
PATIENCE = Param("patience", Count, 30, "stop after this many epochs without a gain in validation")
LR = Param("lr", Positive, 0.01, "Adam's learning rate")
WEIGHT_DECAY = Param("weight_decay", NonNegative, 5e-4, "L2 penalty on the weights")
CLASS_WEIGHTS = Param(
    "class_weights",
    Annotated[list[NonNegative] | Literal["balanced"] | None, BeforeValidator(_class_weights)],
    None,
    "each class's weight in the loss: balanced, or numbers such as 1,10",
)
STOP_ON = Param(
    "stop_on",
    Annotated[Literal[STOPPING_METRICS], BeforeValidator(_underscored)],
    "loss",
    f"what marks the best epoch in validation: {', '.join(STOPPING_METRICS)}",
)
BATCH_SIZE = Param("batch_size", Count, 128, "in a collection, the most graphs in one step")

TRAINER = (EPOCHS, PATIENCE, LR, WEIGHT_DECAY, CLASS_WEIGHTS, STOP_ON, BATCH_SIZE)
TRAINER_KEYS = tuple(param.name for param in TRAINER)
# These are recorded only when they are given, so that a digest does not depend on them otherwise.
OPTIONAL_KEYS = (CLASS_WEIGHTS.name, STOP_ON.name, BATCH_SIZE.name)


@dataclass(frozen=True)
class Procedure:
    """A user's own training: a function of the model, the data and a seed.

    `target` is 'file.py:name' or 'module:name', unless the function itself was `given`.
    """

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


@dataclass(frozen=True)
class ModelEntry(Entry):
    """A model's registration. The trainer's settings join its `params`, unless it has a procedure.

    `grid` is for tuning. One that `reads_types` is built from all the graph's `Sizes`.
    `is_predictor` says that it was taken in as one, and is run as it is. It is refused for
    any task but its `tasks`.
    """

    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    needs_features: bool = False
    learns_its_graph: bool = False
    procedure: Procedure | None = None
    graph_input: str | None = None
    hardening: Hardening | None = None
    reads_types: bool = False
    is_predictor: bool = False
    tasks: tuple[str, ...] = TASKS

    def __post_init__(self) -> None:
        of_hardening = self.hardening.entry.params if self.hardening else ()
        by_name = {param.name: param for param in TRAINER + self.params + of_hardening}
        replaced = TRAINER_KEYS if self.procedure else ()
        params = tuple(param for name, param in by_name.items() if name not in replaced)
        object.__setattr__(self, "params", params)

    def trained_by(self, procedure: Procedure) -> "ModelEntry":
        if self.learns_its_graph:
            raise NotApplicableError(
                f"{self.name} is a training procedure itself, so it cannot take {procedure.name}."
            )
        entry = replace(self, procedure=procedure)
        grid = {key: values for key, values in self.grid.items() if entry.accepts(key)}
        return replace(entry, grid=grid)

    def hardened_by(self, hardening: Hardening | None) -> "ModelEntry":
        """In place of any earlier hardening."""
        if hardening is None and self.hardening is None:
            return self
        if hardening and self.learns_its_graph:
            raise NotApplicableError(
                f"{self.name} learns a structure that belongs to its training graph, so it cannot "
                "be hardened. Choose another model."
            )
        own = tuple(param for param in self.params if param.name not in self._hardening_keys)
        return replace(self, params=own, hardening=hardening)

    def comes_trained(self, params: Mapping[str, Any]) -> bool:
        """Whether, with these settings, it is a predictor: a function or an exported model."""
        return False

    def as_predictor(self, params: Mapping[str, Any]) -> "ModelEntry":
        if not self.comes_trained(params):
            raise InputError(
                f"This checkpoint is of a function or an exported model, and {self.name} is "
                "neither. Name the one that was given to train."
            )
        return replace(self, is_predictor=True)

    @property
    def _hardening_keys(self) -> list[str]:
        return self.hardening.entry.keys if self.hardening else []

    def _users_keywords(self) -> Keywords:
        """What the user's own code takes."""
        return self.procedure.keywords() if self.procedure else Keywords()

    @property
    def keys(self) -> list[str]:
        return list(dict.fromkeys([*super().keys, *self._users_keywords().names]))

    def accepts_any(self) -> bool:
        return self._users_keywords().open

    def resolve(self, given: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """What is for the user's code passes unchecked, as the Python value that it spells."""
        given = given or {}
        for key in given:
            self._require_known(key)
        declared = {key: value for key, value in given.items() if self._checks(key)}
        values = super().resolve(declared)
        for key in set(OPTIONAL_KEYS) - {key.lower() for key in declared}:
            values.pop(key, None)
        own = {key: literal(value) for key, value in given.items() if key not in declared}
        try:
            return values | json.loads(json.dumps(own, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The parameters of {self.name} are stored as JSON ({error}). Pass a built module."
            ) from None

    def _checks(self, key: str) -> bool:
        return any(param.name == key.lower() for param in self.params)

    def _require_known(self, key: str) -> None:
        if self.accepts(key):
            return
        if self.accepts_any() and not self._is_misspelt(key):
            return
        if self.procedure and key.lower() in TRAINER_KEYS:
            raise InputError(
                f"{self.procedure.name} does the training and has no argument '{key}'. "
                "Give it one, or leave the setting out."
            )
        raise unknown_name(f"{self.name} parameter", key, self.keys)

    def _is_misspelt(self, key: str) -> bool:
        """For code that takes any key: one that it never names, and that is near one it does."""
        code = [self.load(), *([self.procedure.load()] if self.procedure else [])]
        is_near = bool(get_close_matches(key, self.keys, 1, _SURELY_MISSPELT))
        return is_near and not any(mentions(each, key) for each in code)

    def require_complete(self, params: Mapping[str, Any]) -> None:
        """Refuse resolved settings that lack an argument of the user's code."""
        if self.procedure:
            _require_given(self.procedure.name, self.procedure.keywords().required, params)
        if self.hardening:
            if shared := [k for k in self._hardening_keys if k in self._users_keywords().names]:
                raise InputError(
                    f"'{shared[0]}' is a setting of --harden {self.hardening.method}, and an "
                    f"argument of {self.name} too. Rename the argument."
                )
            self.hardening.check(params, "a procedure" if self.procedure else None)

    def model_arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """The part of the resolved settings that the constructor gets."""
        others = (*TRAINER_KEYS, *self._hardening_keys)
        own = [param.name for param in self.params if param.name not in others]
        return {key: value for key, value in params.items() if key in own}

    def procedure_arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        assert self.procedure
        takes = self.procedure.keywords()
        taken = (*self._constructor_keys(), *self._hardening_keys)
        return {
            key: value
            for key, value in params.items()
            if key in takes.names or (takes.open and key not in taken)
        }

    def _constructor_keys(self) -> Sequence[str]:
        return [param.name for param in self.params]

    def build(self, params: Mapping[str, Any], in_channels: int, out_channels: int) -> "Model":
        return self.construct(self.model_arguments(params), Sizes(in_channels, out_channels))

    def construct(self, arguments: Mapping[str, Any], sizes: Sizes) -> "Model":
        if head := BY_NAME[sizes.task].head:
            return load_target(head)(self, arguments, sizes)
        if self.reads_types:
            return self.load()(sizes, **arguments)
        return self.load()(sizes.features, sizes.classes, **arguments)

    def require_applicable(self, graph: Graph, threat: str | None) -> None:
        require_task(self.name, self.tasks, graph.task)
        if self.hardening:
            require_task(f"--harden {self.hardening.method}", ("node",), graph.task)
        if self.needs_features and not graph.num_features:
            raise NotApplicableError(
                f"{self.name} compares features, and {graph.origin.dataset} has none, "
                "so it would drop every edge."
            )
        if self.learns_its_graph and graph.trigger:
            raise NotApplicableError(
                f"{self.name} learns a structure that belongs to its training graph, so it cannot "
                "be shown a trigger on a test node. Test another model against the backdoor."
            )
        self.require_threat("evasion" if graph.split.inductive else threat)

    def require_threat(self, threat: str | None) -> None:
        if self.learns_its_graph and threat == "evasion":
            raise NotApplicableError(
                f"{self.name} learns a structure that belongs to its training graph, so it cannot "
                "be shown another, as evasion and inductive splits do. "
                "Use poisoning on a transductive split."
            )


@dataclass(frozen=True)
class UserEntry(ModelEntry):
    """A user's own model. `given` is the object itself, if the user passed no name."""

    given: Any = None

    @staticmethod
    def of(model: Any) -> "UserEntry":
        """For an object, or the path of an exported model."""
        if isinstance(model, str):
            return UserEntry(model, model, "A user's own")
        name = object_name(model)
        if _is_exported(model):
            from graphrobust.models.user.exported import InMemory

            model = InMemory(model)
        return UserEntry(name, name, "A user's own", given=model)

    def load(self) -> Any:
        if self._is_file:
            return Path(self.target)
        return (
            super().load()
            if self.given is None
            else getattr(self.given, "exported_model", self.given)
        )

    @property
    def _is_file(self) -> bool:
        return self.given is None and is_model_file(self.target)

    def comes_trained(self, params: Mapping[str, Any]) -> bool:
        model = self.load()
        if self._is_file or _is_exported(model):
            return True
        return not _is_module(model) and takes_a_graph(model, params)

    def exported(self) -> "Exported | None":
        from graphrobust.models.user.exported import InMemory, open_exported

        if self._is_file:
            return open_exported(self.target)
        held = self.given if isinstance(self.given, InMemory) else InMemory(self.load())
        return held.opened() if _is_exported(self.load()) else None

    def is_built(self) -> bool:
        """Whether the user gave a module, and not a class or function that makes one."""
        return _is_module(self.load()) or not callable(self.load())

    def _constructor(self) -> Keywords:
        """Or what a function that predicts takes, its graph included."""
        takes_nothing = self.is_built() or _is_exported(self.load())
        return Keywords() if takes_nothing else keywords_of(self.load())

    def _users_keywords(self) -> Keywords:
        return self._constructor() | super()._users_keywords()

    def _constructor_keys(self) -> Sequence[str]:
        return self._constructor().names

    def _checks(self, key: str) -> bool:
        shared = key in OPTIONAL_KEYS and key in self._constructor_keys()
        return super()._checks(key) and not shared

    def _require_known(self, key: str) -> None:
        if self.is_built() and not self.procedure and not self.accepts(key):
            raise InputError(
                f"{self.name} is already built, so it cannot take '{key}'. Pass its class."
            )
        super()._require_known(key)

    def require_complete(self, params: Mapping[str, Any]) -> None:
        super().require_complete(params)
        if self.comes_trained(params):
            return
        takes = self._constructor()
        hint = f" Write a size of the graph as {', '.join(PLACEHOLDERS)}."
        if not inspect.isclass(self.load()):
            hint += " If it is a trained model, call its arguments x and edge_index, or data."
        _require_given(self.name, takes.required, {**sized_keywords(takes), **params}, hint)

    def model_arguments(self, params: Mapping[str, Any]) -> dict[str, Any]:
        takes = self._constructor()
        others = self.procedure.keywords().names if self.procedure else TRAINER_KEYS

        def gets(key: str) -> bool:
            if key in self._hardening_keys:
                return False
            if self.procedure is None and key in TRAINER_KEYS and key not in OPTIONAL_KEYS:
                return key in takes.required
            return key in takes.names or (takes.open and key not in others)

        return {key: value for key, value in params.items() if gets(key)}

    def construct(self, arguments: Mapping[str, Any], sizes: Sizes) -> "Model":
        from graphrobust.models.user.forward_call import NO_TYPES
        from graphrobust.models.user.module_state import copy_of
        from graphrobust.models.user.pair_calls import user_model, with_output_width

        if self.is_predictor:
            return self._predictor(arguments, sizes)
        if self.comes_trained(arguments) and not _is_module(self.load()):
            raise InputError(
                f"This checkpoint holds a module's weights, and {self.name} takes none. "
                "Name the class that was trained."
            )
        if self.is_built():
            module = copy_of(self.load())
            return user_model(self.name, module, self.graph_input, None, sizes)
        sized = size_arguments(self._constructor(), arguments)
        nodes = sizes.nodes if "nodes" in sized.values() else None

        def built(values: Mapping[str, Any]) -> "UserModel":
            module = self.load()(**{**arguments, **values})
            return user_model(self.name, module, self.graph_input, nodes, sizes)

        values = {name: sizes.value(size) for name, size in sized.items()}
        for name in sized.keys() & self._constructor().required:
            if sized[name] in OF_TYPES and sizes.schema is None:
                raise InputError(
                    f"{self.name} needs {name}, and the graph has no types. {NO_TYPES} "
                    f"Or give it, as in --set {name}=VALUE."
                )
        try:
            if sizes.task in PAIR_TASKS:
                return with_output_width(built, values, self._constructor().defaults, sizes)
            return _built_for_types(built, sized, sizes) if sizes.schema else built(values)
        except GraphrobustError:
            raise
        except (TypeError, ValueError, AssertionError) as error:
            gets = f"It gets {', '.join([*values, 'the values of --set'])}."
            raise InputError(
                f"Cannot build {self.name}: {error}. {failed_import(error) or gets}"
            ) from error

    def _predictor(self, arguments: Mapping[str, Any], sizes: Sizes) -> "Model":
        from graphrobust.models.user.pair_calls import for_task
        from graphrobust.models.user.predictor import Predictor, PredictorModel

        own = self.load()
        function, remedy, declaring = self.exported() or (partial(own, **arguments), "", own)
        module = for_task(self.name, Predictor(self.name, function, declaring), sizes.task)
        return PredictorModel(self.name, module, sizes, self.graph_input, remedy)


def _built_for_types(
    built: Callable[[Mapping[str, Any]], "UserModel"], sized: Mapping[str, str], sizes: Sizes
) -> "UserModel":
    """Only the built module shows whether its `in_channels` is of the flattened graph or by type.

    By type it may be a dict, or one number for lazy layers. It gets the first that it accepts.
    """
    whole = [sizes.value(size) for size in sized.values()]
    by_type = itertools.product(*map(sizes.forms_by_type, sized.values()))
    model, errors = None, []
    for values in [whole, *(each for each in map(list, by_type) if each != whole)]:
        try:
            model = built(dict(zip(sized, values, strict=True)))
        except GraphrobustError:
            raise
        except Exception as error:
            errors.append(error)
            continue
        if values is not whole or not model.takes_dicts:
            break
    if model is None:
        causes = dict.fromkeys(map(str, errors[:2]))
        raise ValueError("; and with sizes by type: ".join(causes)) from errors[0]
    return model


def _is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def _is_exported(model: Any) -> bool:
    if "torch" not in sys.modules:
        return False
    from graphrobust.models.user.exported import is_exported

    return is_exported(model)


def _require_given(
    owner: str, required: Sequence[str], given: Mapping[str, Any], hint: str = ""
) -> None:
    if missing := [key for key in required if key not in given]:
        raise InputError(
            f"{owner} needs {', '.join(missing)}. Give each, as in --set {missing[0]}=VALUE.{hint}"
        )
