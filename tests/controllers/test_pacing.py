"""How often the operator writes while a fleet keeps changing."""

import pytest

from tkm.controllers.pacing import StatusPacer
from tkm.kube import Key

CACHE = Key("kernels", "team")


def writes_in_a_minute(pacer, caches):
    """Every cache's status changes once a second."""
    writes = dict.fromkeys((Key(f"cache-{number}") for number in range(caches)), 0)
    for second in range(60):
        for cache in writes:
            if not pacer.wait(cache, second):
                pacer.record(cache, second)
                writes[cache] += 1
    return set(writes.values())


@pytest.mark.parametrize(("caches", "writes_of_each"), [(1, 60), (10, 60), (20, 30), (50, 12), (100, 6), (1000, 6)])
def test_the_more_caches_change_the_less_often_each_is_written(caches, writes_of_each):
    assert writes_in_a_minute(StatusPacer(), caches) == {writes_of_each}


def test_a_cache_does_not_wait_once_the_others_are_at_rest():
    writes_in_a_minute(pacer := StatusPacer(), 50)
    pacer.record(CACHE, 70)
    assert pacer.wait(CACHE, 70) == 0
