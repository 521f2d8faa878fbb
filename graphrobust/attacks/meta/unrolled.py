"""Metattack's inner training of the linear model H·W₁·W₂, and the reverse pass through it.

Momentum descent keeps W₁ = W₁⁰ + Hᵀ·B, so the loop follows Z = H·W₁ and meets H only in K = H·Hᵀ.
`gram` holds K (the kernel form) or its two factors (the primal form). Nodes run along the last
axis. The steps are small and sequential, so they run compiled on the CPU whatever the device.
"""

from typing import NamedTuple

import numpy as np

from graphrobust.compute.dense_kernels import add_product
from graphrobust.compute.jit import jit

LEARNING_RATE = np.float32(0.1)
MOMENTUM = np.float32(0.9)


class Trajectory(NamedTuple):
    """For each step: Z, W₂, the loss's gradient R for the logits, and R·K."""

    hidden: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray
    smoothed: np.ndarray


def lasting_effects(steps: int) -> np.ndarray:
    """What a step's gradient has added to the weights by the end, through the momentum."""
    steps_left = np.arange(steps, 0, -1)
    effects = -LEARNING_RATE * (1 - MOMENTUM**steps_left) / (1 - MOMENTUM)
    return effects.astype(np.float32)


@jit(fastmath=True, nogil=True)
def _add_times_gram(rows: np.ndarray, gram: tuple[np.ndarray, ...], out: np.ndarray) -> None:
    if len(gram) > 1:
        halfway = np.zeros((len(rows), gram[0].shape[1]), np.float32)
        add_product(rows, gram[0], halfway)
        rows = halfway
    add_product(rows, gram[-1], out)


@jit(fastmath=True, nogil=True)
def _descend(
    value: np.ndarray, velocity: np.ndarray, gradient: np.ndarray, out: np.ndarray
) -> None:
    for i in range(value.shape[0]):
        for j in range(value.shape[1]):
            velocity[i, j] = MOMENTUM * velocity[i, j] + gradient[i, j]
            out[i, j] = value[i, j] - LEARNING_RATE * velocity[i, j]


@jit(fastmath=True, nogil=True)
def _blend(out: np.ndarray, keep: np.float32, other: np.ndarray, take: np.float32) -> None:
    """out ← keep · out + take · other."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = keep * out[i, j] + take * other[i, j]


@jit(fastmath=True, nogil=True, forceinline=True)
def _exp(x: np.float32) -> np.float32:
    """From −30 to 0, as (e^(x/64))⁶⁴ by Taylor's series. libm's would keep the loop scalar."""
    small, power = np.float64(x) / 64, 1.0
    for order in range(10, 0, -1):
        power = 1 + power * small * (1 / order)
    for _ in range(6):
        power *= power
    return np.float32(power)


@jit(fastmath=True, nogil=True, error_model="numpy")
def _residual(logits: np.ndarray, one_hot: np.ndarray, out: np.ndarray) -> None:
    """(softmax − one_hot) / nodes."""
    classes, nodes = logits.shape
    top = logits[0].copy()
    total = np.zeros(nodes, np.float32)
    for c in range(1, classes):
        for i in range(nodes):
            top[i] = max(top[i], logits[c, i])
    for c in range(classes):
        for i in range(nodes):
            # The floor keeps denormal numbers, which are very slow, out of the products.
            out[c, i] = _exp(max(logits[c, i] - top[i], np.float32(-30)))
            total[i] += out[c, i]
    for c in range(classes):
        for i in range(nodes):
            out[c, i] = (out[c, i] / total[i] - one_hot[c, i]) / np.float32(nodes)


@jit(fastmath=True, nogil=True)
def _through_softmax(upstream: np.ndarray, residual: np.ndarray, one_hot: np.ndarray) -> None:
    """From the gradient for R to that for the logits, in place."""
    classes, nodes = upstream.shape
    count = np.float32(nodes)
    mean = np.zeros(nodes, np.float32)
    for c in range(classes):
        for i in range(nodes):
            mean[i] += (residual[c, i] * count + one_hot[c, i]) * upstream[c, i]
    for c in range(classes):
        for i in range(nodes):
            upstream[c, i] = (residual[c, i] + one_hot[c, i] / count) * (upstream[c, i] - mean[i])


@jit(fastmath=True, nogil=True)
def train(gram: tuple[np.ndarray, ...], one_hot: np.ndarray, path: Trajectory) -> None:
    """Fill in `path` from its first `hidden` and `weights`. The rest of it is zero at first."""
    hidden_velocity = np.zeros_like(path.hidden[0])
    weight_velocity = np.zeros_like(path.weights[0])
    logits = np.empty_like(one_hot)
    for t in range(len(path.residuals)):
        z, w, r = path.hidden[t], path.weights[t], path.residuals[t]
        logits[:] = 0
        add_product(w.T, z, logits)
        _residual(logits, one_hot, r)
        _add_times_gram(r, gram, path.smoothed[t])
        _descend(z, hidden_velocity, w @ path.smoothed[t], path.hidden[t + 1])
        _descend(w, weight_velocity, z @ r.T, path.weights[t + 1])


@jit(fastmath=True, nogil=True)
def reverse(
    gram: tuple[np.ndarray, ...],
    one_hot: np.ndarray,
    path: Trajectory,
    effects: np.ndarray,
    for_b: np.ndarray,
    for_w: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """From the gradients for the final B and W₂ to those for the first Z and each step's R·K."""
    one = np.float32(1)
    for_z = np.zeros_like(for_b)
    for_w = for_w.copy()
    for_smoothed, upstream = np.zeros_like(path.smoothed), np.empty_like(one_hot)
    for_z_velocity, for_w_velocity = np.zeros_like(for_z), np.zeros_like(for_w)
    for t in range(len(effects) - 1, -1, -1):
        z, w, r = path.hidden[t], path.weights[t], path.residuals[t]
        _blend(for_z_velocity, MOMENTUM, for_z, -LEARNING_RATE)
        _blend(for_w_velocity, MOMENTUM, for_w, -LEARNING_RATE)
        add_product(w.T, for_z_velocity, for_smoothed[t])
        upstream[:] = 0
        _add_times_gram(for_smoothed[t], gram, upstream)
        add_product(for_w_velocity.T, z, upstream)
        add_product((w * effects[t]).T, for_b, upstream)
        _through_softmax(upstream, r, one_hot)
        _blend(for_w, one, for_z_velocity @ path.smoothed[t].T, one)
        _blend(for_w, one, for_b @ r.T, effects[t])
        _blend(for_w, one, z @ upstream.T, one)
        add_product(for_w_velocity, r, for_z)
        add_product(w, upstream, for_z)
    return for_z, for_smoothed
