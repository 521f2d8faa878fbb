"""The types of a spec's keys, and how declared options become keys."""

import re
from collections.abc import Callable
from keyword import iskeyword
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, model_validator
from pydantic_core import PydanticCustomError

from graphrobust.attacks.target_nodes import is_recipe
from graphrobust.graphs.threat_model import OF_NODES, TARGET_ACCURACY, WORDS, at_each_budget
from graphrobust.metrics.metric import METRICS, OF_LINKS
from graphrobust.runner.spec.yaml_file import plain_key
from graphrobust.support.errors import unknown_name
from graphrobust.support.files import existing_file
from graphrobust.support.params import Name, Param

_FILE_NAME = re.compile(r"(?i)\.(csv|tsv|txt|json|npy|npz|parquet|gz)$")


class Part(BaseModel):
    """A mapping in a spec. Its keys may be spelt in any case, with dashes or spaces."""

    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    bare: ClassVar[str | None] = None  # the key that a name on its own stands for
    options: ClassVar[tuple[Param, ...]] = ()  # those of its keys that are declared options

    @model_validator(mode="before")
    @classmethod
    def _spell_out(cls, given: Any) -> Any:
        if isinstance(given, str) and cls.bare:
            return {cls.bare: given}
        if not isinstance(given, dict):
            wanted = "a name or keys with values" if cls.bare else "keys with values"
            raise PydanticCustomError("wrong", f"Input should be {wanted}")
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given:
            if plain_key(key) not in known:
                context = {"key": key, "message": str(unknown_name("key", key, known))}
                raise PydanticCustomError("unknown_key", "{message}", context)
        return {plain_key(key): value for key, value in given.items()}


def with_keys(*options: Param, base: type[Part] = Part, **kinds: Any) -> Any:
    """A base class with a key for each option. `kinds` has those that a spec writes its own way."""
    fields: dict[str, Any] = {}
    for option in options:
        kind = kinds.get(option.name) or kind_of(option)
        default = option.default
        if isinstance(default, tuple):
            default = list(default) or None
        alias = option.key if iskeyword(option.key) else None
        fields[f"{alias}_{option.name}" if alias else option.key] = (
            kind | None if default is None else kind,
            Field(default, alias=alias, description=option.help),
        )
    # This class has no source, and pydantic would search every loaded module for it.
    unsearched = {"use_attribute_docstrings": False, "defer_build": True}
    part = create_model("Keys", __base__=base, __cls_kwargs__=unsearched, **fields)
    part.model_config = base.model_config
    part.options = (*base.options, *options)
    return part


def kind_of(option: Param) -> Any:
    """The type of its key: words are in any case, and true is no number."""
    kind = option.kind
    if any(get_origin(each) is Literal for each in option.bases):
        kind = word(kind)
    if {int, float} & set(option.bases):
        kind = number(kind)
    return one_or_more(kind) if option.several else kind


def _not_truth(value: Any) -> Any:
    if isinstance(value, bool):
        raise PydanticCustomError("wrong", "Input should be a number")
    return value


def number(kind: Any) -> Any:
    return Annotated[kind, BeforeValidator(_not_truth)]


def word(kind: Any, spell: Callable[[str], str] = str.lower) -> Any:
    def spelt(value: Any) -> Any:
        return spell(value) if isinstance(value, str) else value

    return Annotated[kind, BeforeValidator(spelt)]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def one_or_more(kind: Any, written: Any = None) -> Any:
    """One or more, where one needs no brackets."""
    one = written or kind
    several: Any = Annotated[list[one], Field(min_length=1)]  # type: ignore[valid-type]
    wrap = BeforeValidator(_listed, json_schema_input_type=several | one)
    return Annotated[list[kind], Field(min_length=1), wrap]


Names: Any = one_or_more(Name)
Metric: Any = word(
    Literal[(*METRICS, *OF_LINKS, TARGET_ACCURACY)],
    lambda name: plain_key(name.replace("@", "_at_")),
)
FLIPS_PER_TARGET = WORDS["flips_per_target"](several=True)
LABEL_BUDGET = WORDS["label_budget"](several=True)
_WordKeys: Any = with_keys(
    *(WORDS | {"flips_per_target": FLIPS_PER_TARGET, "label_budget": LABEL_BUDGET}).values(),
    edge_values=dict[Name, Any] | Names,
)


class ThreatKeys(_WordKeys):
    """The keys that state a threat model, for any part of a spec that has one."""

    def threat_words(self, folder: Path) -> list[dict[str, Any]]:
        """The checked words, once for each of their budgets. A file is a `Path` in `folder`."""
        given = {key: getattr(self, key) for key in WORDS}
        for key in OF_NODES:
            name = given[key]
            if isinstance(name, str) and not is_recipe(name):
                path = folder / Path(name).expanduser()
                if path.is_file() or _FILE_NAME.search(name):
                    given[key] = existing_file(path).absolute()
        return at_each_budget(given)
