"""Counting nodes from 0 or from 1, and files that must line up."""

import numpy as np
import pytest

from graphrobust import InputError
from graphrobust.data.readers.node_numbering import first_number, nodes_by_number


def test_the_edges_show_where_the_counting_starts():
    assert first_number("e", np.array([[0, 1], [1, 2]]), 4) == 0
    assert first_number("e", np.array([[1, 2], [2, 4]]), 4) == 1
    assert first_number("e", np.array([[1, 2], [2, 3]]), 4, usual=0) == 0
    with pytest.raises(InputError, match="--first-node"):
        first_number("e", np.array([[1, 2], [2, 3]]), 4)


def test_a_number_is_an_id_if_the_ids_are_numbers():
    numbers = np.array([[1, 2], [2, 0]])
    assert nodes_by_number("e", numbers, ["2", "0", "1"]).tolist() == [[2, 0], [0, 1]]
    assert nodes_by_number("e", numbers, ["c", "a", "b"]).tolist() == numbers.tolist()
    with pytest.raises(InputError, match="no node 0"):
        nodes_by_number("e", numbers, ["1", "2", "3"])
