"""Dropout's masks."""

import numpy as np
import torch

from graphrobust.models.layers import Dropout


def test_a_seed_gives_the_mask_that_it_always_gave():
    torch.manual_seed(0)
    stream = np.random.SFC64(int(torch.randint(2**62, ())))
    expected = stream.random_raw(2048).view(np.uint8).reshape(2048, 8) >= 128
    torch.manual_seed(0)
    assert (Dropout(0.5)(torch.ones(2048, 8)).numpy() == 2 * expected).all()


def test_relu_with_dropout_lets_a_divergence_show():
    assert Dropout(0.5).relu_unscaled_(torch.full((9, 9), torch.nan)).isnan().any()
