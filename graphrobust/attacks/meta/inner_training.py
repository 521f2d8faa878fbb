"""The training of Metattack's linear GCN, and the reverse pass through it.

The model is H·W₁·W₂. Momentum descent keeps W₁ = W₁⁰ + Hᵀ·B, so the training follows Z = H·W₁ and
meets H only in K = H·Hᵀ. Nodes run along the last axis. The steps are small and sequential, so they
run compiled on the CPU whatever the device.
"""

from typing import NamedTuple

import numpy as np
import torch

from graphrobust.compute.dense_kernels import add_product, product
from graphrobust.compute.jit import jit, jit_part
from graphrobust.compute.simd import load, total, zeros

_LEARNING_RATE = np.float32(0.1)
_MOMENTUM = np.float32(0.9)
_LINE = 16  # entries
_BAND_ENTRIES = 2**16  # of Hᵀ, which stay in the CPU's cache between their two uses


class Gram(NamedTuple):
    """K itself (the kernel form), or its factor Hᵀ (the primal form)."""

    matrix: np.ndarray
    is_primal: bool

    def room_for_halfway(self, rows: np.ndarray) -> np.ndarray:
        """For rows·H, which the primal form passes on the way to rows·K."""
        return np.zeros((*rows.shape[:2], len(self.matrix) * self.is_primal), np.float32)


