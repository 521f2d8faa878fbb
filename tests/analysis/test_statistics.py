import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from graphrobust.analysis.statistics import estimate, holm, paired_p, rauc


@given(seed=st.integers(0, 999), n=st.integers(2, 12))
def test_intervals_and_p_values_are_scipys(seed, n):
    first, second = np.random.default_rng(seed).random((2, n))
    low, high = stats.ttest_1samp(first, 0).confidence_interval()
    assert estimate(first) == pytest.approx(((low + high) / 2, (high - low) / 2, n))
    assert paired_p(first - second) == pytest.approx(stats.ttest_rel(first, second).pvalue)


def test_one_seed_gives_no_interval_and_equal_scores_no_difference():
    assert (estimate([0.5]).margin, paired_p([0.1]), paired_p([0.0, 0.0])) == (None, None, 1)


def test_holm_by_hand():
    assert holm([0.04, 0.01, 0.03, 0.5]) == pytest.approx([0.09, 0.04, 0.09, 0.5])


@given(accuracies=st.lists(st.floats(0, 1), min_size=4, max_size=4), floor=st.floats(0, 0.9))
def test_rauc_is_the_integral(accuracies, floor):
    ratios, fine = [0, 0.03, 0.1, 0.2], np.linspace(0, 0.15, 30001)
    curve = np.interp(fine, ratios, [min(accuracies[: k + 1]) for k in range(4)])
    expected = np.maximum(curve - floor, 0).mean() / (1 - floor)
    assert rauc(dict(zip(ratios, accuracies, strict=True)), floor) == pytest.approx(
        expected, abs=1e-3
    )
    assert rauc({0: 0.9, 0.1: 0.8}, floor) is None
