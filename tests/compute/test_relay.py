import numpy as np
import pytest
from numba import njit

from graphrobust.compute.relay import next_offer, offer, relay_to, was_helped
from graphrobust.compute.runtime import in_another_thread


@njit(nogil=True)
def lead(relay, done, seen):
    for step in range(len(done)):
        offer(relay, step)
        for _ in range(step % 300):
            seen[step] = np.sqrt(seen[step] + 1)  # which gives the helper time to take some
        if not was_helped(relay):
            done[step] += 1
        seen[step] = done[step]


@njit(nogil=True)
def serve(relay, done):
    step = next_offer(relay)
    while step >= 0:
        done[step] += 1
        step = next_offer(relay)


@pytest.mark.parametrize("threads", [1, 2])
def test_each_offer_is_worked_once_before_the_loop_goes_on(threads):
    done, seen = np.zeros((2, 20_000))
    with relay_to(lambda relay: serve(relay, done), threads) as relay:
        lead(relay, done, seen)
    assert (done == 1).all() and (seen == 1).all()


def test_the_helper_ends_when_the_loop_fails():
    with pytest.raises(KeyError), relay_to(lambda relay: serve(relay, np.zeros(1)), 2):
        raise KeyError


def test_the_helper_ends_when_ctrl_c_comes_as_it_starts(monkeypatch):
    started = []

    def start_and_interrupt(*work):
        started.append(in_another_thread(*work))
        raise KeyboardInterrupt

    monkeypatch.setattr("graphrobust.compute.relay.in_another_thread", start_and_interrupt)
    with pytest.raises(KeyboardInterrupt), relay_to(lambda relay: serve(relay, np.zeros(1)), 2):
        pass
    assert started[0].exception(timeout=60) is None
