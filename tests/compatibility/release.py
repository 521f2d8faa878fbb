"""The pinned releases, and what it means to keep something that one gave."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.helpers import ROOT


@dataclass(frozen=True)
class Release:
    name: str
    checksum: str
    models: int  # how many are built in
    folders: dict  # for each results folder the status of its gates, or None without any

    @property
    def folder(self) -> Path:
        return ROOT / "tests" / "fixtures" / self.name

    def pinned(self, name):
        return json.loads((self.folder / f"{name}.json").read_text())

    def copy_files(self):
        """Fill the working folder with what a user of the release has on disk."""
        for part in ("inputs", "files"):
            shutil.copytree(self.folder / part, ".", dirs_exist_ok=True)


RELEASES = (
    Release(
        "d22fbda",
        checksum="28490e651bd77962f66b5597aa74c4611d83edfaf243175a71be6c8546d588a4",
        models=14,
        folders={"results": 0, "missed": 1, "audit": 0},
    ),
    Release(
        "38d3c13",
        checksum="d3f8a3c543a66594e2c0458b8848dd901ee8805f33e21015a67f0fe92ec671f3",
        models=18,
        folders={"results": 0, "missed": 1, "paper": 0}
        | dict.fromkeys(["audit", "audit-of-targets", "audit-of-poisoning"]),
    ),
)


def each_entry(entries):
    """Runs a test for each item of each release's `entries`, as `release`, `name` and `before`."""
    cases = [
        pytest.param(release, name, before, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, before in entries(release).items()
    ]
    return pytest.mark.parametrize(("release", "name", "before"), cases)


def each_pinned(name):
    """The same for the entries of a pinned file, in the releases that have it."""
    return each_entry(
        lambda release: release.pinned(name) if (release.folder / f"{name}.json").exists() else {}
    )


def assert_kept(before, now, place="", *, tolerance=0):
    """Every key comes back with its value, at any depth. New keys are allowed."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert key in now, f"{place}.{key} is gone"
            assert_kept(value, now[key], f"{place}.{key}", tolerance=tolerance)
    elif isinstance(before, list):
        assert len(now) == len(before), f"{place} has another length"
        for position, value in enumerate(before):
            assert_kept(value, now[position], f"{place}[{position}]", tolerance=tolerance)
    elif isinstance(before, float):
        assert now == pytest.approx(before, rel=0, abs=tolerance), place
    else:
        assert (type(now), now) == (type(before), before), place


def assert_same_shape(before, now, place=""):
    """Every key comes back with a value of its type. What was not measured may have a value."""
    if before is None:
        return
    assert type(now) is type(before), f"{place} was {before!r} and is {now!r}"
    if isinstance(before, dict):
        for key, value in before.items():
            assert key in now, f"{place}.{key} is gone"
            assert_same_shape(value, now[key], f"{place}.{key}")
    elif isinstance(before, list) and before:
        assert now or place.endswith(".warnings"), f"{place} is empty"
        model = before[0]
        if isinstance(model, dict):  # what was null in one item may be null in any
            model = model | {key: None for item in before for key in model if item.get(key) is None}
        for item in now:
            assert_same_shape(model, item, f"{place}[]")
