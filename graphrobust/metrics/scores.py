"""Scores of predictions. Importing scikit-learn for these few lines would cost every `evaluate` 2 s."""

import numpy as np


def accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(logits.argmax(axis=1) == labels))


def balanced_accuracy(logits: np.ndarray, labels: np.ndarray) -> float:
    """Mean recall over the classes that occur."""
    sizes = np.bincount(labels)
    hits = np.bincount(labels, weights=logits.argmax(axis=1) == labels)
    return float(np.mean(hits[sizes > 0] / sizes[sizes > 0]))


def majority_rate(labels: np.ndarray) -> float:
    return float(np.bincount(labels).max() / len(labels))


def roc_auc(logits: np.ndarray, labels: np.ndarray) -> float | None:
    """For two classes that both occur; ties count half."""
    if logits.shape[1] != 2 or labels.min() == labels.max():
        return None
    scores = logits[:, 1].astype(np.float64) - logits[:, 0]
    negatives, positives = np.sort(scores[labels == 0]), scores[labels == 1]
    beaten = np.searchsorted(negatives, positives, "left") + np.searchsorted(
        negatives, positives, "right"
    )
    return float(beaten.mean() / (2 * len(negatives)))


METRICS = {"accuracy": accuracy, "balanced_accuracy": balanced_accuracy, "roc_auc": roc_auc}
