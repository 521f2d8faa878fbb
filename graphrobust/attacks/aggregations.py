"""The usual ways in which a layer adds up its messages, by which an unknown layer is recognised."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class NormalisedSum(NamedTuple):
    """A sum of messages, each divided by powers of its receiver's and its sender's in-degree.

    `loops` is the weight of a node's own message, and counts in its degree.
    """

    receiver_power: float
    sender_power: float
    loops: float

    def norms(self, degrees: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each node's factor as a receiver and as a sender, as columns."""
        counts = (degrees + self.loops).astype(np.float32)[:, None]
        receiver, sender = (
            np.maximum(counts, 1) ** -power * ((counts > 0) | (power == 0)) for power in self[:2]
        )
        return receiver, sender

    def sums(self, heard: sparse.csr_array, messages: np.ndarray) -> np.ndarray:
        """Before the receiver's factor. A row of `heard` lists the senders to its node."""
        sent = messages * self.norms(np.diff(heard.indptr))[1] if self.sender_power else messages
        return heard @ sent + self.loops * sent if self.loops else heard @ sent

    def of(self, heard: sparse.csr_array, messages: np.ndarray) -> np.ndarray:
        return self.norms(np.diff(heard.indptr))[0] * self.sums(heard, messages)


class AttentionMean(NamedTuple):
    """The mean of messages that a GAT takes, for each of its `heads` of so many `channels`.

    A message has each head's channels, then each head's score as a sender, and then as a receiver.
    An arc weighs exp(LeakyReLU(sender's score + receiver's)), where the LeakyReLU has the `leak`.
    """

    heads: int
    channels: int
    leak: float
    loops: float

    def sums(self, heard: sparse.csr_array, messages: np.ndarray) -> np.ndarray:
        """As wide as the messages, with zeros in place of the scores."""
        heard = heard + sparse.eye_array(heard.shape[0], format="csr") if self.loops else heard
        means, first = np.zeros(messages.shape, np.float32), self.heads * self.channels
        receivers = np.repeat(np.arange(len(means)), np.diff(heard.indptr))
        for head in range(self.heads):
            scores = messages[heard.indices, first + head]
            scores = scores + messages[receivers, first + self.heads + head]
            weights = np.exp(np.maximum(scores, self.leak * scores), dtype=np.float64)
            weights /= np.bincount(receivers, weights)[receivers]
            mix = sparse.csr_array((weights.astype("f"), heard.indices, heard.indptr), heard.shape)
            own = slice(head * self.channels, (head + 1) * self.channels)
            means[:, own] = mix @ messages[:, own]
        return means


SUM, MEAN, AS_IN_GCN = NormalisedSum(0, 0, 0), NormalisedSum(1, 0, 0), NormalisedSum(0.5, 0.5, 1)
_USUAL = [kind._replace(loops=loops) for kind in (SUM, MEAN, AS_IN_GCN) for loops in (0, 1, 2)]


def nearest_aggregation(
    heard: sparse.csr_array, messages: np.ndarray, result: np.ndarray
) -> tuple[NormalisedSum, float]:
    """The one that best explains a layer's `result`, and the mean of its error."""
    errors = [float(abs(kind.of(heard, messages) - result).mean()) for kind in _USUAL]
    return _USUAL[int(np.argmin(errors))], min(errors)
