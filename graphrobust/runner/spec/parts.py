"""The types that a spec is made of."""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic_core import PydanticCustomError

from graphrobust.analysis.homophily import Hops
from graphrobust.graphs.threat_model import TARGET_ACCURACY
from graphrobust.metrics.metric import METRICS
from graphrobust.runner.spec.yaml_file import plain_key
from graphrobust.support.errors import unknown_name
from graphrobust.support.params import Ratio, Seed, Share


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


Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")]
Names: Any = one_or_more(Name)
Fraction: Any = number(Share)
Ratios: Any = one_or_more(number(Ratio))
Seeds: Any = one_or_more(number(Seed))
Lengths: Any = one_or_more(number(Hops))
ThreatName: Any = word(Literal["evasion", "poisoning"])
Metric: Any = word(Literal[(*METRICS, TARGET_ACCURACY)], plain_key)


class Part(BaseModel):
    model_config = ConfigDict(
        extra="forbid", coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    bare: ClassVar[str | None] = None  # the key that a name on its own stands for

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
