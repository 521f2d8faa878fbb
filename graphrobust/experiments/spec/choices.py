"""What a spec's datasets, attacks and models share: their names and their files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from graphrobust.data.published import published_files
from graphrobust.experiments.execution.steps import Input
from graphrobust.support.digest import digest, file_digest
from graphrobust.support.errors import unknown_name


@dataclass(frozen=True)
class Choice:
    """`name` is what reports call it: the user's, or `base` with the `traits` that set it apart."""

    name: str
    base: str
    traits: Mapping[str, Any]

    def answers_to(self, word: str) -> bool:
        return word.strip().lower() in (
            self.name.lower(),
            self.base.lower(),
            self.base.rpartition(":")[2].lower(),
        )


C = TypeVar("C", bound=Choice)


def user_input(text: str, folder: Path) -> Input:
    path, published = folder / Path(text).expanduser(), published_files().get(text)
    if published and not path.exists():
        return Input(Path(text), published.sha256)
    return Input(path.absolute(), digest(path.name, file_digest(path)))


def named(choices: Sequence[C]) -> list[C]:
    """Those that the user did not name get their base name, and what tells them from others of that base."""
    names = []
    for choice in choices:
        others = [other.traits for other in choices if other.base == choice.base and not other.name]
        apart = [
            str(value) if key in ("threat", "aim", "backend") else f"{key}={value}"
            for key, value in choice.traits.items()
            if (key, value) == ("aim", "adaptive")
            or (
                value is not None
                and any(
                    traits.get(key, value if key == "aim" else None) != value for traits in others
                )
            )
        ]
        names.append(
            choice.name or (f"{choice.base} ({', '.join(apart)})" if apart else choice.base)
        )
    return [replace(choice, name=name) for choice, name in zip(choices, names, strict=True)]


def matching(words: Sequence[str] | None, choices: Sequence[C], kind: str) -> list[C]:
    """The choices that any of `words` names; all of them for None."""
    for word in words or ():
        if not any(choice.answers_to(word) for choice in choices):
            raise unknown_name(kind, word, dict.fromkeys(choice.name for choice in choices))
    return [choice for choice in choices if words is None or any(map(choice.answers_to, words))]
