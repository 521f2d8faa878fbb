"""A cell that holds a list of numbers."""

import re

import numpy as np

from graphrobust.data.tables.cells import plain

_TO_SPACES = str.maketrans("[](){},;|", " " * 9)
_BRACKETS = ("[]", "()", "{}")


def stated_length(name: str) -> int | None:
    """Geom-GCN's `feature(feature_amount:N)` heads cells that list the positions of the ones."""
    stated = re.fullmatch(r"features?featureamount(\d+)", plain(name))
    return int(stated[1]) if stated else None


def is_named_as_list(name: str) -> bool:
    return re.search("feature|embedding|vector", plain(name)) is not None


def read_list(text: str) -> np.ndarray:
    """With NaN for a gap. Raises `ValueError` for what is no list of numbers."""
    words = text.lower().translate(_TO_SPACES).replace("null", "nan").replace("none", "nan")
    words = words.replace("true", "1").replace("false", "0")
    with np.errstate(over="ignore"):
        return np.array(words.split(), np.float32)


def is_list(text: str, name: str) -> bool:
    """Long whole numbers between spaces are more often a telephone number."""
    try:
        length = len(read_list(text))
    except ValueError:
        return False
    if text[0] + text[-1] in _BRACKETS:
        return True
    telephone = re.fullmatch(r"[+\d() ]*\d{3}[\d() ]*", text) and not is_named_as_list(name)
    return length > 1 and not telephone
