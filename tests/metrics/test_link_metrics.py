"""Hits@K and MRR against OGB's definitions, written out for each positive."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from graphrobust.metrics.losses import attack_loss
from graphrobust.metrics.metric import HITS, OF_LINKS, Metric, metric_name
from graphrobust.support.errors import InputError

SCORES = st.lists(st.integers(-4, 4), min_size=1, max_size=40)  # few values, so many ties


def scored(name, positives, negatives):
    ranking = np.array([*positives, *negatives], np.float32)
    outputs = np.column_stack([np.full(len(ranking), -9), ranking])
    return Metric(name).score(outputs, np.repeat([1, 0], [len(positives), len(negatives)]))


@given(SCORES, SCORES, st.sampled_from(list(HITS)))
def test_hits_counts_the_positives_above_the_kth_negative(positives, negatives, name):
    k = HITS[name]
    if len(negatives) < k:
        assert scored(name, positives, negatives) is None
    else:
        bar = sorted(negatives, reverse=True)[k - 1]
        assert scored(name, positives, negatives) == np.mean([each > bar for each in positives])


@given(SCORES, SCORES)
def test_mrr_takes_the_mean_of_the_best_and_the_worst_rank(positives, negatives):
    best = [sum(other > each for other in negatives) for each in positives]
    worst = [sum(other >= each for other in negatives) for each in positives]
    expected = np.mean(1 / (0.5 * (np.array(best) + worst) + 1))
    assert scored("mrr", positives, negatives) == pytest.approx(expected)


@pytest.mark.parametrize("name", OF_LINKS)
def test_the_loss_rises_as_the_links_sink(name):
    labels = torch.arange(300) % 2
    noise = torch.randn(300, generator=torch.Generator().manual_seed(0))
    outputs = (torch.stack([0 * noise, noise + lead * labels], 1) for lead in (3, 1, -1))
    losses = [float(attack_loss(Metric(name), "margin", each, labels)) for each in outputs]
    assert losses[0] < losses[1] < losses[2]


def test_names_as_papers_write_them():
    assert [metric_name(name) for name in ("Hits@20", "hits-at-3", "MRR")] == [
        "hits_at_20",
        "hits_at_3",
        "mrr",
    ]
    with pytest.raises(InputError, match="hits@1, hits@3"):
        metric_name("hits@7")
