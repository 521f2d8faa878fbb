"""Scores of predictions.

Those in every record are written out, since importing scikit-learn would cost `evaluate` 2 s.
"""

import numpy as np
from scipy.special import logsumexp, softmax


def are_probabilities(outputs: np.ndarray) -> bool:
    """Whether a model's outputs went through a softmax already, perhaps with rounding."""
    return bool(outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=0.05))


def probabilities(outputs: np.ndarray) -> np.ndarray:
    return outputs if are_probabilities(outputs) else softmax(outputs.astype(np.float64), axis=1)


def log_odds(outputs: np.ndarray, positive: int) -> np.ndarray:
    """Ranks nodes as that class's probability does, without its ties at 0 and 1."""
    logits = outputs.astype(np.float64)
    if are_probabilities(outputs):
        own = logits[:, positive].clip(1e-45, 1 - 1e-12)
        return np.log(own) - np.log1p(-own)
    if logits.shape[1] == 2:
        return logits[:, positive] - logits[:, 1 - positive]
    return logits[:, positive] - logsumexp(np.delete(logits, positive, axis=1), axis=1)


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(logits.argmax(axis=1) == labels))


def balanced_accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    """Mean recall over the classes that occur."""
    sizes = np.bincount(labels)
    hits = np.bincount(labels, weights=logits.argmax(axis=1) == labels)
    return float(np.mean(hits[sizes > 0] / sizes[sizes > 0]))


def macro_f1(logits: np.ndarray, labels: np.ndarray) -> float:
    """Mean F1 over the classes that occur or are predicted."""
    predicted = logits.argmax(axis=1)
    return float(np.mean([f1(predicted == k, labels == k) for k in np.union1d(predicted, labels)]))


def majority_rate(labels: np.ndarray) -> float:
    return float(np.bincount(labels).max() / len(labels))


def roc_auc(logits: np.ndarray, labels: np.ndarray) -> float | None:
    """For two classes that both occur; ties count half."""
    if logits.shape[1] != 2 or labels.min() == labels.max():
        return None
    ranking = log_odds(logits, 1)
    return ranking_auc(ranking[labels == 1], ranking[labels == 0])


def ranking_auc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive scores above a negative; ties count half."""
    negatives, positives = np.sort(negatives), np.sort(positives)
    beaten = np.searchsorted(negatives, positives, "left")
    beaten_or_tied = np.searchsorted(negatives, positives, "right")
    return float((beaten + beaten_or_tied).mean() / (2 * len(negatives)))


def recall(flagged: np.ndarray, actual: np.ndarray) -> float:
    return float(flagged[actual].mean())


def precision(flagged: np.ndarray, actual: np.ndarray) -> float:
    """0 if nothing is flagged, so that silence never reads as precision."""
    return float(actual[flagged].mean()) if flagged.any() else 0.0


def f1(flagged: np.ndarray, actual: np.ndarray) -> float:
    return float(2 * np.sum(flagged & actual) / (flagged.sum() + actual.sum()))


def average_precision(ranking: np.ndarray, actual: np.ndarray) -> float:
    from sklearn.metrics import average_precision_score

    return float(average_precision_score(actual, ranking))


def recall_at_precision(ranking: np.ndarray, actual: np.ndarray, least: float) -> float:
    """The highest recall of any threshold whose precision is at least `least`."""
    from sklearn.metrics import precision_recall_curve

    precisions, recalls, _ = precision_recall_curve(actual, ranking)
    return float(recalls[precisions >= least].max())


def hits_at(ranking: np.ndarray, actual: np.ndarray, k: int) -> float | None:
    """OGB's Hits@K: the share of the positives that score above the k-th highest negative.

    With fewer than k negatives OGB gives 1, which no attack could lower. Here that is undefined.
    """
    negatives = np.sort(ranking[~actual])
    return float(np.mean(ranking[actual] > negatives[-k])) if len(negatives) >= k else None


def mrr(ranking: np.ndarray, actual: np.ndarray) -> float | None:
    """OGB's mean reciprocal rank of each positive among all the negatives; ties count half."""
    negatives, positives = np.sort(ranking[~actual]), ranking[actual]
    beaten = np.searchsorted(negatives, positives, "left")
    beaten_or_tied = np.searchsorted(negatives, positives, "right")
    ranks = 1 + len(negatives) - (beaten + beaten_or_tied) / 2
    return float(np.mean(1 / ranks)) if len(negatives) else None
