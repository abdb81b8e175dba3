"""Full garbage collections, in a process that serves."""

import gc
from types import SimpleNamespace

import pytest

from bot.app import collecting


@pytest.fixture
def clock(monkeypatch):
    """On it, each collection takes a second."""
    clock = SimpleNamespace(now=0, ticks=iter(range(10**9)))
    times = SimpleNamespace(monotonic=lambda: clock.now, thread_time=lambda: next(clock.ticks))
    monkeypatch.setattr(collecting, "time", times)
    return clock


def test_a_full_collection_puts_the_next_off_by_far_longer_than_it_took(clock):
    usual = gc.get_threshold()
    gc.collect()
    with collecting.paced_collections():
        gc.collect()
        clock.now = 100
        gc.collect(0)
        assert gc.get_threshold()[:2] == usual[:2]
        assert gc.get_threshold()[2] > 10**6
        clock.now = 300
        gc.collect(0)
        assert gc.get_threshold() == usual


def test_time_spent_freeing_garbage_does_not_put_the_next_collection_off(clock, monkeypatch):
    monkeypatch.setattr(gc, "get_objects", lambda: [None] * 100)
    usual = gc.get_threshold()
    garbage = [[] for _ in range(10_000)]
    for cycle in garbage:
        cycle.append(cycle)
    with collecting.paced_collections():
        del garbage
        gc.collect()
        clock.now = 10
        gc.collect(0)
        assert gc.get_threshold() == usual


def test_the_collector_is_left_as_it_was_found(clock):
    before = gc.get_threshold(), list(gc.callbacks)
    with collecting.paced_collections():
        gc.collect()
    assert (gc.get_threshold(), gc.callbacks) == before