class Labels(NamedTuple):
    """The training nodes' classes, padded so that each row fills whole lines of the CPU's cache.

    A padding node has no features and every class alike, so it has no loss to pass on.
    """

    one_hot: np.ndarray
    nodes: np.float32

    @staticmethod
    def of(one_hot: np.ndarray) -> "Labels":
        nodes, classes = one_hot.shape
        padded = _zeros(classes, -(-nodes // _LINE) * _LINE)
        padded[:, :nodes], padded[:, nodes:] = one_hot.T, 1 / classes
        return Labels(padded, np.float32(nodes))


class Trajectory(NamedTuple):
    """The training, as the reverse pass needs it.

    For each step: Z, W₂, the loss's gradient R for the logits, R·K and, in the primal form, R·H.
    """

    hidden: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray
    smoothed: np.ndarray
    halfway: np.ndarray


def lasting_effects(steps: int) -> np.ndarray:
    """What a step's gradient has added to the weights by the end, through the momentum."""
    steps_left = np.arange(steps, 0, -1)
    effects = -_LEARNING_RATE * (1 - _MOMENTUM**steps_left) / (1 - _MOMENTUM)
    return effects.astype(np.float32)


def train(
    gram: Gram, labels: Labels, hidden: np.ndarray, weights: np.ndarray, steps: int
) -> Trajectory:
    """From the first Z and W₂."""
    residuals, smoothed = _zeros(2, steps, *labels.one_hot.shape)
    path = Trajectory(
        hidden=torch.empty(steps + 1, *hidden.shape, dtype=torch.float32).numpy(),
        weights=_zeros(steps + 1, *weights.shape),
        residuals=residuals,
        smoothed=smoothed,
        halfway=gram.room_for_halfway(residuals),
    )
    path.hidden[0], path.weights[0] = hidden, weights
    _train(gram, labels, path, _zeros(*hidden.shape), _zeros(*weights.shape))
    return path


def reverse(
    gram: Gram, labels: Labels, path: Trajectory, for_b: np.ndarray, for_w: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From the gradients for the final B and W₂ to those for the first Z and each step's R·K.

    In the primal form it also gives the latter times H.
    """
    for_smoothed = _zeros(*path.smoothed.shape)
    found = _zeros(*for_b.shape), for_smoothed, gram.room_for_halfway(for_smoothed)
    scratch = tuple(_zeros(*like.shape) for like in (for_b, for_w, labels.one_hot, for_w))
    effects = lasting_effects(len(for_smoothed))
    _reverse(gram, labels, path, effects, for_b, for_w.copy(), found, scratch)
    return found


def _zeros(*shape: int) -> np.ndarray:
    """Unlike NumPy's, torch's arrays start where a line of the cache does."""
    return torch.zeros(shape, dtype=torch.float32).numpy()


@jit(fastmath=True, nogil=True)
def _train(
    gram: Gram, labels: Labels, path: Trajectory, z_velocity: np.ndarray, w_velocity: np.ndarray
) -> None:
    for t in range(len(path.residuals)):
        z, w, r = path.hidden[t], path.weights[t], path.residuals[t]
        add_product(w.T, z, r)
        _to_residual(r, labels)
        _add_times_gram(r, gram, t, path.halfway[t], path.smoothed[t])
        add_product(w, path.smoothed[t], z_velocity)
        _add_dots(z, r, np.float32(1), w_velocity)
        _descend(z, z_velocity, path.hidden[t + 1])
        _descend(w, w_velocity, path.weights[t + 1])


@jit(fastmath=True, nogil=True)
def _reverse(
    gram: Gram,
    labels: Labels,
    path: Trajectory,
    effects: np.ndarray,
    for_b: np.ndarray,
    for_w: np.ndarray,
    found: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    for_z, for_smoothed, halfway = found
    for_z_velocity, for_w_velocity, upstream, lasting = scratch
    zero, one = np.float32(0), np.float32(1)
    for t in range(len(effects) - 1, -1, -1):
        z, w, r = path.hidden[t], path.weights[t], path.residuals[t]
        _blend(for_z_velocity, _MOMENTUM, for_z, -_LEARNING_RATE)
        _blend(for_w_velocity, _MOMENTUM, for_w, -_LEARNING_RATE)
        add_product(w.T, for_z_velocity, for_smoothed[t])
        product(for_w_velocity.T, z, upstream, False, 0)
        _add_times_gram(for_smoothed[t], gram, t, halfway[t], upstream)
        _blend(lasting, zero, w, effects[t])
        add_product(lasting.T, for_b, upstream)
        _through_softmax(upstream, r, labels)
        _add_dots(for_z_velocity, path.smoothed[t], one, for_w)
        _add_dots(for_b, r, effects[t], for_w)
        _add_dots(z, upstream, one, for_w)
        add_product(for_w_velocity, r, for_z)
        add_product(w, upstream, for_z)


@jit_part()
def _add_times_gram(
    rows: np.ndarray, gram: Gram, step: int, halfway: np.ndarray, out: np.ndarray
) -> None:
    """Reading Hᵀ is most of the work, so it is read once, from the end that the cache has."""
    if not gram.is_primal:
        add_product(rows, gram.matrix, out)
        return
    features, height = len(gram.matrix), max(_BAND_ENTRIES // rows.shape[1], 8)
    bands = -(-features // height)
    for number in range(bands):
        top = height * (bands - 1 - number if step % 2 else number)
        band, shares = gram.matrix[top : top + height], halfway[:, top : top + height]
        _add_dots(rows, band, np.float32(1), shares)
        add_product(shares, band, out)


@jit_part(fastmath=True)
def _add_dots(left: np.ndarray, right: np.ndarray, factor: np.float32, out: np.ndarray) -> None:
    """out += factor · left · rightᵀ for padded rows, four of `left` at a time."""
    last, width, none = len(left) - 1, left.shape[1], zeros(_LINE)
    for top in range(0, len(left), 4):
        i, j, k, m = top, min(top + 1, last), min(top + 2, last), min(top + 3, last)
        for column in range(len(right)):
            a = b = c = d = none
            for start in range(0, width, _LINE):
                lanes = load(none, right, column * width + start, _LINE)
                a += lanes * load(none, left, i * width + start, _LINE)
                b += lanes * load(none, left, j * width + start, _LINE)
                c += lanes * load(none, left, k * width + start, _LINE)
                d += lanes * load(none, left, m * width + start, _LINE)
            for row, sums in enumerate((total(a), total(b), total(c), total(d))):
                if top + row <= last:
                    out[top + row, column] += factor * sums


@jit_part(fastmath=True)
def _descend(value: np.ndarray, velocity: np.ndarray, out: np.ndarray) -> None:
    """A step, after which the velocity is ready for the next gradient to be added."""
    for i in range(value.shape[0]):
        for j in range(value.shape[1]):
            out[i, j] = value[i, j] - _LEARNING_RATE * velocity[i, j]
            velocity[i, j] *= _MOMENTUM


@jit_part(fastmath=True)
def _blend(out: np.ndarray, keep: np.float32, other: np.ndarray, take: np.float32) -> None:
    """out ← keep · out + take · other."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = keep * out[i, j] + take * other[i, j]


@jit_part(fastmath=True, forceinline=True)
def _exp(x: np.float32) -> np.float32:
    """From −30 to 0, as (e^(x/64))⁶⁴ by Taylor's series. libm's would keep the loop scalar."""
    small, power = np.float64(x) / 64, 1.0
    for order in range(10, 0, -1):
        power = 1 + power * small * (1 / order)
    for _ in range(6):
        power *= power
    return np.float32(power)


@jit_part(fastmath=True, error_model="numpy")
def _to_residual(logits: np.ndarray, labels: Labels) -> None:
    """(softmax − one_hot) / nodes, in place."""
    (classes, nodes), (one_hot, count) = logits.shape, labels
    top = logits[0].copy()
    summed = np.zeros(nodes, np.float32)
    for c in range(1, classes):
        for i in range(nodes):
            top[i] = max(top[i], logits[c, i])
    for c in range(classes):
        for i in range(nodes):
            # The floor keeps denormal numbers, which are very slow, out of the products.
            logits[c, i] = _exp(max(logits[c, i] - top[i], np.float32(-30)))
            summed[i] += logits[c, i]
    for c in range(classes):
        for i in range(nodes):
            logits[c, i] = (logits[c, i] / summed[i] - one_hot[c, i]) / count


@jit_part(fastmath=True, error_model="numpy")
def _through_softmax(upstream: np.ndarray, residual: np.ndarray, labels: Labels) -> None:
    """From the gradient for R to that for the logits, in place."""
    (classes, nodes), (one_hot, count) = upstream.shape, labels
    mean = np.zeros(nodes, np.float32)
    for c in range(classes):
        for i in range(nodes):
            mean[i] += (residual[c, i] * count + one_hot[c, i]) * upstream[c, i]
    for c in range(classes):
        for i in range(nodes):
            upstream[c, i] = (residual[c, i] + one_hot[c, i] / count) * (upstream[c, i] - mean[i])
