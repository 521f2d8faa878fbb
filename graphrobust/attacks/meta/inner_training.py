"""The training of Metattack's linear GCN, and the reverse pass through it.

The model is H·W₁·W₂. Only the differences between a node's logits matter, so W₂ holds each class's
weights less those of the last class, whose logit is then 0. Classes run along the first axis. The
steps are small and sequential, so they run compiled on the CPU whatever the device.

The primal form follows W₁ᵀ. The kernel form follows Z = (H·W₁)ᵀ, and meets H only in K = H·Hᵀ,
since momentum descent keeps W₁ = W₁⁰ + Hᵀ·Bᵀ.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from graphrobust.compute.dense_kernels import add_product, product
from graphrobust.compute.jit import jit, jit_part
from graphrobust.compute.relay import next_offer, offer, relay_to, was_helped
from graphrobust.compute.simd import STRIP, exp, load, maximum, store, total, zeros

_LEARNING_RATE = np.float32(0.1)
_MOMENTUM = np.float32(0.9)
_LINE = 16  # entries
# Without reference counts, which would take as long as the work on such small arrays.
_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy", "_nrt": False}
_loop, _part = jit(nogil=True, **_OPTIONS), jit_part(**_OPTIONS)
_inline = jit_part(forceinline=True, **_OPTIONS)


class Labels(NamedTuple):
    """The training nodes' classes but the last, padded to whole lines of the CPU's cache.

    A padding node has no features and every class alike, so it has no loss to pass on.
    """

    one_hot: np.ndarray
    nodes: np.float32

    @staticmethod
    def of(one_hot: np.ndarray) -> "Labels":
        nodes, classes = one_hot.shape
        padded = aligned_zeros(classes - 1, in_lines(nodes))
        padded[:, :nodes], padded[:, nodes:] = one_hot.T[:-1], 1 / classes
        return Labels(padded, np.float32(nodes))


class Trajectory(NamedTuple):
    """The training, as the reverse pass needs it. Each array has a place for each step.

    `first` is W₁ᵀ or Z, and `second` W₂. `residuals` are the loss's gradient R for the logits, and
    `smoothed` is R·H or R·K.
    """

    first: np.ndarray
    second: np.ndarray
    residuals: np.ndarray
    smoothed: np.ndarray

    @staticmethod
    def starting_at(
        first: np.ndarray, second: np.ndarray, labels: Labels, steps: int
    ) -> "Trajectory":
        """With the weights of all classes in `second`."""
        classes = len(labels.one_hot)
        path = Trajectory(
            first=_empty(steps + 1, *first.shape),
            second=_empty(steps + 1, len(second), classes),
            residuals=_empty(steps, *labels.one_hot.shape),
            smoothed=aligned_zeros(steps, classes, first.shape[1]),
        )
        path.first[0], path.second[0] = first, second[:, :-1] - second[:, -1:]
        return path

    def room_for_velocities(self) -> tuple[np.ndarray, ...]:
        """For each layer's velocity, and for one gradient of the second."""
        return tuple(
            aligned_zeros(*each.shape[1:]) for each in (self.first, self.second, self.second)
        )


class PrimalSweep(NamedTuple):
    """The primal form's pass over H at each step, from `weights`·Hᵀ through the softmax to `sums`.

    Forward, that gives the `residuals` as its `rows`. In reverse it gives other rows, which are the
    gradient for the logits. Each half of the nodes has its own sum of `rows`·H.
    """

    h: np.ndarray
    labels: Labels
    residuals: np.ndarray
    is_reverse: bool
    weights: np.ndarray
    rows: np.ndarray
    sums: np.ndarray

    @staticmethod
    def of(h: np.ndarray, labels: Labels, path: Trajectory, *, is_reverse: bool) -> "PrimalSweep":
        rows = _empty(*path.residuals.shape) if is_reverse else path.residuals
        weights, sums = _empty(*path.smoothed.shape), _empty(2, *path.smoothed.shape[1:])
        return PrimalSweep(h, labels, path.residuals, is_reverse, weights, rows, sums)


