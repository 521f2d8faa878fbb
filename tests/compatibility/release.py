"""The pinned release, and what it means to keep something that it gave."""

import json
import shutil

import pytest

from tests.helpers import ROOT

FOLDER = ROOT / "tests" / "fixtures" / "d22fbda"


def pinned(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def each_pinned(name):
    """Runs a test for each entry of a pinned file, as `name` and `before`."""
    entries = pinned(name)
    return pytest.mark.parametrize(("name", "before"), entries.items(), ids=list(entries))


def copy_files():
    """Fill the working folder with what a user of the release has on disk."""
    for part in ("inputs", "files"):
        shutil.copytree(FOLDER / part, ".", dirs_exist_ok=True)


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
        for item in now:
            assert_same_shape(before[0], item, f"{place}[]")