def in_lines(entries: int) -> int:
    """Rounded up to whole lines of the CPU's cache, as every row that the loops take must be."""
    return -(-entries // _LINE) * _LINE


def lasting_effects(steps: int) -> np.ndarray:
    """What a step's gradient has added to the weights by the end, through the momentum."""
    steps_left = np.arange(steps, 0, -1)
    effects = -_LEARNING_RATE * (1 - _MOMENTUM**steps_left) / (1 - _MOMENTUM)
    return effects.astype(np.float32)


def train_kernel(kernel: np.ndarray, labels: Labels, path: Trajectory) -> None:
    """Fills a trajectory that has only its start."""
    _train_kernel(kernel, labels, path, path.room_for_velocities())


def reverse_kernel(
    kernel: np.ndarray, labels: Labels, path: Trajectory, for_b: np.ndarray, for_w: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From the gradients for the final B and W₂ to those for the first Z and each step's R·K."""
    found = aligned_zeros(*for_b.shape), _empty(*path.smoothed.shape)
    scratch = (*path.room_for_velocities(), _empty(*labels.one_hot.shape))
    effects = lasting_effects(len(path.smoothed))
    _reverse_kernel(kernel, labels, path, effects, for_b, for_w.copy(), found, scratch)
    return found


def train_primal(h: np.ndarray, labels: Labels, path: Trajectory, threads: int) -> np.ndarray:
    """Fills a trajectory that has only its start, and gives each step's (W₁·W₂)ᵀ."""
    sweep = PrimalSweep.of(h, labels, path, is_reverse=False)
    with relay_to(partial(_help_sweep, sweep), threads) as relay:
        _train_primal(sweep, path, path.room_for_velocities(), relay, threads == 1)
    return sweep.weights


def reverse_primal(
    h: np.ndarray, labels: Labels, path: Trajectory, for_product: np.ndarray, threads: int
) -> tuple[np.ndarray, np.ndarray]:
    """From the gradient for the final (W₁·W₂)ᵀ to those for each step's R·H and logits."""
    for_weights = path.second[-1] @ for_product, path.first[-1] @ for_product.T
    sweep = PrimalSweep.of(h, labels, path, is_reverse=True)
    scratch = (*path.room_for_velocities(), _empty(*for_product.shape))
    with relay_to(partial(_help_sweep, sweep), threads) as relay:
        _reverse_primal(sweep, path, for_weights, scratch, relay, threads == 1)
    return sweep.weights, sweep.rows


def _empty(*shape: int) -> np.ndarray:
    """Unlike NumPy's, torch's arrays start where a line of the cache does."""
    return torch.empty(shape, dtype=torch.float32).numpy()


def aligned_zeros(*shape: int) -> np.ndarray:
    array = _empty(*shape)
    array.fill(0)
    return array


@_loop
def _train_kernel(
    kernel: np.ndarray, labels: Labels, path: Trajectory, velocities: tuple[np.ndarray, ...]
) -> None:
    for t in range(len(path.residuals)):
        r = path.residuals[t]
        product(path.second[t].T, path.first[t], r, False, 0)
        for start in range(0, r.shape[1], _LINE):
            _to_residual(r, labels, start)
        add_product(r, kernel, path.smoothed[t])
        _descend(path, t, r, velocities)


@_loop
def _reverse_kernel(
    kernel: np.ndarray,
    labels: Labels,
    path: Trajectory,
    effects: np.ndarray,
    for_b: np.ndarray,
    for_w: np.ndarray,
    found: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
) -> None:
    for_z, for_smoothed = found
    for_z_velocity, for_w_velocity, lasting, upstream = scratch
    zero, one = np.float32(0), np.float32(1)
    for t in range(len(effects) - 1, -1, -1):
        z, w, r = path.first[t], path.second[t], path.residuals[t]
        _blend(for_z_velocity, _MOMENTUM, for_z, -_LEARNING_RATE)
        _add_relative(for_w_velocity, for_w, -_LEARNING_RATE)
        product(w.T, for_z_velocity, for_smoothed[t], False, 0)
        product(for_w_velocity.T, z, upstream, False, 0)
        add_product(for_smoothed[t], kernel, upstream)
        _blend(lasting, zero, w, effects[t])
        product(lasting.T, for_b, upstream, True, 0)
        for start in range(0, r.shape[1], _LINE):
            _through_softmax(upstream, r, labels, start)
        _add_dots(for_z_velocity, path.smoothed[t], one, for_w)
        _add_dots(for_b, r, effects[t], for_w)
        _add_dots(z, upstream, one, for_w)
        product(for_w_velocity, r, for_z, True, 0)
        product(w, upstream, for_z, True, 0)


@_loop
def _train_primal(
    sweep: PrimalSweep,
    path: Trajectory,
    velocities: tuple[np.ndarray, ...],
    relay: np.ndarray,
    is_alone: bool,
) -> None:
    for t in range(len(path.residuals)):
        product(path.second[t].T, path.first[t], sweep.weights[t], False, 0)
        _sweep(sweep, t, path.smoothed[t], relay, is_alone)
        _descend(path, t, path.smoothed[t], velocities)


@_loop
def _reverse_primal(
    sweep: PrimalSweep,
    path: Trajectory,
    for_weights: tuple[np.ndarray, ...],
    scratch: tuple[np.ndarray, ...],
    relay: np.ndarray,
    is_alone: bool,
) -> None:
    (for_first, for_second), one = for_weights, np.float32(1)
    for_first_velocity, for_second_velocity, _, for_product = scratch
    for t in range(len(path.residuals) - 1, -1, -1):
        first, second, smoothed = path.first[t], path.second[t], path.smoothed[t]
        _blend(for_first_velocity, _MOMENTUM, for_first, -_LEARNING_RATE)
        _add_relative(for_second_velocity, for_second, -_LEARNING_RATE)
        product(second.T, for_first_velocity, sweep.weights[t], False, 0)
        product(for_second_velocity.T, first, sweep.weights[t], True, 0)
        _sweep(sweep, t, for_product, relay, is_alone)
        _add_dots(for_first_velocity, smoothed, one, for_second)
        _add_dots(first, for_product, one, for_second)
        product(for_second_velocity, smoothed, for_first, True, 0)
        product(second, for_product, for_first, True, 0)


@_part
def _sweep(sweep: PrimalSweep, t: int, out: np.ndarray, relay: np.ndarray, is_alone: bool) -> None:
    """out ← rows · H for step t. With a helper, each half of H stays near its own core."""
    own = t % 2 if is_alone else 0  # alone, it starts with the half that it read last
    offer(relay, t)
    _sweep_half(sweep, t, own)
    if not was_helped(relay):
        _sweep_half(sweep, t, 1 - own)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = sweep.sums[0, i, j] + sweep.sums[1, i, j]


@_loop
def _help_sweep(sweep: PrimalSweep, relay: np.ndarray) -> None:
    t = next_offer(relay)
    while t >= 0:
        _sweep_half(sweep, t, np.intp(1))
        t = next_offer(relay)


@_part
def _sweep_half(sweep: PrimalSweep, t: int, half: int) -> None:
    """Reading H is most of the work, so it is read once, from the end that the cache still has."""
    h, rows, sums, bands = sweep.h, sweep.rows[t], sweep.sums[half], len(sweep.h) // _LINE
    low, high = bands * half // 2, bands * (half + 1) // 2
    sums[:] = 0
    for number in range(high - low):
        start = _LINE * (high - 1 - number if t % 2 else low + number)
        _band_times(sweep.weights[t], h, start, rows)
        if sweep.is_reverse:
            _through_softmax(rows, sweep.residuals[t], sweep.labels, start)
        else:
            _to_residual(rows, sweep.labels, start)
        _add_band(rows, h, start, sums)


@_part
def _descend(
    path: Trajectory, t: int, residuals: np.ndarray, velocities: tuple[np.ndarray, ...]
) -> None:
    """Step t of both layers. `residuals` have a column for each of `path.first`."""
    first_velocity, second_velocity, for_second = velocities
    product(path.second[t], path.smoothed[t], first_velocity, True, 0)
    for_second[:] = 0
    _add_dots(path.first[t], residuals, np.float32(1), for_second)
    _add_relative(second_velocity, for_second, np.float32(1))
    _move(path.first[t], first_velocity, _MOMENTUM, path.first[t + 1])
    _move(path.second[t], second_velocity, np.float32(1), path.second[t + 1])


@_part
def _move(value: np.ndarray, velocity: np.ndarray, keep: np.float32, out: np.ndarray) -> None:
    """A step, after which the velocity keeps that share of itself for the next gradient."""
    for i in range(value.shape[0]):
        for j in range(value.shape[1]):
            out[i, j] = value[i, j] - _LEARNING_RATE * velocity[i, j]
            velocity[i, j] *= keep


@_part
def _add_relative(velocity: np.ndarray, gradient: np.ndarray, take: np.float32) -> None:
    """The momentum step for W₂. The last class's gradient is minus the sum of the others'."""
    for i in range(len(velocity)):
        summed = np.float32(0)
        for c in range(velocity.shape[1]):
            summed += gradient[i, c]
        for c in range(velocity.shape[1]):
            velocity[i, c] = _MOMENTUM * velocity[i, c] + take * (gradient[i, c] + summed)


@_part
def _blend(out: np.ndarray, keep: np.float32, other: np.ndarray, take: np.float32) -> None:
    """out ← keep · out + take · other."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = keep * out[i, j] + take * other[i, j]


@_part
def _add_dots(left: np.ndarray, right: np.ndarray, factor: np.float32, out: np.ndarray) -> None:
    """out += factor · left · rightᵀ."""
    for top in range(0, len(left), 4):
        for column in range(0, len(right), 2):
            for place, dot in enumerate(_dots(left, top, right, column)):
                if top + place % 4 < len(left) and column + place // 4 < len(right):
                    out[top + place % 4, column + place // 4] += factor * dot


@_inline
def _dots(left: np.ndarray, top: int, right: np.ndarray, first: int) -> tuple[np.float32, ...]:
    """Four rows of `left` times a row of `right`, and then times the next. Rows fill whole lines.

    The last row of either stands in for any past it.
    """
    last, width, none = len(left) - 1, left.shape[1], zeros(_LINE)
    i, j, k, m = top, min(top + 1, last), min(top + 2, last), min(top + 3, last)
    second = min(first + 1, len(right) - 1)
    a = b = c = d = e = f = g = h = none
    for start in range(0, width, _LINE):
        one = load(none, right, first * width + start, _LINE)
        other = load(none, right, second * width + start, _LINE)
        lanes = load(none, left, i * width + start, _LINE)
        a, e = a + lanes * one, e + lanes * other
        lanes = load(none, left, j * width + start, _LINE)
        b, f = b + lanes * one, f + lanes * other
        lanes = load(none, left, k * width + start, _LINE)
        c, g = c + lanes * one, g + lanes * other
        lanes = load(none, left, m * width + start, _LINE)
        d, h = d + lanes * one, h + lanes * other
    return total(a), total(b), total(c), total(d), total(e), total(f), total(g), total(h)


@_part
def _band_times(weights: np.ndarray, h: np.ndarray, start: int, out: np.ndarray) -> None:
    """out ← weights · Hᵀ, for the band of nodes from `start`."""
    for top in range(start, start + _LINE, 4):
        for row in range(0, len(out), 2):
            for place, dot in enumerate(_dots(h, top, weights, row)):
                out[min(row + place // 4, len(out) - 1), top + place % 4] = dot


@_part
def _add_band(rows: np.ndarray, h: np.ndarray, start: int, out: np.ndarray) -> None:
    """out += rows · H, for the band of nodes from `start` and two classes at a time."""
    width, none = h.shape[1], zeros(STRIP)
    for first in range(0, len(out), 2):
        second = min(first + 1, len(out) - 1)
        for column in range(0, width, STRIP):
            count = width - column
            one = load(none, out, first * width + column, count)
            other = load(none, out, second * width + column, count)
            for node in range(np.uint64(start), np.uint64(start + _LINE)):
                lanes = load(none, h, np.int64(node) * width + column, count)
                one += lanes * rows[np.uint64(first), node]
                other += lanes * rows[np.uint64(second), node]
            store(one, out, first * width + column, count)
            store(other, out, second * width + column, count)


@_part
def _to_residual(logits: np.ndarray, labels: Labels, start: int) -> None:
    """(softmax − one_hot) / nodes in place, for the band of nodes from `start`."""
    (classes, nodes), none = logits.shape, zeros(_LINE)
    top = none
    floor = none - np.float32(30)  # keeps denormal numbers, which are slow, out of the products
    for at in range(start, classes * nodes, nodes):
        top = maximum(load(none, logits, at, _LINE), top)
    summed = exp(maximum(none - top, floor))
    for at in range(start, classes * nodes, nodes):
        power = exp(maximum(load(none, logits, at, _LINE) - top, floor))
        store(power, logits, at, _LINE)
        summed += power
    for at in range(start, classes * nodes, nodes):
        error = load(none, logits, at, _LINE) / summed - load(none, labels.one_hot, at, _LINE)
        store(error * (np.float32(1) / labels.nodes), logits, at, _LINE)


@_part
def _through_softmax(
    upstream: np.ndarray, residuals: np.ndarray, labels: Labels, start: int
) -> None:
    """From the gradient for R to that for the logits in place, for the band from `start`."""
    (classes, nodes), (one_hot, count), none = upstream.shape, labels, zeros(_LINE)
    mean = none
    for at in range(start, classes * nodes, nodes):
        share = load(none, residuals, at, _LINE) * count + load(none, one_hot, at, _LINE)
        mean += share * load(none, upstream, at, _LINE)
    for at in range(start, classes * nodes, nodes):
        share = load(none, residuals, at, _LINE) + load(none, one_hot, at, _LINE) / count
        store(share * (load(none, upstream, at, _LINE) - mean), upstream, at, _LINE)
